"""Branches on what only a run can know: a tensor's values, or its strides.

A program has one path, so each way is traced. Where one raises, the other is kept with a guard.
Where both compute the same, either serves. Where one is the usual way, as it is to find no NaN,
that is kept with a guard, and the other becomes an alternative. Otherwise the model is refused.
"""

import itertools
import sys
import traceback
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from fatwood._capture import errors
from fatwood._capture.errors import CaptureError, ModelRaisedError

MAX_SITES = 64
MAX_QUESTIONS = 1000

Site = Hashable  # A place in the model's code, with the calls that lead to it.


def current_site() -> Site:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda frame: frame.f_code.co_name != "run_traced", frames)
    return tuple((frame.f_code, frame.f_lasti) for frame in inside if errors.is_model_code(frame))


@dataclass
class Question:
    answer: bool
    is_known: bool  # The answer is what the examples give, or is safe to assume.
    about_strides: bool


@dataclass
class Choices:
    """What one trace answers, and what it was asked."""

    answers: dict[Site, bool] = field(default_factory=dict)
    free: set[Site] = field(default_factory=set)  # Either answer serves, so they need no guard.
    # A check that is reached only through a free branch holds only when that is taken.
    behind: dict[Site, Site] = field(default_factory=dict)
    refused: Site | None = None
    asked: dict[Site, Question] = field(default_factory=dict)
    raised: dict[Site, str] = field(default_factory=dict)  # By the other way.
    _count: int = 0

    def ask(self, site: Site, usual: bool, is_known: bool, about_strides: bool) -> bool | None:
        if site == self.refused or (len(self.asked) >= MAX_SITES and site not in self.asked):
            return None
        self._count += 1
        if self._count > MAX_QUESTIONS:  # A loop that waits for a value would never end.
            return None
        answer = self.answers.get(site, usual)
        self.asked.setdefault(site, Question(answer, is_known, about_strides))
        return answer

    def again(self, answers: dict[Site, bool] | None = None) -> "Choices":
        chosen = self.answers | (answers or {})
        return Choices(chosen, set(self.free), dict(self.behind), raised=dict(self.raised))


class Traced(Protocol):
    choices: Choices

    def digest(self) -> object: ...


T = TypeVar("T", bound=Traced)


class Explorer(Generic[T]):
    def __init__(self, trace: Callable[[Choices], T]) -> None:
        self._trace = trace
        self.alternatives: list[T] = []

    def _past_checks(self, choices: Choices) -> T:
        """Takes the other way at each branch that leads the model to raise."""
        first = None
        while True:
            try:
                return self._trace(choices)
            except ModelRaisedError as error:
                first = first or error
                asked = choices.asked.items()
                sites = [s for s, q in asked if s not in choices.answers and not q.about_strides]
                if not sites:
                    raise first from first.__cause__
                answer = not choices.asked[sites[-1]].answer
                choices = choices.again({sites[-1]: answer})
                choices.raised[sites[-1]] = error.summary

    def explore(self) -> T:
        best, is_stale = self._past_checks(Choices()), False
        seen: set[Site] = set()
        while sites := [x for x in best.choices.asked if x not in {*seen, *best.choices.raised}]:
            seen.add(site := sites[0])
            choices, question = best.choices, best.choices.asked[site]
            same = {x: q.answer for x, q in choices.asked.items() if not q.about_strides}
            try:
                other = self._past_checks(choices.again(same | {site: not question.answer}))
            except ModelRaisedError as error:
                choices.raised[site] = error.summary
                continue
            except CaptureError:
                other = None
            if other and (joined := self._either(site, best, other)):
                best, is_stale = joined, True
            elif other and question.is_known and not question.about_strides:
                self.alternatives.append(other)
            elif not question.is_known:
                (refusing := choices.again()).refused = site
                self._trace(refusing)
        return self._trace(best.choices.again()) if is_stale else best

    @staticmethod
    def _either(site: Site, one: T, other: T) -> T | None:
        """The one that serves for both, if they compute the same."""
        if one.digest() != other.digest():
            return None
        # Of two equals, the one that took a tensor not to be contiguous has made it so.
        fewer, more = sorted(
            (one, other), key=lambda x: (len(x.choices.asked), not x.choices.asked[site].answer)
        )
        extra = more.choices.asked.keys() - fewer.choices.asked.keys()
        if fewer.choices.asked.keys() - more.choices.asked.keys():
            return None
        more.choices.answers[site] = more.choices.asked[site].answer
        more.choices.free.add(site)
        more.choices.behind |= dict.fromkeys(extra, site)
        return more

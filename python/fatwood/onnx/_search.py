"""Finds sizes that a model takes, and the graphs that together take its other inputs.

A capture holds where its guards do, and a failed one would fail again wherever its guards hold.
So each capture is followed by one at nearby sizes, or with another choice, that none has covered.
"""

import collections
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from fatwood._build import FormatError
from fatwood._capture.errors import CaptureError, NotPortableError
from fatwood.onnx._conditions import Conditions, Points
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._inputs import Axis
from fatwood.onnx._paths import Path

T = TypeVar("T")
Choices = list[list[Any]]

MAX_GRAPHS = 16
_MAX_REPAIRS = 12
_MAX_GROUPS = 16
# What the load spends on further graphs, in nodes traced: for the model's own branches, and for
# rarer inputs, such as a batch of 1 that is broadcast against another. A capture counts as 30 more.
_VITAL_BUDGET, _RARE_BUDGET, _OVERHEAD = 3000, 400, 30

# Large ones first, at which no size inside the model shrinks to 1.
_SIZES = [512, 224, 256, 1024, 4096, 16_000, 128, 64, 32, 16, 8, 4, 2, 1, *range(3, 4100), 2**16]


@dataclass
class _Attempt:
    point: list[int]
    path: Path
    conditions: Conditions
    error: Exception | None

    @property
    def choices(self) -> Choices:
        return [choice.taken for choice in self.path.choices]

    def covers(self, points: Points, choices: Choices) -> Any:
        if any(a != b for a, b in zip(self.choices, choices, strict=False)):
            return np.zeros(len(points), bool)
        holds = self.conditions.first_broken(points) == len(self.conditions)
        if not self.error:
            return holds
        # Guards do not say that a size is no 1, which would have been broadcast.
        is_alike = (points == self.point) | ((points > 1) & self.path.is_blamed)
        return holds & is_alike.all(1)


class Search(Generic[T]):
    """`capture` takes a size for each axis, and a path."""

    def __init__(
        self, axes: Sequence[Axis], capture: Callable[[list[int], Path], T], may_guess: bool
    ) -> None:
        self._axes, self._capture, self._may_guess = axes, capture, may_guess
        self._spent = 0
        self.attempts: list[_Attempt] = []
        self.found: list[T] = []

    def begin(self, guesses: Sequence[list[int]]) -> None:
        """Looks for one graph."""
        for guess in guesses:
            if not self.found and self._first_new(np.array([guess], int), []) is not None:
                self._pursue(guess, [])

    def widen(self) -> None:
        """Adds graphs for other branches, and then for rare inputs."""
        for is_vital, budget in ((True, _VITAL_BUDGET), (False, _RARE_BUDGET)):
            limit = self._spent + budget
            for attempt in self.attempts:  # It grows.
                cost = _cost(attempt.path)
                if is_vital or self._spent + cost <= limit:
                    for point, choices in self._leads(attempt, is_vital):
                        if (
                            len(self.found) >= MAX_GRAPHS
                            or self._spent + cost * (not is_vital) > limit
                        ):
                            break
                        self._pursue(point, choices, _MAX_REPAIRS * is_vital)

    def raise_unless_inputs_matter(self) -> None:
        """Where no graph was found, real inputs may yet show the way."""
        first = self.attempts[0]
        for attempt in self.attempts:
            if isinstance(attempt.error, UnsupportedError):
                raise attempt.error
        has_branched = first.path.has_guessed or any(first.conditions.are_vital)
        if first.error and not (has_branched or first.path.is_blamed):
            raise first.error

    def _attempt(self, point: list[int], choices: Choices) -> _Attempt:
        path, failure = Path(choices, may_guess=self._may_guess), None
        try:
            self.found.append(self._capture(point, path))
        except NotPortableError:  # A program without that graph would refuse some inputs.
            raise
        except (CaptureError, FormatError) as error:
            failure = error
        attempt = _Attempt(point, path, Conditions(path, self._axes, point), failure)
        is_inevitable = not (self.attempts or path.has_guessed or any(attempt.conditions.are_vital))
        if is_inevitable and isinstance(failure, UnsupportedError | FormatError):
            raise failure
        self._spent += _cost(path)
        self.attempts.append(attempt)
        return attempt

    def _pursue(self, point: list[int], choices: Choices, repairs: int = _MAX_REPAIRS) -> None:
        """After a failure it changes the sizes, so as to keep as many of the guards as it can."""
        attempt = self._attempt(point, choices)
        for _ in range(repairs):
            if not (
                attempt.error and (attempt.path.is_blamed or attempt.path.suspects) and self._axes
            ):
                return
            points, broken = self._neighbours(attempt)
            order = np.argsort(-broken, kind="stable")
            points = points[order][(points[order] > 0).all(1)]
            if (better := self._first_new(points, attempt.choices)) is None:
                return
            attempt = self._attempt(better, attempt.choices)

    def _leads(self, attempt: _Attempt, is_vital: bool) -> Iterator[tuple[list[int], Choices]]:
        """Each is looked for only when the one before has been tried."""
        for index, choice in enumerate(attempt.path.choices):
            for other in choice.others if choice.is_branch == is_vital else ():
                choices = [*attempt.choices[:index], other]
                if self._first_new(np.array([attempt.point], int), choices) is not None:
                    yield attempt.point, choices
        are_vital = attempt.conditions.are_vital
        if is_vital not in are_vital or (attempt.error and not is_vital):
            return
        points, broken = self._neighbours(attempt)
        points = points[np.array(are_vital)[broken] == is_vital]
        if not is_vital:  # Small sizes are the quickest to unroll, and empty inputs the rarest.
            points = points[np.lexsort([points.sum(1), (points == 0).any(1)])]
        while (point := self._first_new(points, attempt.choices)) is not None:
            yield point, attempt.choices

    def _first_new(self, points: Points, choices: Choices) -> list[int] | None:
        for attempt in self.attempts:
            is_tried = (points == attempt.point).all(1) & (attempt.path.wanted == choices)
            points = points[~(is_tried | attempt.covers(points, choices))]
        return list(map(int, points[0])) if len(points) else None

    def _neighbours(self, attempt: _Attempt) -> tuple[Points, Any]:
        """The points that give some axes another size and break a guard, and its index for each."""
        groups: dict[object, list[int]] = collections.defaultdict(list)
        for i, (axis, size) in enumerate(zip(self._axes, attempt.point, strict=True)):
            kinds = {
                "name": axis.name or i,
                "size": size,
                "index": axis.index,
                "alone": i,
                "all": 0,
            }
            for key in kinds.items():
                groups[key].append(i)
        near = [n + step for n in attempt.conditions.numbers if 4000 < n < 2**24 for step in (0, 1)]
        sizes = np.array([*sorted(set(attempt.point) - {0, 1}), *_SIZES, *near, 0])
        # A decoder's cache has hundreds of axes. Those that share a name then move together.
        chosen = sorted(dict.fromkeys(map(tuple, groups.values())), key=len)
        masks = np.array(
            [np.isin(range(len(self._axes)), group) for group in chosen[-_MAX_GROUPS:]]
        )
        points = np.where(masks, sizes[:, None, None], attempt.point).reshape(-1, len(self._axes))
        broken = attempt.conditions.first_broken(points)
        breaks = broken < len(attempt.conditions)
        return points[breaks], broken[breaks]


def _cost(path: Path) -> int:
    return path.nodes_run + _OVERHEAD

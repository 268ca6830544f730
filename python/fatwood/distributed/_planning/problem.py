"""The problem that a plan solves: to pick an option for each choice, for the least time."""

import collections
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fatwood.distributed._costs import Times

Picks = Sequence[int]
Allowed = Mapping[int, Sequence[int]]  # The options of some choices.

_SURROUNDINGS = 8  # How many links away two choices must still look alike, to be tied.


@dataclass
class Problem:
    """Its arrays are never changed, so equal choices share them."""

    # For each choice, by option.
    times: list[Times] = field(default_factory=list)
    memories: list[Times] = field(default_factory=list)
    # For two choices, the earlier first, by the options of both.
    links: dict[tuple[int, int], Times] = field(default_factory=dict)

    def add(self, times: Sequence[float] | Times, memories: Sequence[float] | Times) -> int:
        self.times.append(np.asarray(times, dtype=np.float64))
        self.memories.append(np.asarray(memories, dtype=np.float64))
        return len(self.times) - 1

    def link(self, a: int, b: int, times: Times) -> None:
        if a == b:
            self.times[a] = self.times[a] + times.diagonal()
        else:
            key, times = ((a, b), times) if a < b else ((b, a), times.T)
            self.links[key] = self.links[key] + times if key in self.links else times

    def time(self, picks: Picks) -> float:
        own = sum(times[pick] for times, pick in zip(self.times, picks, strict=True))
        return float(own + sum(times[picks[a], picks[b]] for (a, b), times in self.links.items()))

    def memory(self, picks: Picks) -> int:
        return int(sum(each[pick] for each, pick in zip(self.memories, picks, strict=True)))

    def least_memory(self) -> int:
        """Any layout can be boxed to any other, so each choice can take its smallest option."""
        return int(sum(each.min() for each in self.memories))

    def restricted(self, allowed: Allowed) -> "Problem":
        """With only those options."""

        def kept(array: Times, *choices: int) -> Times:
            for axis, choice in enumerate(choices):
                array = array.take(allowed[choice], axis) if choice in allowed else array
            return array

        return Problem(
            [kept(times, i) for i, times in enumerate(self.times)],
            [kept(memories, i) for i, memories in enumerate(self.memories)],
            {pair: kept(times, *pair) for pair, times in self.links.items()},
        )

    def without_memory(self, choices: Collection[int]) -> "Problem":
        memories = [x * 0 if i in choices else x for i, x in enumerate(self.memories)]
        return Problem(self.times, memories, self.links)


def unrestricted(picks: Picks, allowed: Allowed) -> list[int]:
    """From those of a restricted problem."""
    return [int(allowed[i][pick]) if i in allowed else pick for i, pick in enumerate(picks)]


def tie(problem: Problem, marks: Sequence[Hashable]) -> tuple[Problem, list[int]]:
    """A smaller problem, and the choice there that stands for each of this one's.

    Choices are one if their marks, their costs and their surroundings are equal, as those of a
    model's equal layers are.
    """

    def numbered(keys: Iterable[Hashable]) -> list[int]:
        numbers: dict[Hashable, int] = {}
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    own = zip(problem.times, problem.memories, marks, strict=True)
    kinds = numbered((times.tobytes(), sizes.tobytes(), mark) for times, sizes, mark in own)
    around: list[list[tuple[int, int]]] = [[] for _ in kinds]
    links = numbered(hash(link.tobytes()) for link in problem.links.values())
    for (a, b), link in zip(problem.links, links, strict=True):
        around[a].append((link, b))
        around[b].append((~link, a))
    for _ in range(_SURROUNDINGS):
        kinds = numbered(
            (kind, *sorted((link, kinds[other]) for link, other in others))
            for kind, others in zip(kinds, around, strict=True)
        )
    tied, counts = Problem(), collections.Counter(kinds)
    for i, kind in enumerate(kinds):
        if kind == len(tied.times):
            tied.add(problem.times[i] * counts[kind], problem.memories[i] * counts[kind])
    for (a, b), times in problem.links.items():
        tied.link(kinds[a], kinds[b], times)
    return tied, kinds


def simplify(
    problem: Problem, kept: Collection[int]
) -> tuple[Problem, list[int], Callable[[Picks], list[int]]]:
    """An equivalent problem, the choices that it still has, and a way back from its picks.

    A choice with one or two neighbours and no say in memory, such as a view's, is best made after
    theirs. It becomes a cost of their options.
    """
    times = list(problem.times)
    around: list[dict[int, Times]] = [{} for _ in times]  # Its own options are the rows.
    for (a, b), link in problem.links.items():
        around[a][b], around[b][a] = link, link.T
    removed: dict[int, None] = {}  # In order.
    time = memory = 0.0
    waiting = list(range(len(times)))
    while waiting:
        i = waiting.pop()
        is_free = len(times[i]) == 1 or (len(around[i]) <= 2 and not np.ptp(problem.memories[i]))
        if i in removed or i in kept or not is_free:
            continue
        removed[i] = None
        memory += problem.memories[i][0]
        for other in around[i]:
            del around[other][i]
            waiting.append(other)
        if len(times[i]) == 1 or not around[i]:
            time += times[i].min()
            for other, link in around[i].items():
                times[other] = times[other] + link[0]
        elif len(around[i]) == 1:
            ((other, link),) = around[i].items()
            times[other] = times[other] + (times[i][:, None] + link).min(0)
        else:
            (a, to_a), (b, to_b) = around[i].items()
            through = ((times[i][:, None] + to_a)[:, :, None] + to_b[:, None, :]).min(0)
            around[a][b] = through + around[a].get(b, 0)
            around[b][a] = around[a][b].T

    left = [i for i in range(len(times)) if i not in removed]
    simple = Problem()
    places = {i: simple.add(times[i], problem.memories[i]) for i in left}
    simple.add([time], [memory])
    simple.links = {(places[a], places[b]): x for a in left for b, x in around[a].items() if a < b}

    def expand(picks: Picks) -> list[int]:
        every = dict(zip(left, picks, strict=False))
        for i in reversed(removed):
            total = times[i] + sum(link[:, every[other]] for other, link in around[i].items())
            every[i] = int(total.argmin())
        return [every[i] for i in range(len(times))]

    return simple, left, expand

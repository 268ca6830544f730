"""The problem that a plan solves: to pick an option for each choice, for the least time."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from fatwood.distributed._costs import Times

Picks = Sequence[int]


@dataclass
class Problem:
    # For each choice, by option.
    times: list[Times] = field(default_factory=list)
    memories: list[Times] = field(default_factory=list)
    # For two choices, the earlier first, by the options of both.
    links: dict[tuple[int, int], Times] = field(default_factory=dict)

    def add(self, times: Sequence[float] | Times, memories: Sequence[float] | Times) -> int:
        self.times.append(np.array(times, dtype=np.float64))
        self.memories.append(np.array(memories, dtype=np.float64))
        return len(self.times) - 1

    def link(self, a: int, b: int, times: Times) -> None:
        if a == b:
            self.times[a] = self.times[a] + times.diagonal()
        else:
            key, times = ((a, b), times) if a < b else ((b, a), times.T)
            self.links[key] = self.links.get(key, 0) + times

    def time(self, picks: Picks) -> float:
        own = sum(times[pick] for times, pick in zip(self.times, picks, strict=True))
        return float(own + sum(times[picks[a], picks[b]] for (a, b), times in self.links.items()))

    def memory(self, picks: Picks) -> int:
        return int(sum(each[pick] for each, pick in zip(self.memories, picks, strict=True)))

    def least_memory(self) -> int:
        """Any layout can be boxed to any other, so each choice can take its smallest option."""
        return int(sum(each.min() for each in self.memories))

    def restricted(self, options: Sequence[Sequence[int]]) -> "Problem":
        """With only those options for each choice."""
        return Problem(
            [times[list(kept)] for times, kept in zip(self.times, options, strict=True)],
            [each[list(kept)] for each, kept in zip(self.memories, options, strict=True)],
            {(a, b): times[np.ix_(options[a], options[b])] for (a, b), times in self.links.items()},
        )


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

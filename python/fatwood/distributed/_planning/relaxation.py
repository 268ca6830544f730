"""A lower bound on a problem, with good picks, by Kolmogorov's tree-reweighted message passing.

Memory has a price in seconds here, and no limit.
"""

import math

import numpy as np

from fatwood.distributed._costs import Times
from fatwood.distributed._planning.problem import Problem

_MOST_SWEEPS = 60


class Relaxation:
    """Its messages carry over from one price to the next."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._earlier: list[list[tuple[int, Times]]] = [[] for _ in problem.times]
        self._later: list[list[tuple[int, Times]]] = [[] for _ in problem.times]
        self._inbox: list[dict[int, Times]] = [{} for _ in problem.times]
        for (a, b), link in problem.links.items():
            self._later[a].append((b, np.ascontiguousarray(link)))
            self._earlier[b].append((a, np.ascontiguousarray(link.T)))
            self._inbox[a][b], self._inbox[b][a] = map(np.zeros, link.shape)
        self._own = problem.times

    def beliefs(self) -> list[Times]:
        """For each option, how good it looks. Less is better."""
        return [sum(inbox.values(), own) for inbox, own in zip(self._inbox, self._own, strict=True)]

    def _sweep(self, is_forward: bool) -> float:
        bound = 0.0
        for i in range(len(self._own))[:: 1 if is_forward else -1]:
            inbox, ahead = self._inbox[i], (self._later if is_forward else self._earlier)[i]
            belief = sum(inbox.values(), self._own[i])
            shares = max(len(self._earlier[i]), len(self._later[i]), 1)
            if len(ahead) < shares:
                bound += (1 - len(ahead) / shares) * belief.min()
            for other, link in ahead:
                message = ((belief / shares - inbox[other])[:, None] + link).min(0)
                bound += (least := message.min())
                self._inbox[other][i] = message - least
        return float(bound)

    def _picks(self) -> list[int]:
        picks: list[int] = []
        for i, own in enumerate(self._own):
            known = sum((link[:, picks[other]] for other, link in self._earlier[i]), own)
            total = sum((self._inbox[i][other] for other, _ in self._later[i]), known)
            picks.append(int(total.argmin()))
        return picks

    def solve(self, price: float) -> tuple[list[int], float]:
        """The best picks that it saw, and a bound, both for time plus priced memory."""
        problem = self._problem
        self._own = [t + price * m for t, m in zip(problem.times, problem.memories, strict=True)]
        best, least, bound = [0] * len(self._own), math.inf, -math.inf
        for _ in range(_MOST_SWEEPS // 4):
            before = bound
            bound = max(bound, *(self._sweep(is_forward) for is_forward in (True, False) * 2))
            picks = self._picks()
            if (total := problem.time(picks) + price * problem.memory(picks)) < least:
                best, least = picks, total
            if min(least - bound, bound - before) <= 2e-5 * least:
                break
        return best, bound

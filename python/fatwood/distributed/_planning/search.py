"""Looks for the quickest sharding whose finished program keeps to a limit on memory.

The solver counts what is held for long. Temporaries, and what recomputation saves, show only in a
finished program. So a few of its answers are finished and measured, and each corrects the next.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fatwood._graph import Graph
from fatwood.distributed._planning import solver
from fatwood.distributed._planning.choices import Choices
from fatwood.distributed._planning.homes import Home
from fatwood.distributed._planning.printing import in_bytes
from fatwood.distributed._planning.problem import Allowed, Picks, Problem, tie, unrestricted
from fatwood.distributed._planning.sharding import Figures, Kept, Sharding

_MOST_UNTIED = 2000  # Choices. Beyond that, equal layers are sharded alike.
_CLOSE = 1.03  # An answer is not finished if the solver expects no more gain than this of it.


@dataclass(frozen=True)
class Found:
    picks: list[int]
    kept: list[int] | None
    figures: Figures
    repeating: float  # The seconds of a micro-batch that go into computing results again.
    gap: float
    baselines: dict[str, list[int]]
    homes: dict[str, Home]
    settled_names: Sequence[str] = ()  # The weights whose homes were not its own to choose.

    @property
    def settled(self) -> dict[str, Home]:
        return {name: self.homes[name] for name in self.settled_names if name in self.homes}

    @classmethod
    def of(cls, sent: Mapping[str, Any]) -> "Found":
        """From `dataclasses.asdict`, after it has been JSON."""
        homes = {
            name: Home(tuple(map(tuple, factored)), *map(tuple, codes))
            for name, (factored, *codes) in sent["homes"].items()
        }
        return cls(**{**sent, "figures": Figures(**sent["figures"]), "homes": homes})


class NoRoomError(ValueError):
    def __init__(self, limit: float, least: int) -> None:
        super().__init__(
            f"No plan fits in {limit:,.0f} bytes a rank. The least that would do is {least:,} "
            f"({in_bytes(least)}). Raise memory_limit, use more ranks or fewer pins, or shrink the "
            "batch."
        )
        self.least = least


@dataclass(frozen=True)
class _Fit:
    picks: Picks
    sharding: Sharding
    kept: Kept
    figures: Figures
    repeating: float


class Search:
    """Its picks are for a problem that is restricted to the pins, and may be tied."""

    def __init__(
        self,
        choices: Choices,
        updating: Graph | None,
        allowed: Allowed,
        baselines: Mapping[str, Allowed],
        limit: float,
        seconds: float,
    ) -> None:
        self._choices, self._updating, self._allowed = choices, updating, allowed
        self._limit, self._seconds = limit, seconds if limit == math.inf else seconds / 3
        problem, saving = choices.problem.restricted(allowed), set(choices.saving)
        within = {name: _within(own, allowed) for name, own in baselines.items()}
        within = {name: own for name, own in within.items() if all(own.values())}
        self._kinds = list(range(len(problem.times)))
        if len(problem.times) > _MOST_UNTIED:
            marks = [(i in saving, *(repr(x.get(i)) for x in within.values())) for i in self._kinds]
            problem, self._kinds = tie(problem, marks)
        self._baselines = {
            name: {self._kinds[i]: options for i, options in own.items()}
            for name, own in within.items()
        }
        self._with_saved = problem
        self._held = problem.without_memory({self._kinds[i] for i in saving})
        self._shardings: dict[tuple[int, ...], Sharding] = {}
        self._memories: dict[tuple[Sharding, int], int] = {}
        self._tried: set[Sharding] = set()
        self._best: _Fit | None = None

    def _untied(self, picks: Picks) -> list[int]:
        return unrestricted([picks[kind] for kind in self._kinds], self._allowed)

    def _sharding(self, picks: Picks) -> Sharding:
        if (key := tuple(picks)) not in self._shardings:
            known = self._choices, self._untied(picks), self._updating
            self._shardings[key] = Sharding(*known, self._limit < math.inf)
        return self._shardings[key]

    def _memory(self, picks: Picks, option: int) -> int:
        """With the first of its options for recomputation, the last, or any other."""
        sharding = self._sharding(picks)
        option = option and option % len(sharding.options)
        if (sharding, option) not in self._memories:
            self._memories[sharding, option] = sharding.memory(_kept_by(sharding, option))
        return self._memories[sharding, option]

    def _fitting_option(self, picks: Picks) -> int | None:
        if self._memory(picks, 0) <= self._limit:
            return 0
        if self._memory(picks, -1) > self._limit:
            return None
        peaks = [option.peak for option in self._sharding(picks).options]
        low, high = 0, len(peaks) - 1
        while high - low > 1:  # Memory is about linear in an option's own peak.
            over, under = self._memory(picks, low), self._memory(picks, high)
            share = (self._limit - under) / (over - under)
            wanted = peaks[high] + share * (peaks[low] - peaks[high])
            middle = next((i for i in range(low + 1, high) if peaks[i] <= wanted), None)
            if middle is None:
                break
            low, high = (
                (low, middle) if self._memory(picks, middle) <= self._limit else (middle, high)
            )
        return high

    def _seconds_of(self, figures: Figures) -> float:
        return figures.passes * (self._choices.mesh.micro_batches or 1) + figures.finishing

    def _expected(self, fit: _Fit) -> float:
        """By the solver's own costs."""
        return self._held.time(fit.picks) + fit.repeating

    def _consider(self, picks: Picks, margin: float = _CLOSE) -> None:
        best, sharding = self._best, self._sharding(picks)
        if sharding in self._tried or (
            best and self._held.time(picks) * margin > self._expected(best)
        ):
            return
        self._tried.add(sharding)
        if (option := self._fitting_option(picks)) is None:
            return
        kept, repeating = _kept_by(sharding, option), option and sharding.options[option].cost
        figures = sharding.figures(kept, self._memory(picks, option))
        if not best or self._seconds_of(figures) < self._seconds_of(best.figures):
            self._best = _Fit(picks, sharding, kept, figures, repeating)

    def _solve(self, problem: Problem, limit: float) -> Picks:
        return solver.solve(problem, max(limit, problem.least_memory()), self._seconds, {}).picks

    def _shard_further(self, picks: Picks) -> None:
        """So far that nothing is computed again."""
        for _ in range(3):
            budget = self._with_saved.memory(picks) + self._limit - self._memory(picks, 0)
            if budget < self._with_saved.least_memory():
                return
            self._consider(picks := self._solve(self._with_saved, budget * 0.995))
            if self._sharding(picks) not in self._tried or self._memory(picks, 0) <= self._limit:
                return

    def _shard_and_repeat(self, picks: Picks) -> None:
        """With recomputation: as little more sharding as may do, and then all that there is."""
        if not self._best:
            budget = self._held.memory(picks) + self._limit - self._memory(picks, -1)
            self._consider(self._solve(self._held, budget * 0.97))
        self._consider(solver.smallest(self._held))

    def _try_last_resorts(self) -> None:
        """These depend on no limit, so the least that is named will do."""
        resorts = [solver.smallest(x) for x in (self._held, self._with_saved)]
        resorts.append(solver.best_among(self._held, {}))
        for picks in resorts:
            self._consider(picks)
        if not self._best:
            least = min(self._memory(picks, i) for picks in resorts for i in (0, -1))
            raise NoRoomError(self._limit, least)

    def run(self) -> tuple[Found, Sharding]:
        """Raises NoRoomError if nothing that it tries fits."""
        budget = max(self._limit, self._held.least_memory())
        first = solver.solve(self._held, budget, self._seconds, self._baselines)
        self._consider(first.picks)
        if self._memory(first.picks, 0) > self._limit:
            self._shard_further(first.picks)
            self._shard_and_repeat(first.picks)
        for picks in first.baselines.values():
            if self._with_saved.memory(picks) <= 1.2 * self._limit:
                self._consider(picks, 0.9)
        if not self._best:
            self._try_last_resorts()
        assert self._best
        best = self._best
        found = Found(
            self._untied(best.picks),
            None if best.kept is None else sorted(best.kept),
            best.figures,
            best.repeating,
            max(0.0, 1 - first.bound / (self._expected(best) or math.inf)),
            {name: self._untied(picks) for name, picks in first.baselines.items()},
            best.sharding.homes,
        )
        return found, best.sharding


def _kept_by(sharding: Sharding, option: int) -> Kept:
    return sharding.options[option].kept if option else None


def _within(options: Allowed, allowed: Allowed) -> Allowed:
    """As the problem that is restricted to `allowed` numbers them."""
    return {
        i: [place for place, x in enumerate(allowed[i]) if x in own] if i in allowed else own
        for i, own in options.items()
    }

"""A graph that some ranks are to share: a whole step, or a pipeline's stage."""

import functools
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from fatwood import _C
from fatwood._graph import Graph, file
from fatwood.distributed import _job
from fatwood.distributed._layout import Placement
from fatwood.distributed._planning import optimizer, pins
from fatwood.distributed._planning.choices import Choices
from fatwood.distributed._planning.homes import Home
from fatwood.distributed._planning.mesh import Mesh
from fatwood.distributed._planning.problem import unrestricted
from fatwood.distributed._planning.search import Found, Search
from fatwood.distributed._planning.sharding import Sharding
from fatwood.distributed._sizes import Symbols


@dataclass(frozen=True)
class Wishes:
    """What the user asks of a plan."""

    limit: float
    pins: Mapping[str, object]
    seconds: float

    def for_evaluation(self) -> "Wishes":
        return Wishes(math.inf, {}, self.seconds)


@dataclass(eq=False)
class Task:
    """`updating` is the optimizer, if the step trains. `settled` are homes that it must keep."""

    step: Graph
    example: Symbols
    mesh: Mesh
    updating: Graph | None
    settled: Mapping[str, Home]
    wishes: Wishes
    _sharding: Sharding | None = None

    @functools.cached_property
    def choices(self) -> Choices:
        trained = set(optimizer.trained_by(self.updating) if self.updating else ())
        moments = optimizer.moments_per_parameter(self.updating) if self.updating else 0
        return Choices(self.step, self.example, self.mesh, trained, moments, self.settled)

    def settling(self, homes: Mapping[str, Home]) -> "Task":
        """With those too."""
        settled = {**homes, **self.settled}
        return self if settled == self.settled else replace(self, settled=settled, _sharding=None)

    def smallest_homes(self, pinned: pins.Pins) -> dict[str, Home]:
        allowed = pins.allowed_by(pinned, self.choices)
        picks = [int(each.argmin()) for each in self.choices.problem.restricted(allowed).memories]
        return self.choices.homes_at(unrestricted(picks, allowed))

    def solve(self, pinned: pins.Pins, compares: bool) -> Found:
        allowed = pins.allowed_by(pinned, self.choices)
        baselines = pins.baselines(self.choices) if compares else {}
        limits = self.wishes.limit, self.wishes.seconds
        search = Search(self.choices, self.updating, allowed, baselines, *limits)
        found, self._sharding = search.run()
        return replace(found, settled_names=[*self.settled])

    def sharding(self, found: Found) -> Sharding:
        if not self._sharding:
            is_tight = self.wishes.limit < math.inf
            self._sharding = Sharding(self.choices, found.picks, self.updating, is_tight)
        return self._sharding

    def program(self, found: Found, rank: int, is_last: bool = True) -> _C.StoredProgram:
        program = self.sharding(found).program(found.kept, is_last)
        return file.assemble(program.for_rank(self.mesh, rank))

    def agree(self, found: Found) -> None:
        """Each rank has written the program for itself, and any difference would hang them."""
        if len(ranks := self.mesh.placement._flat) > 1:
            transfers = self.sharding(found).program(found.kept).transfers.values()
            text = repr([(each.hops, [x.shape for x in each.results]) for each in transfers])
            _job.agree(f"the transfers {hashlib.sha256(text.encode()).hexdigest()[:16]}", ranks)


def solved_once(
    claim: str, placement: Placement, solve: Callable[[], Sequence[Found]]
) -> list[Found]:
    """In a job, by rank 0 for all, since a time limit makes a solver's answers differ."""
    if not _job.has_ranks(placement._flat):
        return list(solve())
    _job.agree(f"{claim} on {placement}", _job.everyone())
    return list(map(Found.of, _job.from_first_rank(lambda: list(map(asdict, solve())))))

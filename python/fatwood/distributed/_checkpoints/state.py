"""One rank's part of a checkpoint. Rank 0 alone reads and writes the file, in the usual format."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fatwood import _C
from fatwood._graph import Given
from fatwood._graph.values import torch_name
from fatwood.distributed import _job, _transfer
from fatwood.distributed._layout import ABSENT, Layout, Placement
from fatwood.distributed._plan import Plan
from fatwood.distributed._planning.factors import Tiling
from fatwood.distributed._planning.optimizer import parameter_of
from fatwood.training._checkpoint import CheckpointState, Properties


def _on_rank_0(home: Tiling) -> Layout:
    return Layout.whole(home.layout.shape, Placement("cpu", [0]))


def _moments(plan: Plan) -> list[Given]:
    return [weight for weight in plan._optimizer.weights if weight.role == "moment"]


def _check_fit(path: Any, held: Mapping[str, torch.Tensor], wanted: Iterable[Given]) -> None:
    have = {name: [torch_name(each.dtype), list(each.shape)] for name, each in held.items()}
    need = {x.name: [torch_name(x.value.dtype), list(x.value.shape)] for x in wanted}
    for name in sorted(have.keys() | need.keys()):
        if (has := have.get(name, "nothing")) != (needs := need.get(name, "nothing")):
            raise _C.FormatError(
                f"Cannot load `{os.fsdecode(path)}`. For `{name}` it has {has}, and the plan has "
                f"{needs}. Use files that were made together."
            )


def _read(path: Any, plan: Plan, whole: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Puts the tensors in `whole`, and returns the rest."""
    native = CheckpointState.load_checkpoint(path)._native
    weights = native.weights()
    whole.update({name: native.data(name) for name, _, _ in weights})
    _check_fit(path, whole, plan._weights.values())
    if any(native.gradient(name) is not None for name in whole):
        raise ValueError(
            f"`{os.fsdecode(path)}` was saved between a backward pass and its optimizer's step. "
            "Take that step in one process, and save it again."
        )
    steps, rate = 0, plan._optimizer.settings["learning_rate"]
    if saved := native.optimizer():
        steps, rate, moments = saved
        _check_fit(path, moments, _moments(plan))
        whole.update(moments)
    roles = {name: weight.role for name, weight in plan._weights.items()}
    return {
        "weights": [(n, x, role if role == "transient" else roles[n]) for n, x, role in weights],
        "properties": native.properties(),
        "base": native.base(),
        "seed": native.seed(),
        "train_steps": native.train_steps(),
        "optimizer_steps": steps,
        "learning_rate": rate,
        "has_moments": saved is not None,
    }


@dataclass
class State:
    plan: Plan
    pieces: dict[str, torch.Tensor]  # Of the weights and the moments.
    weights: list[tuple[str, list[str], str]]  # Each one's name, aliases and role.
    properties: dict[str, int | float | str]
    base: str
    seed: int
    train_steps: int
    optimizer_steps: int
    learning_rate: float

    @classmethod
    def load(cls, path: str | os.PathLike[str], plan: Plan) -> "State":
        whole: dict[str, torch.Tensor] = {}
        facts = _job.from_first_rank(lambda: _read(path, plan, whole))
        has_moments, rank = facts.pop("has_moments"), _job.rank()
        pieces: dict[str, torch.Tensor] = {}
        for weight in [*plan._weights.values(), *_moments(plan)]:
            name, home = weight.name, plan._homes[parameter_of(weight)]
            if weight.role == "moment" and not has_moments:
                pieces[name] = torch.zeros_like(pieces[parameter_of(weight)])
                continue
            nothing = torch.empty(ABSENT, dtype=weight.value.dtype)
            own = whole.pop(name).reshape(home.layout.shape) if rank == 0 else nothing
            own = _transfer.convert(own, _on_rank_0(home), home.layout)
            pieces[name] = own.reshape(home.local_shape(rank))
        return cls(plan, pieces, **facts)

    def _collect(self, weight: Given) -> torch.Tensor:
        """The whole on rank 0, and nothing on the others."""
        home, rank = self.plan._homes[parameter_of(weight)], _job.rank()
        own = self.pieces[weight.name].reshape(home.layout.local_shape(rank))
        whole = _transfer.convert(own, home.layout, _on_rank_0(home))
        return whole.reshape(home.shape) if rank == 0 else whole

    def save(self, path: str | os.PathLike[str], with_optimizer: bool) -> None:
        weights = [(*each, self._collect(self.plan._weights[each[0]])) for each in self.weights]
        moments = {x.name: self._collect(x) for x in _moments(self.plan) if with_optimizer}

        def write() -> None:
            native = _C.new_checkpoint(weights, self.seed, self.base)
            for name, value in self.properties.items():
                Properties(native)[name] = value
            native.set_train_steps(self.train_steps)
            native.set_optimizer(self.optimizer_steps, self.learning_rate, moments)
            native.save(os.fsencode(path), with_optimizer)

        _job.from_first_rank(write)

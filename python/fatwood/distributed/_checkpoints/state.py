"""One rank's part of a checkpoint."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from fatwood import _C
from fatwood._graph import Given
from fatwood._graph.values import torch_name
from fatwood.distributed import _job, _transfer
from fatwood.distributed._checkpoints import pieces, sharded, whole
from fatwood.distributed._layout import ABSENT, Layout, Placement, Shape
from fatwood.distributed._plan import Plan
from fatwood.distributed._planning.factors import Tiling
from fatwood.distributed._planning.optimizer import parameter_of
from fatwood.training._checkpoint import ON_META

_Kind = tuple[torch.dtype, Shape]


def _on_rank_0(home: Tiling) -> Layout:
    return Layout.whole(home.layout.shape, Placement("cpu", [0]))


def _shown(kind: _Kind | None) -> str:
    return f"{torch_name(kind[0])}{list(kind[1])}" if kind else "nothing"


class State:
    """`pieces` has those of the weights and of the moments."""

    def __init__(
        self, plan: Plan, path: Path, pretrained: Path | None, rename: Callable[[str], str]
    ) -> None:
        self._plan, self._path, self._device = plan, path, _job.device_for(plan.placement.type)
        moments = [weight for weight in plan._optimizer.weights if weight.role == "moment"]
        self._held = {x.name: x for x in [*plan._weights.values(), *moments]}
        self._homes = plan._homes | {x.name: plan._states[parameter_of(x)] for x in moments}
        self.pieces: dict[str, torch.Tensor] = {}

        tensors: dict[str, torch.Tensor] = {}
        folder = None
        if _job.from_first_rank(path.is_dir):
            opened: list[sharded.Folder] = []
            _job.from_each_rank(lambda: opened.append(sharded.Folder(path)))
            (folder,) = opened
            facts, kinds = folder.facts, folder.kinds()
        else:
            facts = _job.from_first_rank(lambda: whole.read(path, tensors))
            kinds = {name: (each.dtype, tuple(each.shape)) for name, each in tensors.items()}
        self._take(facts)
        stored = [x for x in self._held if facts["optimizer"] or x in plan._weights]
        lacking = _job.from_first_rank(lambda: self._lacking(kinds, stored, facts["base"]))
        if pretrained and not (self.train_steps or self.optimizer_steps):
            _job.from_each_rank(lambda: self._read_pretrained(pretrained, rename, lacking))
        elif lacking:
            raise ValueError(
                f"`{path}` is of a model on the meta device, and has no values for `{lacking[0]}`. "
                "Give the Trainer `pretrained`, the folder of the model's safetensors files."
            )
        stored = [name for name in stored if name not in self.pieces]
        if folder:
            _job.from_each_rank(lambda: self._read_sharded(folder, stored))
        else:
            self.pieces |= {name: self._spread(name, tensors.pop(name, None)) for name in stored}
        for moment in (moment for moment in moments if moment.name not in self.pieces):
            shape, dtype = self._homes[moment.name].local_shape(_job.rank()), moment.value.dtype
            self.pieces[moment.name] = torch.zeros(shape, dtype=dtype, device=self._device)

    def _take(self, facts: Mapping[str, Any]) -> None:
        self._weights: list[dict[str, Any]] = facts["weights"]
        self.properties: dict[str, int | float | str] = facts["properties"]
        self.seed: int = facts["seed"]
        self.train_steps: int = facts["train_steps"]
        optimizer = facts["optimizer"] or {**self._plan._optimizer.settings, "step": 0}
        self.optimizer_steps: int = optimizer["step"]
        self.learning_rate: float = optimizer["learning_rate"]

    def _base(self) -> str:
        return str(self._plan._artifacts.step.settings.get("base", ""))

    def _lacking(self, kinds: Mapping[str, _Kind], names: list[str], base: str) -> list[str]:
        """The weights that have no values. It raises unless the checkpoint is the plan's."""
        needs = {x: (self._held[x].value.dtype, self._held[x].value.shape) for x in names}
        wrong = [x for x in sorted(kinds.keys() | needs.keys()) if kinds.get(x) != needs.get(x)]
        for name in wrong:
            if not (
                base == ON_META and name in needs and kinds.get(name) == (needs[name][0], (0,))
            ):
                raise _C.FormatError(
                    f"Cannot load `{self._path}`. For `{name}` it has {_shown(kinds.get(name))}, "
                    f"and the plan has {_shown(needs.get(name))}. Use files that were made "
                    "together."
                )
        if base.replace(ON_META, "") != self._base():
            raise _C.FormatError(
                f"Cannot load `{self._path}`. It was made over other frozen weights than the "
                "plan's. Use files that were made together."
            )
        return wrong

    def _own(self, name: str) -> pieces.Indices | None:
        """None if this rank has no piece."""
        home = self._homes[name]
        piece = home.layout.piece(_job.rank())
        return piece and pieces.indices_of(home.factored, piece.box)

    def _empty(self, name: str, shape: Shape) -> torch.Tensor:
        return torch.empty(shape, dtype=self._held[name].value.dtype, device="cpu")

    def _read_sharded(self, folder: sharded.Folder, names: list[str]) -> None:
        for name in names:
            piece = self._empty(name, self._homes[name].local_shape(_job.rank()))
            if (own := self._own(name)) is not None:
                folder.read(name, own, piece)
            self.pieces[name] = piece.to(self._device)

    def _read_pretrained(
        self, path: Path, rename: Callable[[str], str], lacking: list[str]
    ) -> None:
        files = pieces.pretrained(path)
        for weight in self._weights:
            name, keys = weight["name"], map(rename, [weight["name"], *weight["aliases"]])
            if stored := next((files[key] for key in keys if key in files), None):
                _check_convertible(stored, self._held[name])
                own = self._own(name)
                piece = self._empty(name, ABSENT) if own is None else stored.read(own)
                self.pieces[name] = piece.to(self._device, self._held[name].value.dtype)
        # Files that have none of the weights are a mistake, even if none lacks values.
        needed = lacking if lacking or self.pieces else [*self._held]
        if missing := [name for name in needed if name not in self.pieces]:
            raise ValueError(
                f"`{path}` has no tensor `{rename(missing[0])}`. It has names such as "
                f"{[*files][:3]}. Give `rename`, or give that weight values in the model."
            )

    def _spread(self, name: str, tensor: torch.Tensor | None) -> torch.Tensor:
        """From the whole, which only rank 0 has."""
        home = self._homes[name]
        own = self._empty(name, ABSENT) if tensor is None else tensor.reshape(home.layout.shape)
        own = _transfer.convert(own, _on_rank_0(home), home.layout)
        return own.reshape(home.local_shape(_job.rank()))

    def _collect(self, name: str) -> torch.Tensor:
        """The whole on rank 0, and nothing on the others."""
        home, rank = self._homes[name], _job.rank()
        own = self.pieces[name].reshape(home.layout.local_shape(rank))
        tensor = _transfer.convert(own, home.layout, _on_rank_0(home))
        return tensor.reshape(home.shape) if rank == 0 else tensor

    def save(self, path: Path, with_optimizer: bool, is_sharded: bool) -> None:
        roles = {name: weight.role for name, weight in self._plan._weights.items()}
        optimizer = {"step": self.optimizer_steps, "learning_rate": self.learning_rate}
        facts = {
            "weights": [
                x if x["role"] == "transient" else x | {"role": roles[x["name"]]}
                for x in self._weights
            ],
            "properties": _job.from_first_rank(lambda: whole.checked_properties(self.properties)),
            "seed": self.seed,
            "train_steps": self.train_steps,
            "optimizer": optimizer if with_optimizer else None,
            "base": self._base(),
        }
        names = [name for name in self._held if with_optimizer or name in roles]
        if is_sharded:
            sharded.save(path, facts, {name: self.pieces[name] for name in names}, self._homes)
        else:
            tensors = {name: self._collect(name) for name in names}
            _job.from_first_rank(lambda: whole.write(path, facts, tensors))


def _check_convertible(stored: pieces.Stored, weight: Given) -> None:
    have, need = (stored.dtype, stored.shape), (weight.value.dtype, weight.value.shape)
    are_floats = have[0].is_floating_point and need[0].is_floating_point and have[0].itemsize > 1
    if have[1] != need[1] or not (are_floats or have[0] == need[0]):
        raise ValueError(
            f"For `{weight.name}`, `{stored.path}` has {_shown(have)}, and the plan has "
            f"{_shown(need)}. Use the files of the model that the artifacts were made from."
        )

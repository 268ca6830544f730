"""CheckpointState, and its views of parameters and properties."""

import numbers
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from fatwood import _C, _build, _sniffing
from fatwood.training import _ort_checkpoint
from fatwood.training._arrays import Array, to_numpy, to_tensor

Value = int | float | str

ON_META = "meta"  # The `base` of a checkpoint in which weights that had no values are empty.


class Parameter:
    """One parameter of a state. `data` and `grad` are copies, so assign to `data` to change it."""

    def __init__(self, native: "_C.Checkpoint", name: str) -> None:
        """Private."""
        self._native = native
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    @property
    def data(self) -> Array:
        return to_numpy(self._native.data(self._name))

    @data.setter
    def data(self, value: Array | torch.Tensor) -> None:
        self._native.assign(self._name, to_tensor(value, self._name))

    @property
    def grad(self) -> Array | None:
        """None if it is frozen or unused, or if no backward pass has run."""
        gradient = self._native.gradient(self._name)
        return None if gradient is None else to_numpy(gradient)

    @property
    def requires_grad(self) -> bool:
        return self._native.role(self._name) == "parameter"

    def __repr__(self) -> str:
        return f"Parameter(name={self._name}, requires_grad={self.requires_grad})"


class Parameters:
    """By name. As in onnxruntime, iterating gives pairs of a name and a Parameter."""

    def __init__(self, native: "_C.Checkpoint") -> None:
        """Private."""
        self._native = native
        held = [each for each in native.weights() if each[2] in ("parameter", "frozen")]
        self._names = [name for name, _, _ in held]
        self._with_aliases = {each for name, aliases, _ in held for each in (name, *aliases)}

    def __getitem__(self, name: str) -> Parameter:
        if name not in self:
            raise KeyError(f"The checkpoint has no parameter named `{name}`.")
        return Parameter(self._native, name)

    def __setitem__(self, name: str, value: Array | torch.Tensor) -> None:
        self[name].data = value

    def __contains__(self, name: object) -> bool:
        return name in self._with_aliases

    def __iter__(self) -> Iterator[tuple[str, Parameter]]:
        return ((name, self[name]) for name in self._names)

    def __len__(self) -> int:
        return len(self._names)


class Properties:
    """The user's own integers, floats and strings. Iterating gives pairs of a name and a value."""

    def __init__(self, native: "_C.Checkpoint") -> None:
        """Private."""
        self._native = native

    def __getitem__(self, name: str) -> Value:
        if name not in self:
            raise KeyError(f"The checkpoint has no property named `{name}`.")
        return self._native.properties()[name]

    def __setitem__(self, name: str, value: Value) -> None:
        given: Any = value
        kinds = {str: str, numbers.Integral: int, numbers.Real: float}
        stored = next((to(given) for kind, to in kinds.items() if isinstance(value, kind)), None)
        if not isinstance(name, str) or stored is None:
            raise TypeError(
                f"A property has a string as its name, and an int, a float or a string as its "
                f"value. {name!r} has a value of type {type(given).__name__}."
            )
        if isinstance(stored, int) and stored != signed(stored):
            raise ValueError(
                f"The property `{name}` does not fit in 64 bits. Store it as a string."
            )
        self._native.set_property(name, stored)

    def __delitem__(self, name: str) -> None:
        self[name]
        self._native.erase_property(name)

    def __contains__(self, name: object) -> bool:
        return name in self._native.properties()

    def __iter__(self) -> Iterator[tuple[str, Value]]:
        return iter(self._native.properties().items())

    def __len__(self) -> int:
        return len(self._native.properties())


class CheckpointState:
    """The weights, gradients, optimizer state and properties of one training run."""

    def __init__(self, native: "_C.Checkpoint") -> None:
        """Private: use `load_checkpoint`."""
        self._native = native
        self._parameters = Parameters(native)

    @classmethod
    def load_checkpoint(cls, checkpoint_uri: str | os.PathLike[str]) -> "CheckpointState":
        """Reads one of ours, or one that onnxruntime.training saved."""
        _build.require_training_apis("CheckpointState")
        if os.path.isfile(Path(checkpoint_uri, "checkpoint.json")):
            raise _C.FormatError(
                f"Cannot load `{checkpoint_uri}`. It is a sharded checkpoint. Make one file of it "
                "with fatwood.distributed.join_checkpoint."
            )
        if (native := load_native(checkpoint_uri)).base() == ON_META:
            raise _C.FormatError(
                f"Cannot load `{checkpoint_uri}`. It is of a model on the meta device, and lacks "
                "values. Give it to a fatwood.distributed.Trainer, with `pretrained`."
            )
        return cls(native)

    @classmethod
    def save_checkpoint(
        cls,
        state: "CheckpointState",
        checkpoint_uri: str | os.PathLike[str],
        include_optimizer_state: bool = False,
    ) -> None:
        """To resume exactly, include the optimizer's state. A failure leaves the previous file."""
        state._native.save(os.fsencode(checkpoint_uri), bool(include_optimizer_state))

    @property
    def parameters(self) -> Parameters:
        return self._parameters

    @property
    def properties(self) -> Properties:
        return Properties(self._native)

    @property
    def seed(self) -> int:
        """Dropout and the like follow from it, and from the number of steps taken."""
        return self._native.seed()

    @seed.setter
    def seed(self, value: int) -> None:
        self._native.set_seed(signed(value))

    @property
    def base(self) -> str:
        """A digest of the frozen weights, if the programs hold those and this state does not."""
        return self._native.base()

    @property
    def loss_scale(self) -> float:
        """Used only with the precision float16."""
        return self._native.loss_scale()

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Copies of the parameters and buffers, for the nn.Module's `load_state_dict`."""
        tensors = {}
        for name, aliases, role in self._native.weights():
            if role != "transient":
                tensors.update(dict.fromkeys([name, *aliases], self._native.data(name)))
        return tensors

    def load_state_dict(self, tensors: Mapping[str, Array | torch.Tensor]) -> None:
        """Sets the parameters and buffers that it names. If one does not fit, it sets none."""
        given = {name: to_tensor(value, name) for name, value in tensors.items()}
        for name, tensor in given.items():
            self._native.check_assignable(name, tensor)
        for name, tensor in given.items():
            self._native.assign(name, tensor)


def new_checkpoint(
    weights: list[tuple[str, list[str], str, torch.Tensor]], base: str = ""
) -> "_C.Checkpoint":
    """Each weight has its name, its aliases and its role."""
    return _C.new_checkpoint(weights, signed(torch.initial_seed()), base)


def load_native(path: str | os.PathLike[str]) -> "_C.Checkpoint":
    is_theirs = _sniffing.is_ort_checkpoint(path)
    return _imported(path) if is_theirs else _C.load_checkpoint(os.fsencode(path))


def _imported(path: str | os.PathLike[str]) -> "_C.Checkpoint":
    found = _ort_checkpoint.read(Path(path))
    native = new_checkpoint([(name, [], role, data) for name, role, data in found.weights])
    for name, value in found.properties.items():
        native.set_property(name, value)
    if found.optimizer:
        native.set_optimizer(*found.optimizer)
    return native


def signed(seed: int) -> int:
    return (seed + 2**63) % 2**64 - 2**63

"""Tensors without data, and the graph's value that each one stands for."""

from collections.abc import Sequence
from typing import Any

import torch

from fatwood._capture import weights
from fatwood._capture.errors import CaptureError
from fatwood._capture.modes import is_traced, untraced
from fatwood._capture.shapes import Shapes
from fatwood._capture.symbolic import SYMBOLIC, expression
from fatwood._graph import Builder, Computed, Given, Place, Symbol, Value
from fatwood._graph.graph import Role
from fatwood._graph.values import Operand, Result
from fatwood._internals import eager, tracing

_CONSTANTS = int | float | complex | str | torch.dtype | torch.layout | torch.memory_format


def dense(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise CaptureError(f"`{name}` is sparse, nested or quantized. Make it a dense tensor.")
    return tensor


class StandIns:
    def __init__(self, graph: Builder, device: torch.device, shapes: Shapes) -> None:
        self._graph, self._device, self._shapes = graph, device, shapes
        self.mode = tracing.FakeTensorMode(
            shape_env=shapes, static_shapes=True, allow_fallback_kernels=False
        )
        # By id. Holding the tensors keeps ids and storages from being used again.
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}
        self._of_real: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._given: set[int] = set()  # Inputs and weights.
        self._constants: set[int] = set()  # Storages.
        self._symbols: set[Any] = set()

    def symbol(self, hint: int) -> Any:
        """A size that varies."""
        size = self._shapes.new_size(hint)
        self._symbols.add(expression(size))
        return size

    def unknown(
        self,
        shape: Sequence[Any],
        dtype: torch.dtype,
        device: torch.device,
        like: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """One that no node computes. It is contiguous, or laid out as `like` is."""
        with untraced(), self.mode:
            if like is None:
                fake = torch.empty(shape, dtype=dtype, device=device)
            elif any(isinstance(size, SYMBOLIC) for size in shape):
                fake = torch.empty_permuted(shape, like.dim_order(), dtype=dtype, device=device)
            else:
                fake = torch.empty_strided(shape, like.stride(), dtype=dtype, device=device)
            self._define_tensor(fake)
        self._given.add(id(fake))
        return fake

    def add_given(
        self,
        name: str,
        role: Role,
        shape: Sequence[Any],
        dtype: torch.dtype,
        device: torch.device,
        like: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Adds an input or a weight to the graph."""
        on_host = self._place(device) == Place.HOST
        fake = self.unknown(shape, dtype, device, like)
        self._graph.add_given(Given(name, self.value_of(fake), role, on_host))
        return fake

    def add_weight(
        self, name: str, role: Role, real: torch.Tensor, keeps_layout: bool = False
    ) -> torch.Tensor:
        """Wherever code uses `real`, it gets the result."""
        shape, like = dense(real, name).shape, real if keeps_layout else None
        if real.is_meta and role == "constant":
            raise CaptureError(
                "It uses a meta tensor that is no parameter or buffer. Give that one values."
            )
        device = self._device if real.is_meta else real.device
        fake = self.add_given(name, role, shape, real.dtype, device, like)
        self._graph.tensors[name] = real
        self._of_real[id(real)] = (real, fake)
        return fake

    def has_one_for(self, real: object) -> bool:
        return id(real) in self._of_real

    def swapped(self, real: torch.Tensor) -> torch.Tensor:
        """The stand-in that it has, unless its class must see the call first."""
        is_known = self.has_one_for(real) and not weights.overrides_ops(real)
        return self._of_real[id(real)][1] if is_known else real

    def fake(self, tensor: torch.Tensor) -> torch.Tensor:
        """A real tensor that is no weight becomes a constant."""
        if is_traced(tensor):
            return tensor
        if eager.is_wrapper_subclass(tensor):
            raise CaptureError(f"It returns a {type(tensor).__name__}. Return plain tensors.")
        if not self.has_one_for(tensor):
            fake = self.add_weight(f"constant/{len(self._constants)}", "constant", tensor)
            self._constants.add(eager.memory_of(fake))
        return self._of_real[id(tensor)][1]

    def is_given(self, fake: torch.Tensor) -> bool:
        return id(fake) in self._given

    def is_of_constant(self, fake: torch.Tensor) -> bool:
        return eager.memory_of(fake) in self._constants

    def value_of(self, tensor: torch.Tensor) -> Value:
        known = self._values.get(id(self.fake(tensor)))
        if not known:
            raise CaptureError("It uses a tensor that was made outside torch's ops.")
        return known[1]

    def tensor_of(self, value: Value) -> torch.Tensor:
        return next(fake for fake, held in self._values.values() if held is value)

    def equate(self, fake: torch.Tensor, earlier: torch.Tensor) -> None:
        """Both stand for one value."""
        self._values[id(fake)] = (fake, self.value_of(earlier))

    def define(self, result: Any) -> Result:
        """For what an op has returned."""
        if isinstance(result, torch.Tensor):
            if result.layout != torch.strided:
                raise CaptureError("It makes a sparse tensor, and a program holds only dense ones.")
            value = self._define_tensor(result)
            self._symbols.update(*(getattr(size, "free_symbols", ()) for size in value.shape))
            return value
        if isinstance(result, list | tuple):
            return list(map(self.define, result))
        if isinstance(result, SYMBOLIC):
            # A truth value is written as a test of a new integer.
            fresh = expression(result).free_symbols - self._symbols
            self._symbols |= fresh
            return Symbol(fresh.pop()) if fresh else None
        return None

    def operand(self, argument: Any) -> Operand:
        """For what an op is given."""
        if isinstance(argument, torch.Tensor):
            return self.value_of(argument)
        if isinstance(argument, list | tuple):
            return list(map(self.operand, argument))
        if isinstance(argument, SYMBOLIC):
            return Computed(expression(argument))
        if isinstance(argument, torch.device):
            return self._place(argument)
        if argument is None or isinstance(argument, _CONSTANTS):
            return argument
        raise CaptureError(f"It gives an op a {type(argument).__name__}, which a file cannot hold.")

    def _define_tensor(self, fake: torch.Tensor) -> Value:
        with eager.without_torch_function():
            shape, strides = map(expression, fake.shape), tuple(map(expression, fake.stride()))
            value = self._graph.value(fake.dtype, shape, strides)
        self._values[id(fake)] = (fake, value)
        return value

    def _place(self, device: torch.device) -> Place:
        if device.type == self._device.type and device.index in (None, self._device.index):
            return Place.MAIN
        if device.type != "cpu":
            raise CaptureError(
                f"It uses {self._device} and {device}, and a program has one device."
            )
        return Place.HOST

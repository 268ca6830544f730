"""An op as another form of itself: in place or not, with `out=` or not, or in a wider type."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fatwood._internals import eager
from fatwood._internals.eager import tree_leaves, tree_map_only
from fatwood._portable import core

_SHORT_FLOATS = (torch.float16, torch.bfloat16)


def _parameters(op: Any) -> list[tuple[str, bool]]:
    arguments = eager.schema_of(op).arguments
    return [(str(x.type), x.kwarg_only) for x in arguments if not x.is_out]


@functools.cache
def _sibling(op: Any, name: str) -> Any:
    """The overload of `name` that has the same parameters as `op`, and none for results."""
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        has_outs = any(argument.is_out for argument in eager.schema_of(other).arguments)
        if not has_outs and _parameters(other) == _parameters(op):
            return other
    return None


def _store(target: Tensor, result: Tensor) -> Tensor:
    if not torch.can_cast(result.dtype, target.dtype) or result.dim() != target.dim():
        raise TypeError("The result does not fit.")
    for size, wanted in zip(result.shape, target.shape, strict=True):
        eager.check(size == wanted)
    return target.copy_(result)


def _with_outs(plain: Any, names: list[str], *args: Any, **kwargs: Any) -> Any:
    targets = [kwargs.pop(name) for name in names]
    pairs = zip(targets, tree_leaves(plain(*args, **kwargs)), strict=True)
    stored = tuple(_store(target, result) for target, result in pairs)
    return stored[0] if len(stored) == 1 else stored


def _in_place(plain: Any, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _store(target, plain(target, *args, **kwargs))


def _on_a_copy(in_place: Any, shape: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
    return in_place(first.expand(shape).clone(), *args, **kwargs)


def _widened(op: Any, *args: Any, **kwargs: Any) -> Any:
    """The caller narrows the results."""
    args, kwargs = tree_map_only(
        Tensor, lambda x: x.float() if x.dtype in _SHORT_FLOATS else x, (args, kwargs)
    )
    return op(*args, **kwargs)


def without_writes(op: Any) -> Callable[..., Any] | None:
    """For an op that works in place or has `out=`: its plain form, and a copy of the result."""
    name = op.overloadpacket.__name__
    if outs := [argument.name for argument in eager.schema_of(op).arguments if argument.is_out]:
        plain = _sibling(op, name)
        return plain and functools.partial(_with_outs, plain, outs)
    plain = _sibling(op, name[:-1]) if name.endswith("_") else None
    return plain and functools.partial(_in_place, plain)


def in_place(op: Any, tensors: list[Tensor], expected: Any) -> Callable[..., Any] | None:
    """For an op of which the core has only the form that works in place."""
    other = _sibling(op, f"{op.overloadpacket.__name__}_")
    keeps_type = tensors and isinstance(expected, Tensor) and expected.dtype == tensors[0].dtype
    if other and keeps_type and core.takes(other.name(), tensors):
        return functools.partial(_on_a_copy, other, expected.shape)
    return None


def in_float32(op: Any, tensors: list[Tensor], written: list[Tensor]) -> Callable[..., Any] | None:
    """For an op on 16-bit numbers, which torch's own kernels compute in float32 too."""
    types = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
    if op.is_view or any(tensor.dtype in _SHORT_FLOATS for tensor in written):
        return None
    is_short = torch.float64 not in types and not types.isdisjoint(_SHORT_FLOATS)
    if is_short and core.takes(op.name(), tensors, torch.float32):
        return functools.partial(_widened, op)
    return None

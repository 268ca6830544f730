"""An op that works in place or has `out=`, as its plain form and a copy of the result."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fatwood._internals import eager
from fatwood._internals.eager import tree_leaves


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


def plain_form(op: Any) -> Callable[..., Any] | None:
    """None unless the op has a plain form."""
    name = op.overloadpacket.__name__
    if outs := [argument.name for argument in eager.schema_of(op).arguments if argument.is_out]:
        plain = _sibling(op, name)
        return plain and functools.partial(_with_outs, plain, outs)
    plain = _sibling(op, name[:-1]) if name.endswith("_") else None
    return plain and functools.partial(_in_place, plain)

"""Collectives between processes. csrc/comm/collectives.cpp runs them, eagerly or in a program.

Each returns a new tensor. `ranks` are those that take part, by default all, and pieces follow their
ascending order. The gradient is that of the sum of all ranks' losses.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from fatwood.distributed import _job

_ops: Any = torch.ops.fatwood_comm


def _among(ranks: Iterable[int] | None) -> list[int]:
    everyone = _job.everyone()
    return everyone if ranks is None else sorted(ranks)


def _run(op: Any, *arguments: Any) -> torch.Tensor:
    result: torch.Tensor = op(*arguments)
    return result


def all_reduce(tensor: torch.Tensor, ranks: Iterable[int] | None = None) -> torch.Tensor:
    """The sum of the ranks' tensors."""
    return _run(_ops.all_reduce, tensor, _among(ranks))


def all_gather(
    tensor: torch.Tensor, dim: int = 0, ranks: Iterable[int] | None = None
) -> torch.Tensor:
    """The ranks' tensors, joined along `dim`."""
    return _run(_ops.all_gather, tensor, dim, _among(ranks))


def reduce_scatter(
    tensor: torch.Tensor, dim: int = 0, ranks: Iterable[int] | None = None
) -> torch.Tensor:
    """This rank's equal share, along `dim`, of the sum of the ranks' tensors."""
    return _run(_ops.reduce_scatter, tensor, dim, _among(ranks))


def all_to_all(
    tensor: torch.Tensor,
    split_dim: int = 0,
    concat_dim: int = 0,
    ranks: Iterable[int] | None = None,
) -> torch.Tensor:
    """This rank's equal share, along `split_dim`, of each one's tensor, joined on `concat_dim`."""
    return _run(_ops.all_to_all, tensor, split_dim, concat_dim, _among(ranks))


def broadcast(
    tensor: torch.Tensor, source: int, ranks: Iterable[int] | None = None
) -> torch.Tensor:
    """The tensor of the rank `source`. The others give one of its shape and type."""
    return _run(_ops.broadcast, tensor, source, _among(ranks))


def send(tensor: torch.Tensor, target: int) -> torch.Tensor:
    """Returns a scalar 0. A backward pass through it receives the tensor's gradient."""
    return _run(_ops.send, tensor, _job.rank(), target)


def receive(like: torch.Tensor, source: int) -> torch.Tensor:
    """What `source` sends, which has the shape and type of `like`.

    If `like` requires a gradient, a backward pass sends the result's gradient to `source`.
    """
    return _run(_ops.receive, like, source, _job.rank())


def _resized(tensor: torch.Tensor, grown: int | None, shrunk: int | None, count: int) -> Any:
    shape = list(tensor.shape)
    if shrunk is not None:
        shape[shrunk] //= count
    if grown is not None:
        shape[grown] *= count
    return tensor.new_empty(shape)


def _broadcast_back(gradient: torch.Tensor, source: int, ranks: Sequence[int]) -> Any:
    total = _ops.all_reduce(gradient, ranks)
    return total if _job.rank() == source else torch.zeros_like(total)


def _receive_back(gradient: torch.Tensor, source: int, target: int) -> Any:
    return _ops.send(gradient, target, source).expand_as(gradient)


def _register(name: str, result: Callable[..., Any], gradient: Callable[..., Any]) -> None:
    """Both functions take the op's other arguments after their own."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.shape, ctx.settings = inputs[0].shape, inputs[1:]

    def backward(ctx: Any, given: torch.Tensor) -> tuple[Any, ...]:
        # What `send` returns says nothing of the gradient but its type.
        found = gradient(given.expand(ctx.shape) if name == "send" else given, *ctx.settings)
        return found, *[None] * (len(ctx.needs_input_grad) - 1)

    torch.library.register_fake(f"fatwood_comm::{name}", result)
    torch.library.register_autograd(f"fatwood_comm::{name}", backward, setup_context=remember)


def _same(tensor: torch.Tensor, *_: object) -> torch.Tensor:
    return tensor.new_empty(tensor.shape)


_register("all_reduce", _same, _ops.all_reduce)
_register("all_gather", lambda x, d, ranks: _resized(x, d, None, len(ranks)), _ops.reduce_scatter)
_register("reduce_scatter", lambda x, d, ranks: _resized(x, None, d, len(ranks)), _ops.all_gather)
_register(
    "all_to_all",
    lambda x, split, concat, ranks: _resized(x, concat, split, len(ranks)),
    lambda gradient, split, concat, ranks: _ops.all_to_all(gradient, concat, split, ranks),
)
_register("broadcast", _same, _broadcast_back)
_register("send", lambda x, *_: x.new_empty(()), lambda like, a, b: _ops.receive(like, b, a))
_register("receive", _same, _receive_back)

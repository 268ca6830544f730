"""Reductions, running totals and softmax."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fatwood.onnx._ops.registry import Fixed, Folding, op, positive

Reduce = Callable[[Tensor, list[int], bool], Tensor]


def _reduction(name: str, function: Reduce) -> None:
    @op(name, Folding.COMPUTES)
    def translate(
        x: Tensor, axes: Fixed | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = axes or ([] if noop_with_empty_axes else range(x.dim()))
        if not chosen:  # What comes before and after the reduction still applies, as a square does.
            return function(x.unsqueeze(0), [0], False).to(x.dtype)
        unique = sorted({positive(axis, x.dim()) for axis in chosen})
        return function(x, unique, bool(keepdims)).to(x.dtype)


def _real(x: Tensor) -> Tensor:
    return (
        x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x.double()
    )


def _extreme(function: Reduce, is_max: bool) -> Reduce:
    def reduce(x: Tensor, axes: list[int], keeps: bool) -> Tensor:
        if not any(isinstance(x.size(axis), int) and x.size(axis) == 0 for axis in axes):
            return function(x, axes, keeps)
        if x.dtype == torch.bool:
            return torch.full_like(x.any(axes, keeps), not is_max)
        low, high = -math.inf, math.inf
        if not x.is_floating_point():
            low, high = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
        return torch.full_like(x.sum(axes, keeps), low if is_max else high)

    return reduce


def _product(x: Tensor, axes: list[int], keeps: bool) -> Tensor:
    for axis in reversed(axes):
        x = x.prod(axis, keeps)
    return x


_reduction("ReduceL1", lambda x, axes, keeps: x.abs().sum(axes, keeps))
_reduction("ReduceL2", lambda x, axes, keeps: torch.linalg.vector_norm(_real(x), 2, axes, keeps))
_reduction("ReduceLogSum", lambda x, axes, keeps: _real(x).sum(axes, keeps).log())
_reduction("ReduceLogSumExp", lambda x, axes, keeps: _real(x).logsumexp(axes, keeps))
_reduction("ReduceMax", _extreme(torch.amax, True))
_reduction("ReduceMean", lambda x, axes, keeps: _real(x).mean(axes, keeps))
_reduction("ReduceMin", _extreme(torch.amin, False))
_reduction("ReduceProd", _product)
_reduction("ReduceSum", lambda x, axes, keeps: x.sum(axes, keeps))
_reduction("ReduceSumSquare", lambda x, axes, keeps: (x * x).sum(axes, keeps))


def _position(name: str, function: Callable[[Tensor, int, bool], Tensor]) -> None:
    @op(name)
    def translate(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.size(axis) - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))


_position("ArgMax", torch.argmax)
_position("ArgMin", torch.argmin)


def _running(name: str, function: Callable[[Tensor, int], Tensor], neutral: int) -> None:
    @op(name, Folding.COMPUTES)
    def translate(x: Tensor, axis: Fixed, *, exclusive: int, reverse: int) -> Tensor:
        along = positive(axis[0], x.dim())
        y = x.flip(along) if reverse else x
        if exclusive:
            first = x.new_full((*x.shape[:along], 1, *x.shape[along + 1 :]), neutral)
            y = torch.cat([first, y], along).narrow(along, 0, x.size(along))
        y = function(y, along).to(x.dtype)
        return y.flip(along) if reverse else y


_running("CumProd", torch.cumprod, 1)
_running("CumSum", torch.cumsum, 0)


@op("LogCumSumExp")
def _log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return x.logcumsumexp(axis)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX wants the digits of a result near 0, which torch's rounds away. The others give them."""
    y = _real(x).log_softmax(axis)
    found = y.detach()
    is_near = found > -0.01
    exact = (-torch.where(is_near, 0, found.exp()).sum(axis, True)).log1p()
    return (y + torch.where(is_near, exact - found, 0)).to(x.dtype)


def _softmax(x: Tensor, axis: int) -> Tensor:
    if x.dtype != torch.float16:
        return x.softmax(axis)
    powers = (x - x.detach().amax(axis, True)).exp()  # ONNX defines it with each step rounded.
    return powers / powers.sum(axis, True)


def _along_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @op(name, until=13)
    def over_the_rest(x: Tensor, *, axis: int) -> Tensor:
        return function(x.flatten(axis), -1).reshape(x.shape)

    @op(name)
    def over_one(x: Tensor, *, axis: int) -> Tensor:
        return function(x, axis)


_along_axis("Hardmax", lambda x, axis: torch.zeros_like(x).scatter(axis, x.argmax(axis, True), 1))
_along_axis("LogSoftmax", log_softmax)
_along_axis("Softmax", _softmax)

"""Gathers, scatters, and ops that find elements."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import symbolic
from fatwood.onnx import _values
from fatwood.onnx._ops.registry import Call, Folding, Sizes, choose, op, positive

_REDUCTIONS = {
    "none": "",
    "add": "sum",
    "mul": "prod",
    "max": "amax",
    "min": "amin",
    "mean": "mean",
}


def _from_front(indices: Tensor, size: Any) -> Tensor:
    """One that is out of range stays so, for the op to refuse."""
    indices = indices.long()
    return torch.where(indices < 0, indices + size, indices)


@op("Gather", Folding.PICKS)
def _gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = positive(axis, x.dim())
    if indices.dim() == 0 and (index := _values.scalar(indices)) is not None:
        return x.select(axis, index)
    indices = _from_front(indices, x.size(axis))
    if axis == 0 and x.dim() == 2 and x.is_floating_point():
        return functional.embedding(indices, x)
    picked = x.index_select(axis, indices.reshape(-1))
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@op("GatherElements", Folding.PICKS)
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.gather(axis, _from_front(indices, x.size(axis)))


@op("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rank = indices.dim() - 1
    batches = [
        torch.arange(x.size(axis)).reshape(-1, *[1] * (rank - axis - 1))
        for axis in range(batch_dims)
    ]
    return x[(*batches, *indices.long().unbind(-1))]


@op("Scatter")
@op("ScatterElements")
def _scatter(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    indices = _from_front(indices, x.size(axis))
    if how := choose("reduction", reduction, _REDUCTIONS):
        return x.scatter_reduce(axis, indices, updates, how)
    return x.scatter(axis, indices, updates)


@op("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = int(indices.size(-1))
    rows, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    places = indices.new_zeros(indices.shape[:-1])
    for size, each in zip(x.shape, indices.unbind(-1), strict=False):
        # Torch then refuses an index that is out of range, which would alias another row.
        places = places * size + torch.arange(size)[each]
    count = places.numel()
    places = places.reshape(count, 1).expand(count, width)
    flat = x.reshape(rows, width), places, updates.reshape(count, width)
    return _scatter(*flat, axis=0, reduction=reduction).reshape(x.shape)


@op("TensorScatter")
def _tensor_scatter(
    past: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = positive(axis, past.dim())
    places = torch.arange(update.size(axis)).reshape(-1, *[1] * (past.dim() - axis - 1))
    if starts is not None:
        places = places + starts.reshape(-1, *[1] * (past.dim() - 1))
    if choose("mode", mode, {"circular": True, "linear": False}):
        places = places % past.size(axis)
    return past.scatter(axis, places.expand(update.shape), update)


@op("OneHot")
def _one_hot(indices: Tensor, depth: Sizes, values: Tensor, *, axis: int, call: Call) -> Tensor:
    count = torch.sym_int(depth[0])
    symbolic.require(count >= 0)
    indices = _from_front(indices, count) if call.opset >= 11 else indices.long()
    is_on = indices.unsqueeze(-1) == torch.arange(count)
    return torch.where(is_on, values[1], values[0]).movedim(-1, axis)


op("NonZero")(lambda x: x.nonzero().t())


@op("Unique")
def _unique(x: Tensor, *, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, positive(axis, x.dim()))
    _, places, counts = torch.ops.aten.unique_dim(x.movedim(axis, 0), 0, True, True, True)
    firsts = torch.zeros_like(counts).scatter_reduce(
        0, places, torch.arange(x.size(axis)), "amin", include_self=False
    )
    if not sorted:
        firsts, order = firsts.sort()
        places, counts = order.argsort().index_select(0, places), counts.index_select(0, order)
    return x.index_select(axis, firsts), firsts, places, counts


@op("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.reshape(-1) if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@op("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    times = torch.arange(x.size(time_axis))[:, None]
    places = torch.where(times < lengths, lengths - 1 - times, times)
    places = places if batch_axis else places.t()
    return x.gather(time_axis, places.reshape(*places.shape, *[1] * (x.dim() - 2)).expand(x.shape))


@op("TopK")
def _top_k(
    x: Tensor, k: Sizes, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """By a stable sort, since equal elements must come in the order of their indices."""
    symbolic.require((k[0] >= 0) & (k[0] <= x.size(axis)))
    if x.dtype == torch.uint64:  # Torch has few kernels for it. The flip of a bit keeps the order.
        top, indices = _top_k(x.long() ^ -(2**63), k, axis=axis, largest=largest)
        return (top ^ -(2**63)).to(x.dtype), indices
    order = x.argsort(dim=axis, descending=bool(largest), stable=True)
    indices = order.index_select(axis, torch.arange(k[0]))
    return x.gather(axis, indices), indices

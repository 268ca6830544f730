"""Differentiable transfers between the devices of one process. docs/distributed.md is the guide.

A device is "cpu", "cuda:N" or the number of a GPU. No result shares memory with an input.
"""

from collections.abc import Sequence
from typing import Any

import torch

from fatwood import _C

__all__ = [
    "broadcast",
    "broadcast_coalesced",
    "gather",
    "reduce_add",
    "reduce_add_coalesced",
    "scatter",
]

_Device = torch.device | str | int
_Tensors = tuple[torch.Tensor, ...]
_BUCKET_BYTES = 10 << 20


def scatter(
    tensor: torch.Tensor,
    devices: Sequence[_Device],
    chunk_sizes: Sequence[int] | None = None,
    dim: int = 0,
    streams: Sequence[torch.Stream | None] | None = None,
) -> _Tensors:
    """A piece for each device. By default they are balanced: 5 rows on 4 devices are 2, 1, 1, 1.

    A piece with a stream is copied on it, and the device's current stream then waits for that.
    """
    sizes = None if chunk_sizes is None else list(chunk_sizes)
    pieces: _Tensors = _Scatter.apply(tensor, _devices(devices), sizes, dim, list(streams or ()))
    return pieces


def gather(
    tensors: Sequence[torch.Tensor], dim: int = 0, destination: _Device | None = None
) -> torch.Tensor:
    """Joins them on `destination`, by default the first one's device. Scalars give a vector."""
    joined: torch.Tensor = _Gather.apply(_destination(destination, tensors), dim, *tensors)
    return joined


def broadcast(tensor: torch.Tensor, devices: Sequence[_Device]) -> _Tensors:
    """A copy for each device."""
    return tuple(copy for (copy,) in broadcast_coalesced([tensor], devices))


def broadcast_coalesced(
    tensors: Sequence[torch.Tensor], devices: Sequence[_Device], buffer_size: int = _BUCKET_BYTES
) -> list[_Tensors]:
    """For each device, a copy of each tensor. Up to `buffer_size` bytes travel together."""
    copies = _Broadcast.apply(_devices(devices), buffer_size, *tensors)
    return _rows(copies, len(devices))


def reduce_add(tensors: Sequence[torch.Tensor], destination: _Device | None = None) -> torch.Tensor:
    """Their sum on `destination`, by default the first one's device."""
    return reduce_add_coalesced([[each] for each in tensors], destination)[0]


def reduce_add_coalesced(
    tensors: Sequence[Sequence[torch.Tensor]],
    destination: _Device | None = None,
    buffer_size: int = _BUCKET_BYTES,
) -> _Tensors:
    """Takes a list for each device, and adds the lists' first tensors, their second, and so on."""
    if len({len(each) for each in tensors}) != 1:
        raise ValueError(
            f"The lists have {[len(each) for each in tensors]} tensors. Give at least one list, "
            "and the same number in each."
        )
    flat = [each for row in tensors for each in row]
    sums: _Tensors = _ReduceAdd.apply(
        _destination(destination, flat), buffer_size, len(tensors), *flat
    )
    return sums


def _device(given: _Device) -> torch.device:
    device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"The device is {device}. Use the CPU or a CUDA device.")
    if not _C.has_cuda():
        _C.not_built(f"The device `{device}`", "CUDA", "cuda")
    return device if device.index is not None else _device(torch.cuda.current_device())


def _devices(given: Sequence[_Device]) -> list[torch.device]:
    return [_device(each) for each in given]


def _destination(given: _Device | None, tensors: Sequence[torch.Tensor]) -> torch.device:
    return _device(given if given is not None else tensors[0].device if tensors else "cpu")


def _rows(flat: Sequence[torch.Tensor], count: int) -> list[_Tensors]:
    width = len(flat) // count
    return [tuple(flat[row * width : (row + 1) * width]) for row in range(count)]


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, *settings: Any) -> _Tensors:
        devices, sizes, ctx.dim, streams = settings
        ctx.source = tensor.device
        return tuple(_C.scatter(tensor, devices, sizes, ctx.dim, streams))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return gather(gradients, ctx.dim, ctx.source), None, None, None, None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, to: torch.device, dim: int, *tensors: torch.Tensor) -> torch.Tensor:
        joined = _C.gather(tensors, to, dim)
        ctx.dim, ctx.sources = dim, [each.device for each in tensors]
        ctx.sizes = [each.size(dim) for each in tensors] if tensors[0].dim() else None
        return joined

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        pieces = scatter(gradient, ctx.sources, ctx.sizes, ctx.dim)
        return None, None, *(each if ctx.sizes else each.squeeze(0) for each in pieces)


class _Broadcast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, devices: list[torch.device], limit: int, *tensors: torch.Tensor) -> Any:
        rows = _C.broadcast(tensors, devices, limit)
        ctx.count, ctx.limit, ctx.sources = len(devices), limit, [each.device for each in tensors]
        ctx.wanted = [i for i, wants in enumerate(ctx.needs_input_grad[2:]) if wants]
        unwanted = set(range(len(tensors))).difference(ctx.wanted)
        ctx.mark_non_differentiable(*(row[i] for row in rows for i in unwanted))
        return tuple(each for row in rows for each in row)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        rows = [[row[i] for i in ctx.wanted] for row in _rows(gradients, ctx.count)]
        sums = reduce_add_coalesced(rows, ctx.sources[ctx.wanted[0]], ctx.limit)
        found = {i: each.to(ctx.sources[i]) for i, each in zip(ctx.wanted, sums, strict=True)}
        return None, None, *map(found.get, range(len(ctx.sources)))


class _ReduceAdd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, to: torch.device, limit: int, count: int, *tensors: torch.Tensor) -> Any:
        rows = _rows(tensors, count)
        ctx.limit, ctx.sources = limit, [row[0].device for row in rows if row]
        return tuple(_C.reduce_add(rows, to, limit))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        rows = broadcast_coalesced(gradients, ctx.sources, ctx.limit)
        return None, None, None, *(each for row in rows for each in row)

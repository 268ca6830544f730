"""Indexing whose C++ fixes every size, forward or backward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _masked_select(input: Tensor, mask: Tensor, **options: Any) -> Any:
    if options or mask.dtype != torch.bool:
        return NotImplemented
    input, mask = torch.broadcast_tensors(input, mask)
    return input[mask]


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None, **options: Any) -> Any:
    if options or indices.dtype != torch.int64:
        return NotImplemented
    if dim is None:
        return input.reshape(-1).gather(0, indices.reshape(-1))
    if input.dim() != indices.dim() or not -input.dim() <= dim < input.dim():
        return NotImplemented
    own, others = list(input.shape), list(indices.shape)
    own[dim] = others[dim] = 1
    shape = list(torch.broadcast_shapes(own, others))
    shape[dim] = -1
    wrapped: Any = indices % torch.sym_max(input.size(dim), 1)
    return input.expand(shape).gather(dim, wrapped.expand(shape))


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch.masked_select: _masked_select,
    Tensor.masked_select: _masked_select,
    torch.take_along_dim: _take_along_dim,
    Tensor.take_along_dim: _take_along_dim,
}

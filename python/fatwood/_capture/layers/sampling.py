"""`grid_sample`, and `affine_grid`, which makes its grids."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture.layers import precision
from fatwood._internals import eager

_BILINEAR = _ZEROS = 0


def _grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Any:
    """On CUDA, torch may choose cuDNN's op, whose results' shapes it cannot tell."""
    if not (input.is_cuda and input.dim() == 4):
        return NotImplemented
    if input.dtype != grid.dtype:
        input, grid = precision.widened(input), precision.widened(grid)
    return torch.grid_sampler_2d(input, grid, interpolation_mode, padding_mode, align_corners)


def _grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Any:
    is_cudnns = mode == "bilinear" and padding_mode == "zeros" and align_corners
    return _grid_sampler(input, grid, _BILINEAR, _ZEROS, True) if is_cudnns else NotImplemented


def _affine_grid(theta: Tensor, size: Sequence[Any], align_corners: bool | None = None) -> Any:
    """Torch's fixes the sizes, and its gradient refuses symbolic ones."""
    rank, is_fixed = len(size) - 2, all(isinstance(n, int) for n in (*theta.shape, *size))
    if is_fixed or not theta.is_floating_point() or theta.shape[1:] != (rank, rank + 1):
        return NotImplemented
    eager.check(theta.size(0) == size[0], lambda: "`theta` and `size` differ in their batch.")
    wide = torch.promote_types(theta.dtype, torch.float32)
    *factors, grid = theta.to(wide)[(slice(None), *[None] * rank)].unbind(-1)
    for axis, (factor, count) in enumerate(zip(factors, reversed(size[2:]), strict=True)):
        places = torch.arange(count, dtype=wide, device=theta.device) * 2 - (count - 1)
        places = places / (torch.sym_max(count - 1, 1) if align_corners else count)
        grid = grid + factor * places[(slice(None), *[None] * (axis + 1))]
    return grid.to(theta.dtype)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    functional.affine_grid: _affine_grid,
    torch.affine_grid_generator: _affine_grid,
    functional.grid_sample: _grid_sample,
    torch.grid_sampler: _grid_sampler,
}

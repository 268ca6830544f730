"""Lays out a quantised matrix as docs/formats.md describes. A row is an output of its layer."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

PANEL = 32  # Rows whose codes lie together.
RUN = 32  # Columns that always share a scale.

# The codes that a run's largest element may get. Past -8 it is clipped, and the others gain.
_PEAKS = (-8.0, -7.0, -7.5, -8.5, -9.0, 7.0)
_ELEMENTS_IN_CACHE = 1 << 17


class Packed(NamedTuple):
    parts: list[Tensor]
    form: list[int]  # Its rows, columns and bits, and the columns that share a scale.


def _in_panels(matrix: Tensor) -> Tensor:
    """As [panels, columns, rows of a panel]."""
    padded = functional.pad(matrix, (0, 0, 0, -len(matrix) % PANEL))
    return torch.unflatten(padded, 0, (-1, PANEL)).transpose(1, 2).contiguous()


def _laid_out(codes: Tensor, bits: int) -> Tensor:
    rows, columns = codes.shape
    padded = functional.pad(codes.to(torch.uint8), (0, -columns % RUN, 0, -rows % PANEL))
    lines = padded.unflatten(1, (-1, 8 // bits, 4))
    packed = lines[:, :, 0] | lines[:, :, 1] << 4 if bits == 4 else lines[:, :, 0]
    return torch.unflatten(packed, 0, (-1, PANEL)).transpose(1, 2).contiguous()


def _scales_of(runs: Tensor, bits: int) -> Tensor:
    """Of some candidates, those that leave each run the least weighted squared error."""
    peaks = runs.gather(-1, runs.abs().argmax(-1, keepdim=True))
    if bits == 8:
        return peaks.abs() / 127
    shares = runs / torch.where(peaks == 0, 1, peaks)
    # Large elements count for more. The plain least squares clip them, which harms a model.
    importance = (shares.square() + 0.15).sqrt_()
    best, factors = torch.zeros_like(peaks), torch.zeros_like(peaks)
    for peak in _PEAKS:
        codes = (shares * peak).round_().clamp_(-8, 7)
        weighted = codes * importance
        along, squares = ((weighted * other).sum(-1, keepdim=True) for other in (shares, codes))
        fitted = along / squares.clamp_min_(1)
        factors = torch.where(along * fitted > best, fitted, factors)
        best = best.maximum(along * fitted)
    return peaks * factors


def rounded(matrix: Tensor, bits: int) -> Packed:
    """With a bfloat16 scale for each run. Its elements must be finite."""
    middle, (rows, columns) = 1 << (bits - 1), matrix.shape
    codes, scales = [], []
    for block in matrix.split(max(_ELEMENTS_IN_CACHE // columns, 1)):
        runs = functional.pad(block.float(), (0, -columns % RUN)).unflatten(1, (-1, RUN))
        scales.append(_scales_of(runs, bits).bfloat16())
        steps = runs / torch.where(scales[-1] == 0, 1, scales[-1]).float()
        codes.append(steps.round_().clamp_(-middle, middle - 1).add_(middle).to(torch.uint8))
    parts = [_laid_out(torch.cat(codes).flatten(1), bits), _in_panels(torch.cat(scales).flatten(1))]
    return Packed(parts, [rows, columns, bits, RUN])


def _grouped(matrix: Tensor, group: int) -> Tensor:
    """The last group is filled with its last element."""
    filling = matrix[:, -1:].expand(-1, -matrix.size(1) % group)
    return torch.unflatten(torch.cat([matrix, filling], 1), 1, (-1, group))


def as_given(integers: Tensor, scales: Tensor) -> Packed | None:
    """The product of two matrices, if runs share their scales and a group's span fits a byte."""
    rows, columns = integers.shape
    changes = (scales[:, 1:] != scales[:, :-1]).any(0).nonzero().flatten() + 1
    group = int(changes[0]) if len(changes) else columns + -columns % RUN
    if group % RUN or (changes % group).any():
        return None
    groups = _grouped(integers.float(), group)
    least, most = groups.aminmax(dim=2, keepdim=True)
    bits = 4 if (most - least).max() < 16 else 8
    middle = 1 << (bits - 1)
    if (most - least).max() >= 2 * middle:
        return None
    zeros = [] if -middle <= least.min() and most.max() < middle else [-least.flatten(1)]
    codes = (groups - least if zeros else groups + middle).flatten(1)[:, :columns]
    parts = [_in_panels(part) for part in (scales[:, ::group].float(), *zeros)]
    return Packed([_laid_out(codes, bits), *parts], [rows, columns, bits, group])


def exactly(integers: Tensor) -> Packed | None:
    """For a product in int32, if each row's span fits a byte."""
    (rows, columns), whole = integers.shape, integers.int()
    least, most = whole.aminmax(dim=1, keepdim=True)
    if (most - least).max() > 255:
        return None
    parts = [_in_panels(part).squeeze(1) for part in (-least, whole.sum(1, keepdim=True).int())]
    return Packed([_laid_out(whole - least, 8), *parts], [rows, columns, 8, RUN])

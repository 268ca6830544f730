"""Ops that sample between a tensor's elements."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import symbolic
from fatwood.onnx import _values
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.registry import Call, Sizes, Value, choose, op, positive

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


def _real(number: Any) -> Tensor:
    return torch.full((), number, dtype=torch.float64)


@dataclass(frozen=True)
class _Axis:
    old: Any
    new: Any
    scale: tuple[Tensor, Tensor]  # As a fraction, so that a ratio of sizes is never rounded.
    region: tuple[Any, Any]
    dtype: torch.dtype  # In which a position is divided by the scale.

    def sources(self, mode: str) -> Tensor:
        """Where each element of the result lies in the input.

        A form has one division, so a position that is a whole or a half comes out as just that.
        """
        x = torch.arange(self.new, dtype=torch.float64)
        old, new, (above, below) = _real(self.old), _real(self.new), self.scale
        width = old * above / below
        start, end = (corner * (old - 1) for corner in self.region)

        def scaled(places: Tensor) -> Tensor:
            return (places * below / above).to(self.dtype).double()

        half = scaled(x + 0.5) - 0.5
        forms = {
            "align_corners": lambda: torch.where(new == 1, 0, x * (old - 1) / (new - 1)),
            "asymmetric": lambda: scaled(x),
            "half_pixel": lambda: half,
            "half_pixel_symmetric": lambda: half + old / 2 * (1 - new / width),
            "pytorch_half_pixel": lambda: torch.where(new > 1, half, 0),
            "tf_crop_and_resize": lambda: torch.where(
                width > 1, start + x * (end - start) / (width - 1), (start + end) / 2
            ),
            "tf_half_pixel_for_nn": lambda: half + 0.5,
        }
        places: Tensor = choose("coordinate_transformation_mode", mode, forms)()
        return places


def _weights(distance: Tensor, cubic: float | None) -> Tensor:
    if cubic is None:
        return (1 - distance).clamp_min(0)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * cubic
    return torch.where(distance <= 1, near, torch.where(distance < 2, far, 0))


def _interpolate(
    x: Tensor,
    axis: int,
    along: _Axis,
    places: Tensor,
    cubic: float | None,
    smooths: int,
    excludes: int,
) -> Tensor:
    reach, shrink = 1 if cubic is None else 2, _real(1)
    if smooths:  # A reach that is too long only adds taps that weigh nothing.
        shrink = (along.scale[0] / along.scale[1]).clamp_max(1)
        reach *= along.old // torch.sym_max(along.new, 1) + 2
    taps = places.floor()[:, None] + torch.arange(1 - reach, reach + 1)
    weights = _weights((taps - places[:, None]).abs() * shrink, cubic)
    inside = taps.clamp(0, x.size(axis) - 1)
    if excludes:
        weights = torch.where(inside == taps, weights, 0)
    weights = (weights / weights.sum(1, True)).to(x.dtype)
    picked: Tensor = x.index_select(axis, inside.long().flatten()).unflatten(axis, inside.shape)
    return (picked * weights.reshape(*weights.shape, *[1] * (x.dim() - axis - 1))).sum(axis + 1)


@functools.lru_cache(maxsize=256)
def _as_ratio(scale: float) -> Fraction | None:
    """One that scales each size up to 65,536 as float32 does, where 10 times 0.7 is 7."""
    ratio, sizes = Fraction(scale).limit_denominator(1024), np.arange(2**16 + 1)
    rounded = np.floor(sizes.astype(np.float32) * np.float32(scale))
    return ratio if np.array_equal(sizes * ratio.numerator // ratio.denominator, rounded) else None


def _scaled(size: Any, scale: Any) -> Any:
    if isinstance(scale, float) and isinstance(size, int):
        return int(np.float32(scale) * np.float32(size))
    if isinstance(scale, float) and (ratio := _as_ratio(scale)):
        return size * ratio.numerator // ratio.denominator
    return _values.numbers((_real(size).float() * scale).long())[0]


def _elements(value: Any) -> list[Any]:
    """Numbers if they are known, and otherwise tensors."""
    if value is None:
        return []
    return _values.numbers(value) if _values.is_real(value) else [*_values.tensor(value).unbind()]


def _in_proportion(olds: list[Any], sizes: list[Any], is_larger: bool) -> tuple[list[Any], Any]:
    """The sizes and the scale of a result that keeps the input's aspect ratio."""
    pairs = list(zip(sizes, olds, strict=True))
    pick: Any = torch.sym_max if is_larger else torch.sym_min
    sizes = [functools.reduce(pick, [(2 * n * a + b) // (2 * b) for a, b in pairs]) for n in olds]
    above, below = map(_real, pairs[0])
    for a, b in pairs[1:]:
        is_chosen = (below * a > above * b) == is_larger
        above, below = above.where(~is_chosen, _real(a)), below.where(~is_chosen, _real(b))
    return sizes, (above, below)


@op("Resize")
def _resize(
    x: Tensor,
    roi: Value = None,
    scales: Value = None,
    sizes: Sizes | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: list[int] | None = None,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    chosen = [positive(axis, x.dim()) for axis in axes or range(x.dim())]
    olds = [x.size(axis) for axis in chosen]
    policies = {"stretch": None, "not_larger": False, "not_smaller": True}
    is_larger = choose("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies)
    factors = [] if sizes else _elements(scales)
    if not sizes:
        sizes = [_scaled(n, factor) for n, factor in zip(olds, factors, strict=True)]
        ratios = [(_real(1) * factor, _real(1)) for factor in factors]
    elif is_larger is None:
        ratios = [(_real(new), _real(old)) for new, old in zip(sizes, olds, strict=True)]
    else:
        sizes, ratio = _in_proportion(olds, sizes, is_larger)
        ratios = [ratio] * len(chosen)
    # A scale of 0.6 is stored as a little more. Rounding the quotient likewise makes 3 / 0.6 be 5.
    dtype = torch.float32 if factors and mode == "nearest" else torch.float64
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    corners = (crops and _elements(roi)) or [0] * len(chosen) + [1] * len(chosen)
    cubic = choose("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a})

    y = x if mode == "nearest" or x.is_floating_point() else x.double()
    outside = torch.zeros((), dtype=torch.bool)
    for i, axis in enumerate(chosen):
        along = _Axis(olds[i], sizes[i], ratios[i], (corners[i], corners[i + len(chosen)]), dtype)
        if factors:
            is_same = isinstance(factors[i], float) and factors[i] == 1
        else:
            is_same = is_larger is None and symbolic.is_certain(along.old == along.new)
        if is_same and not crops:
            continue
        symbolic.require(along.new >= 0)
        places = along.sources(coordinate_transformation_mode)
        if mode == "nearest":
            nearest = choose("nearest_mode", nearest_mode, _ROUNDINGS)(places)
            y = y.index_select(axis, nearest.clamp(0, along.old - 1).long())
        else:
            y = _interpolate(y, axis, along, places, cubic, antialias, exclude_outside)
        beyond = (places < 0) | (places > along.old - 1)
        outside = outside | beyond.reshape(along.new, *[1] * (x.dim() - axis - 1))
    y = torch.where(outside, extrapolation_value, y) if crops else y
    if y.dtype != x.dtype:
        y = y.round().clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return y.to(x.dtype)


@op("Resize", until=11)
@op("Upsample")
def _upsample(x: Tensor, scales: Value, *, mode: str, call: Call) -> Tensor:
    factors = call.fixed(scales) if mode == "nearest" and call.opset >= 10 else [1]
    shrinks = min(factors) < 1
    if shrinks and max(factors) > 1:
        raise UnsupportedError("In this opset it cannot both enlarge and shrink. Use opset 11.")
    return _resize(
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )


@op("GridSample")
def _grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str, call: Call
) -> Tensor:
    prefix = "" if call.opset >= 20 else "bi"
    modes = {"nearest": "nearest", f"{prefix}linear": "bilinear", f"{prefix}cubic": "bicubic"}
    how = choose("mode", mode, modes)
    return functional.grid_sample(x, grid.to(x.dtype), how, padding_mode, bool(align_corners))

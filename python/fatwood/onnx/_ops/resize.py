"""Ops that sample between a tensor's elements."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import tracer
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.registry import Call, Fixed, Sizes, choose, op, positive

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


@dataclass(frozen=True)
class _Axis:
    old: Any
    new: Any
    scale: float | None  # None if it is the ratio of the sizes.
    region: tuple[float, float]

    def sources(self, mode: str) -> Tensor:
        """Where each element of the result lies in the input."""
        x = torch.arange(self.new, dtype=torch.float64)
        old, new = (torch.full((), n, dtype=torch.float64) for n in (self.old, self.new))
        scale = self.scale or new / old
        width = old * self.scale if self.scale else new
        half = (x + 0.5) / scale - 0.5
        start, end = (each * (old - 1) for each in self.region)
        forms = {
            "align_corners": lambda: torch.where(new == 1, 0, x * (old - 1) / (new - 1)),
            "asymmetric": lambda: x / scale,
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
    x: Tensor, axis: int, places: Tensor, cubic: float | None, shrink: float, excludes: int
) -> Tensor:
    reach = math.ceil((1 if cubic is None else 2) / shrink)
    taps = places.floor()[:, None] + torch.arange(1 - reach, reach + 1)
    weights = _weights((taps - places[:, None]).abs() * shrink, cubic)
    inside = taps.clamp(0, x.size(axis) - 1)
    if excludes:
        weights = torch.where(inside == taps, weights, 0)
    weights = (weights / weights.sum(1, True)).to(x.dtype)
    picked: Tensor = x.index_select(axis, inside.long().flatten()).unflatten(axis, inside.shape)
    return (picked * weights.reshape(*weights.shape, *[1] * (x.dim() - axis - 1))).sum(axis + 1)


def _scaled(size: Any, scale: float) -> Any:
    if scale.is_integer():
        return size * int(scale)
    if isinstance(size, int):
        with tracer.untraced():
            return int(torch.tensor(scale) * size)  # In float32, where 10 times 0.7 is 7.
    return math.floor(size * (scale * (1 + 2**-24)))


@op("Resize")
def _resize(
    x: Tensor,
    roi: Fixed | None = None,
    scales: Fixed | None = None,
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
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    factors: list[Any] = scales or [None] * len(chosen)
    if not sizes:
        sizes = [_scaled(n, scale) for n, scale in zip(olds, scales or (), strict=True)]
    elif pick := choose("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
        factors = [pick(int(a) / int(b) for a, b in zip(sizes, olds, strict=True))] * len(chosen)
        sizes = [int(factors[0] * int(n) + 0.5) for n in olds]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    corners = roi if roi and crops else [0] * len(chosen) + [1] * len(chosen)
    cubic = choose("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a})

    y = x if mode == "nearest" or x.is_floating_point() else x.double()
    outside = torch.zeros((), dtype=torch.bool)
    for i, axis in enumerate(chosen):
        along = _Axis(olds[i], sizes[i], factors[i], (corners[i], corners[i + len(chosen)]))
        if tracer.is_certain(along.old == along.new) and along.scale in (1, None) and not crops:
            continue
        tracer.require(along.new >= 0)
        places = along.sources(coordinate_transformation_mode)
        if mode == "nearest":
            nearest = choose("nearest_mode", nearest_mode, _ROUNDINGS)(places)
            y = y.index_select(axis, nearest.clamp(0, along.old - 1).long())
        else:
            shrink = min(along.scale or int(along.new) / int(along.old), 1) if antialias else 1
            y = _interpolate(y, axis, places, cubic, shrink, exclude_outside)
        beyond = (places < 0) | (places > along.old - 1)
        outside = outside | beyond.reshape(along.new, *[1] * (x.dim() - axis - 1))
    y = torch.where(outside, extrapolation_value, y) if crops else y
    if y.dtype != x.dtype:
        y = y.round().clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return y.to(x.dtype)


@op("Resize", until=11)
@op("Upsample")
def _upsample(x: Tensor, scales: Fixed, *, mode: str) -> Tensor:
    if mode == "nearest" and min(scales) < 1 < max(scales):
        raise UnsupportedError("In this opset it cannot both enlarge and shrink. Use opset 11.")
    return _resize(
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if min(scales) < 1 else "floor",
    )


@op("GridSample")
def _grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str, call: Call
) -> Tensor:
    prefix = "" if call.opset >= 20 else "bi"
    modes = {"nearest": "nearest", f"{prefix}linear": "bilinear", f"{prefix}cubic": "bicubic"}
    how = choose("mode", mode, modes)
    return functional.grid_sample(x, grid.to(x.dtype), how, padding_mode, bool(align_corners))

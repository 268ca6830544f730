"""Ops that slide a window: convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import symbolic
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.registry import Call, Fixed, Sizes, choose, op

Ints = Sequence[int] | None


class _Window:
    def __init__(
        self,
        x: Tensor,
        kernel: Sequence[int],
        auto_pad: str,
        pads: Ints,
        strides: Ints,
        dilations: Ints,
    ) -> None:
        self.rank = len(kernel)
        if not 1 <= self.rank <= 3:
            raise UnsupportedError(
                f"It has {self.rank} spatial dimensions, and 1 to 3 are supported."
            )
        self.kernel = list(kernel)
        self.sizes = list(x.shape[2:])
        self.strides = list(strides or [1] * self.rank)
        self.dilations = list(dilations or [1] * self.rank)
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        given = list(pads or [0] * 2 * self.rank)
        self.before: list[Any] = given[: self.rank]
        self.after: list[Any] = given[self.rank :]
        self.auto_pad = auto_pad
        modes = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
        self.is_same = choose("auto_pad", auto_pad, modes)

    def divide(self, totals: Sequence[Any]) -> None:
        self.before = [(n + (self.auto_pad != "SAME_UPPER")) // 2 for n in totals]
        self.after = [n - first for n, first in zip(totals, self.before, strict=True)]

    def pad_to_same(self) -> "_Window":
        if self.is_same:
            rows = zip(self.sizes, self.strides, self.spans, strict=True)
            totals = [((n - 1) // s * s + span - n, span >= s) for n, s, span in rows]
            self.divide([n if is_sure else torch.sym_max(n, 0) for n, is_sure in totals])
        return self

    def require_room(self) -> None:
        """As a guard, which tells the search for sizes why one is too small."""
        for n, a, b, span in zip(self.sizes, self.before, self.after, self.spans, strict=True):
            if not (self.is_same or symbolic.is_certain(a + b + 1 >= span)):
                symbolic.require(n + a + b >= span)

    def overhang(self, ceil_mode: int) -> list[int]:
        """More padding, in which a last window may end. None may begin in the padding after.

        As in onnxruntime, an input that is less than a stride too short still gets one window.
        """
        extras = []
        for n, a, b, s, span in zip(
            self.sizes, self.before, self.after, self.strides, self.spans, strict=True
        ):
            may_be_short = not self.is_same and a + b + 1 < span
            rounds_up = ceil_mode and self.auto_pad == "NOTSET"
            is_padded = rounds_up or (may_be_short and n + a + b < span)
            extras.append(max(min(s, span - b) - 1, 0) if is_padded else 0)
            if is_padded and may_be_short:
                symbolic.require(n + a + b + extras[-1] >= span)
        return extras

    def is_even(self) -> bool:
        return (
            all(isinstance(n, int) for n in self.before + self.after) and self.before == self.after
        )

    def suits_torchs_pools(self) -> bool:
        return self.is_even() and all(
            2 * n <= k for n, k in zip(self.before, self.kernel, strict=True)
        )

    def padded(self, x: Tensor, value: float = 0, extras: Sequence[Any] = (0, 0, 0)) -> Tensor:
        edges = [(a, b + c) for a, b, c in zip(self.before, self.after, extras, strict=False)]
        return functional.pad(x, [n for pair in reversed(edges) for n in pair], value=value)

    def function(self, name: str) -> Any:
        return getattr(functional, f"{name}{self.rank}d")

    def sums(self, padded: Tensor) -> Tensor:
        if self.spans == self.kernel and padded.element_size() >= 4:
            means: Tensor = self.function("avg_pool")(padded, self.kernel, self.strides)
            return means * math.prod(self.kernel)
        for axis, (span, s, d) in enumerate(
            zip(self.spans, self.strides, self.dilations, strict=True), 2
        ):
            padded = padded.unfold(axis, span, s)[..., ::d].sum(-1)
        return padded


@op("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = _Window(x, weight.shape[2:], auto_pad, pads, strides, dilations).pad_to_same()
    symbolic.require(x.size(1) == weight.size(1) * group)
    window.require_room()
    x, padding = (x, window.before) if window.is_even() else (window.padded(x), 0)
    y: Tensor = window.function("conv")(
        x, weight, bias, window.strides, padding, window.dilations, group
    )
    return y


@op("ConvTranspose")
def _convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = _Window(x, weight.shape[2:], auto_pad, pads, strides, dilations)
    extras = list(output_padding or [0] * window.rank)
    y: Tensor = window.function("conv_transpose")(
        x, weight, None, window.strides, 0, 0, group, window.dilations
    )
    if output_shape or window.is_same:
        same = [n * s for n, s in zip(window.sizes, window.strides, strict=True)]
        wanted = (output_shape or same)[-window.rank :]
        totals = [a + b - c for a, b, c in zip(y.shape[2:], extras, wanted, strict=True)]
        window.divide([torch.sym_max(n, 0) for n in totals])
        window.after = [n - first for n, first in zip(totals, window.before, strict=True)]
    window.before, window.after = [-n for n in window.before], [-n for n in window.after]
    y = window.padded(y, 0, extras)
    return y if bias is None else y + bias.reshape(-1, *[1] * window.rank)


def _flat_indices(found: Tensor, padded: Tensor, window: _Window, column_major: int) -> Tensor:
    """Torch counts within one padded channel, and ONNX through the whole tensor."""
    flat = torch.zeros_like(found)
    for axis in reversed(range(window.rank)):
        others = window.sizes[:axis] if column_major else window.sizes[axis + 1 :]
        flat = flat + (found % padded.size(axis + 2) - window.before[axis]) * math.prod(others)
        found = found // padded.size(axis + 2)
    channels = torch.arange(flat.size(0) * flat.size(1)) * math.prod(window.sizes)
    return flat + channels.reshape(*flat.shape[:2], *[1] * window.rank)


def _max_pool1d(x: Tensor, *settings: Any, return_indices: bool = False) -> Any:
    """Torch's own fixes the length, unless it is asked for the indices."""
    results = functional.max_pool1d_with_indices(x, *settings)
    return results if return_indices else results[0]


@op("MaxPool")
def _max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    call: Call,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Any:
    window = _Window(x, kernel_shape, auto_pad, pads, strides, dilations).pad_to_same()
    extras = window.overhang(ceil_mode)
    real = x if x.is_floating_point() else x.float()
    pool = _max_pool1d if window.rank == 1 else window.function("max_pool")
    settings = kernel_shape, window.strides
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    # Torch would guard on whether it drops a last window.
    keeps_all = extras == [(s - 1) * rounds_up for s in window.strides]
    if window.suits_torchs_pools() and keeps_all and not call.wants(1):
        return pool(real, *settings, window.before, window.dilations, rounds_up).to(x.dtype)
    padded = window.padded(real, -math.inf, extras)
    y, found = pool(padded, *settings, 0, window.dilations, return_indices=True)
    return y.to(x.dtype), _flat_indices(found, padded, window, storage_order)


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    count_include_pad: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    window = _Window(x, kernel_shape, auto_pad, pads, strides, dilations).pad_to_same()
    extras = window.overhang(ceil_mode)
    # In three dimensions, torch wants room for the kernel before it pads.
    is_plain = window.suits_torchs_pools() and (window.rank < 3 or not any(window.before))
    if is_plain and window.spans == window.kernel and not any(extras):
        return window.function("avg_pool")(
            x, kernel_shape, window.strides, window.before, False, bool(count_include_pad)
        )
    rows = zip(window.sizes, window.before, window.after, window.spans, window.strides, strict=True)
    lacks = (-(n + a + b - span) % s for n, a, b, span, s in rows)
    adds_window = (0 < lack <= extra for lack, extra in zip(lacks, extras, strict=True))
    if count_include_pad and window.spans != window.kernel and any(extras) and any(adds_window):
        raise UnsupportedError(
            "Runtimes disagree on dilations with count_include_pad, where ceil_mode adds a window. "
            "Pad the input instead."
        )
    counted = window.padded(x.new_ones(1, 1, *window.sizes), count_include_pad)
    counted = functional.pad(counted, [n for extra in reversed(extras) for n in (0, extra)])
    return window.sums(window.padded(x, 0, extras)) / window.sums(counted)


@op("LpPool")
def _lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    p: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window = _Window(x, kernel_shape, auto_pad, pads, strides, dilations).pad_to_same()
    return window.sums(window.padded(x.abs().pow(p), 0, window.overhang(ceil_mode))).pow(1 / p)


op("GlobalAveragePool")(lambda x: x.mean(list(range(2, x.dim())), True))
op("GlobalMaxPool")(lambda x: x.amax(list(range(2, x.dim())), True) if x.dim() > 2 else x)


@op("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: int) -> Any:
    return torch.linalg.vector_norm(x, p, list(range(2, x.dim())), True)


@op("MaxUnpool")
def _max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Fixed | None = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    w = _Window(x, kernel_shape, "NOTSET", pads, strides, None)
    rows = zip(w.sizes, w.strides, w.kernel, w.before, w.after, strict=True)
    shape = [*x.shape[:2], *((n - 1) * s + k - a - b for n, s, k, a, b in rows)]
    if output_shape and not symbolic.is_certain(math.prod(output_shape) == math.prod(shape)):
        raise UnsupportedError(
            "An output_shape that differs from the inferred one is not supported."
        )
    return x.new_zeros(math.prod(shape)).scatter(0, indices.flatten(), x.flatten()).reshape(shape)


@op("Col2Im")
def _col_to_image(
    x: Tensor,
    image_shape: Sizes,
    block_shape: Fixed,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Adds each column's elements at the positions that the window would have read."""
    window = _Window(x, block_shape, "NOTSET", pads, strides, dilations)
    shape = [n + a + b for n, a, b in zip(image_shape, window.before, window.after, strict=True)]
    places = torch.arange(math.prod(shape)).reshape(shape)
    for axis in range(window.rank):
        places = places.unfold(axis, window.spans[axis], window.strides[axis])
        places = places[..., :: window.dilations[axis]]
    places = places.reshape(-1, math.prod(block_shape)).t().reshape(-1)
    columns = x.reshape(x.size(0), x.size(1) // math.prod(block_shape), places.numel())
    image = columns.new_zeros(*columns.shape[:2], math.prod(shape)).index_add(2, places, columns)
    window.before, window.after = [-n for n in window.before], [-n for n in window.after]
    return window.padded(image.unflatten(2, shape))

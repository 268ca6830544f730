"""Ops that make tensors from sizes, or give their elements another shape."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import modes, suppositions, symbolic
from fatwood.onnx import _tensors, _values
from fatwood.onnx._ops.registry import Call, Fixed, Folding, Sizes, Value, choose, op, positive
from fatwood.onnx._values import at_least_zero


@op("Identity")
def _identity(x: Value) -> Any:
    return x


@op("Constant")
def _constant(
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Any:
    for tensor in (value, sparse_value):
        if tensor is not None:
            return tensor
    forms = {torch.float32: (value_float, value_floats), torch.int64: (value_int, value_ints)}
    with modes.untraced():
        (made,) = (torch.tensor(x, dtype=t) for t, xs in forms.items() for x in xs if x is not None)
    return made


@op("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Any:
    sizes = x.shape[start:end]
    return _values.known(sizes, [len(sizes)], torch.int64)


@op("Size")
def _size(x: Value) -> Any:
    return _values.known([math.prod(x.shape)], (), torch.int64)


@op("ConstantOfShape", Folding.COMPUTES, growth=math.prod)
def _constant_of_shape(shape: Sizes, *, value: Tensor | None = None) -> Tensor:
    number, dtype = (0, torch.float32) if value is None else (_values.scalar(value), value.dtype)
    return torch.full(shape, number, dtype=dtype)


@op("Range")
def _range(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Any:
    dtype = start.dtype
    if dtype.is_floating_point:
        first, last, step = (_values.tensor(each).double() for each in (start, limit, delta))
        if all(map(_values.is_known, (start, limit, delta))):
            (a,), (b,), (c,) = map(_values.numbers, (start, limit, delta))
            count = at_least_zero(math.ceil((b - a) / c))
        else:
            (count,) = _values.numbers(((last - first) / step).ceil().clamp(0).long())
        return (torch.arange(count) * step + first).reshape(count).to(dtype)
    (a,), (b,), (c,) = map(_values.numbers, (start, limit, delta))
    count = at_least_zero(b - a if isinstance(c, int) and c == 1 else -((a - b) // c))
    if isinstance(count, int) and count <= _values.SMALL:
        return _values.known([a + i * c for i in range(count)], [count], dtype)
    return (torch.arange(count) * c + a).to(dtype)


@op("EyeLike")
def _eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    rows, columns = map(torch.arange, x.shape)
    return (rows[:, None] + k == columns).to(_tensors.dtype_of(dtype) if dtype else x.dtype)


def _worked_out(x: Tensor, shape: list[Any], allowzero: int) -> list[Any]:
    """For sizes that are read as the program runs, any of which may be 0 or -1."""
    wanted = torch.stack([torch.full((), size) for size in shape])
    if not allowzero:
        own = [*x.shape, *[0] * len(shape)][: len(shape)]
        wanted = torch.where(wanted == 0, torch.stack([torch.full((), n) for n in own]), wanted)
    rest = torch.full((), x.numel()) // wanted.abs().prod().clamp_min(1)
    return _values.numbers(torch.where(wanted < 0, rest, wanted))


@op("Reshape", Folding.MOVES)
def _reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    if not all(suppositions.has_example(size) or symbolic.is_certain(size >= 0) for size in shape):
        shape = _worked_out(x, shape, allowzero)
        return symbolic.view_as_checked(x, shape)
    copies = [not allowzero and isinstance(size, int) and size == 0 for size in shape]
    shape = [x.size(i) if copies[i] else size for i, size in enumerate(shape)]
    if not any(isinstance(size, int) and size < 0 for size in shape):
        symbolic.require(math.prod(shape) == x.numel())  # Torch's own test leaves no guard to mend.
    return x.reshape(shape)


@op("Flatten", Folding.MOVES)
def _flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze", Folding.MOVES)
def _squeeze(x: Tensor, axes: Fixed | None = None, *, call: Call) -> Tensor:
    if not axes:
        ones = _values.known([size == 1 for size in x.shape], [x.dim()], torch.bool)
        axes = [axis for axis, is_one in enumerate(call.fixed(ones)) if is_one]
    gone = {positive(axis, x.dim()) for axis in axes}
    for axis in gone:
        symbolic.require(x.size(axis) == 1)
    return x.reshape([size for i, size in enumerate(x.shape) if i not in gone])


@op("Unsqueeze", Folding.MOVES)
def _unsqueeze(x: Tensor, axes: Fixed) -> Tensor:
    for axis in sorted(positive(each, x.dim() + len(axes)) for each in axes):
        x = x.unsqueeze(axis)
    return x


@op("Transpose", Folding.MOVES)
def _transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(reversed(range(x.dim()))))


@op("Concat", Folding.MOVES)
def _concat(*xs: Tensor, axis: int) -> Tensor:
    return torch.cat(xs, axis)


@op("Split", Folding.MOVES)
def _split(
    x: Tensor, split: Sizes | None = None, *, axis: int, call: Call, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    if not split:
        count = len(call.outputs)
        size = (x.size(axis) + count - 1) // count
        split = [size] * (count - 1) + [x.size(axis) - size * (count - 1)]
    return tuple(x.split_with_sizes(split, axis))


@op("Expand", Folding.MOVES, growth=lambda x, shape: math.prod(shape))
def _expand(x: Tensor, shape: Sizes) -> Tensor:
    rank = max(x.dim(), len(shape))
    own, wanted = ([1] * (rank - len(each)) + list(each) for each in (x.shape, shape))
    sizes = []
    for have, size in zip(own, wanted, strict=True):
        is_one = isinstance(have, int) and have == 1
        if not is_one:
            symbolic.require((size == 1) | (size == have))
        symbolic.require(size >= 0)
        sizes.append(size if is_one else have)
    return x.expand(sizes)


@op("Tile", Folding.MOVES, growth=lambda x, repeats: math.prod(repeats))
def _tile(x: Tensor, repeats: Sizes) -> Tensor:
    for each in repeats:
        symbolic.require(each >= 0)
    return x.repeat(repeats)


def _clamped(index: Any, size: Any, low: int, high: Any) -> Any:
    """An end of a slice, counted from the front. Exporters write "to the end" as a huge number."""
    if isinstance(index, int) and abs(index) >= 2**31 - 1:
        return high if index > 0 else low
    if index < 0:
        return torch.sym_max(index + size, low)
    return index if symbolic.is_certain(index <= high) else torch.sym_min(index, high)


def _cut(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Any:
    """Torch's own clamping would leave a guard on the size."""
    size, bounds = x.size(axis), (start, end)
    if not isinstance(size, int) and all(map(suppositions.has_example, bounds)):
        is_fixed = isinstance(start, int) and isinstance(end, int)
        # At a margin of 1, only an empty tensor fails the guard, and sizes stay simple.
        if not (
            is_fixed and (abs(start) <= 1 if end >= 2**31 - 1 else start == 0 and abs(end) <= 1)
        ):
            start, end = (_clamped(n, size, 0, size) for n in bounds)
            is_ordered = end is size or symbolic.is_certain(start <= end)
            end = end if is_ordered else torch.sym_max(start, end)
    return torch.ops.aten.slice(x, axis, start, end, min(step, 2**62))


@op("Slice", Folding.MOVES)
def _slice(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Fixed | None = None, steps: Fixed | None = None
) -> Tensor:
    count = len(starts)
    rows = zip(starts, ends, axes or range(count), steps or [1] * count, strict=True)
    for start, end, axis, step in rows:
        size = x.size(axis)
        if step > 0:
            x = _cut(x, axis, start, end, step)
        else:
            first = size - 1 - _clamped(start, size, 0, size - 1)
            last = size - 1 - _clamped(end, size, -1, size - 1)
            x = _cut(x.flip(axis), axis, first, last, -step)
    return x


def _reflected(places: Tensor, size: Tensor) -> Tensor:
    period = (2 * size - 2).clamp_min(1)
    return torch.minimum(places % period, -places % period)


def _filled(x: Tensor, pads: list[Any], number: Any = 0) -> Tensor:
    """It adds before it removes, since one end may lose more than the tensor has."""
    if all(symbolic.is_certain(each >= 0) for each in pads):
        return functional.pad(x, pads, value=number)
    added = [at_least_zero(each) for each in pads]
    larger = functional.pad(x, added, value=number)
    for axis in range(x.dim()):
        before, after = pads[2 * (x.dim() - axis - 1) :][:2]
        size, first = x.size(axis) + before + after, at_least_zero(-before)
        if not (symbolic.is_certain(before >= 0) and symbolic.is_certain(after >= 0)):
            symbolic.require(size >= 0)
            larger = larger.index_select(axis, torch.arange(size) + first)
    return larger


@op(
    "Pad",
    Folding.COMPUTES,
    growth=lambda x, pads=(2**31,), *rest: math.prod(abs(p) + 1 for p in pads),
)
def _pad(
    x: Tensor,
    pads: Sizes,
    constant: Tensor | None = None,
    axes: Fixed | None = None,
    *,
    mode: str,
    value: float = 0,
) -> Tensor:
    chosen = [positive(axis, x.dim()) for axis in (range(x.dim()) if axes is None else axes)]
    edges = dict(zip(chosen, zip(pads, pads[len(chosen) :], strict=False), strict=True))
    if mode == "constant":
        flat = [each for axis in reversed(range(x.dim())) for each in edges.get(axis, (0, 0))]
        number = value if constant is None or not constant.numel() else _values.scalar(constant)
        if constant is None or number is not None:
            return _filled(x, flat, number)
        inside = _filled(torch.ones_like(x, dtype=torch.bool), flat)
        return torch.where(inside, _filled(x, flat), constant.reshape(()))
    source: Any = choose(
        "mode",
        mode,
        {
            "edge": lambda places, size: places.clamp_min(0).minimum(size - 1),
            "reflect": _reflected,
            "wrap": lambda places, size: places % size,
        },
    )
    for axis, (before, after) in edges.items():
        if not (symbolic.is_certain(before == 0) and symbolic.is_certain(after == 0)):
            size, first = x.size(axis) + before + after, at_least_zero(-before)
            kept = torch.full((), x.size(axis) - first - at_least_zero(-after))
            symbolic.require(size >= 0)
            x = x.index_select(axis, source(torch.arange(size) - before - first, kept) + first)
    return x


@op("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if choose("mode", mode, {"DCR": True, "CRD": False}):
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


@op("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    for size in x.shape[2:]:
        symbolic.require(size % blocksize == 0)
    order = choose("mode", mode, {"DCR": (0, 4, 5, 1, 2, 3), "CRD": (0, 1, 4, 5, 2, 3)})
    blocks = x.unfold(2, blocksize, blocksize).unfold(3, blocksize, blocksize)
    return blocks.permute(order).flatten(1, 3)


@op("Trilu")
def _trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    above = torch.arange(x.size(-1)) - torch.arange(x.size(-2))[:, None]
    diagonal = 0 if k is None else k.reshape(())
    return torch.where(above >= diagonal if upper else above <= diagonal, x, x.new_zeros(()))

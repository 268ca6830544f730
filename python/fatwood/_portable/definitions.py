"""Ops for which torch has no decomposition, or one that fixes sizes or ends outside the core's set.

Each function takes its op's arguments. The caller gives its results the op's types and layouts.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._graph.operators import overload_named
from fatwood._internals import decompositions, eager
from fatwood._portable import recurrent


def _histogram(x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    x = x.flatten()
    low, high = x.new_full((), min), x.new_full((), max)
    if min == max:  # The fillers are for an empty tensor, which has no extremes.
        low = functional.pad(x, (0, 1), value=math.inf).amin()
        high = functional.pad(x, (0, 1), value=-math.inf).amax()
    margin = (low == high).to(x.dtype)
    low, high = low - margin, high + margin
    is_inside = (x >= low) & (x <= high)
    places = ((torch.where(is_inside, x, low) - low) * bins / (high - low)).long()
    return x.new_zeros(bins).scatter_add(0, places.clamp(max=bins - 1), is_inside.to(x.dtype))


def _search(
    bounds: Tensor,
    x: Tensor,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """Sorts both together, and counts the bounds before each value. That takes any sizes."""
    bounds = bounds if sorter is None else bounds.gather(-1, sorter)
    values = x.flatten() if bounds.dim() == 1 else x
    is_right = right or side == "right"
    order = torch.cat([bounds, values] if is_right else [values, bounds], -1).argsort(stable=True)
    is_bound = order < bounds.size(-1) if is_right else order >= values.size(-1)
    counts = torch.empty_like(order).scatter_(-1, order, is_bound.cumsum(-1))
    return counts.narrow(-1, bounds.size(-1) if is_right else 0, values.size(-1)).reshape(x.shape)


def _repeated_indices(repeats: Tensor, *, output_size: Any = None) -> Tensor:
    decompositions.assert_true((repeats >= 0).all(), "A number of repeats is negative.")
    total: Any = repeats.sum().item()
    eager.check(total >= 0 if output_size is None else total == output_size)
    places = torch.arange(total if output_size is None else output_size, device="cpu")
    return torch.searchsorted(repeats.cumsum(0), places, right=True).to(repeats.dtype)


def _choices(weights: Tensor, count: Any, replacement: bool = False, **options: Any) -> Tensor:
    weights = weights.double()
    totals = weights.sum(-1, keepdim=True)
    decompositions.assert_true(
        (weights >= 0).all() & ((totals > 0) & (totals < math.inf)).all(),
        "The weights of multinomial must be finite, at least 0, and not all 0.",
    )
    if not replacement:  # The largest after adding Gumbel noise.
        noise = torch.empty_like(weights).uniform_(**options).log().neg().log()
        return (weights.log() - noise).topk(count).indices
    ends = weights.cumsum(-1)
    draws = weights.new_empty((*weights.shape[:-1], count)).uniform_(**options)
    return torch.searchsorted(ends / ends[..., -1:], draws, right=True)


def _put(x: Tensor, places: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((places.flatten(),), values.flatten(), accumulate).reshape(x.shape)


def _distances(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None = None) -> Any:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


def _groups(x: Tensor, dim: int, ends: Tensor) -> Sequence[Tensor]:
    """The last is what follows the last end."""
    bounds = [ends.new_zeros(()), *ends.unbind()]
    sizes: list[Any] = [(end - start).item() for start, end in itertools.pairwise(bounds)]
    sizes.append(x.size(dim) - sum(sizes))
    for size in sizes:
        eager.check(size >= 0, lambda: "The groups' offsets must rise, and lie inside the operand.")
    return torch.split_with_sizes(x, sizes, dim)


def _grouped_product(a: Tensor, b: Tensor, offs: Any = None, bias: Any = None, *_: Any) -> Any:
    """A mixture of experts multiplies each expert's rows by that expert's matrix."""
    if bias is not None:
        return NotImplemented
    if offs is None:
        return torch.bmm(a, b)
    if a.dim() == 3:
        return _grouped_product(b.mT, a.mT, offs).mT
    *parts, rest = _groups(a, 0 if b.dim() == 3 else 1, offs)
    if b.dim() == 2:
        return torch.stack(list(map(torch.mm, parts, _groups(b, 0, offs))))
    return torch.cat([*map(torch.mm, parts, b.unbind()), a.new_zeros(rest.size(0), b.size(2))])


DEFINITIONS: dict[str, Callable[..., Any]] = {
    "aten::_assert_tensor_metadata": lambda *_, **__: None,  # Tracing has checked it.
    "aten::_cdist_forward": _distances,
    "aten::_grouped_mm": _grouped_product,
    "aten::_is_all_true": torch.all,
    "aten::_is_any_true": torch.any,
    "aten::bucketize.Tensor": lambda x, bounds, **options: _search(bounds, x, **options),
    "aten::empty_permuted": lambda size, order, **options: torch.empty(size, **options),
    "aten::histc": _histogram,
    "aten::multinomial": _choices,
    "aten::put": _put,
    "aten::repeat_interleave.Tensor": _repeated_indices,
    "aten::searchsorted.Tensor": _search,
    "aten::select_copy.int": torch.select,
    "aten::slice_copy.Tensor": torch.ops.aten.slice.Tensor,
    "aten::split_copy.Tensor": torch.split,
    "fatwood::onnx_recurrent": recurrent.onnx_layer,
    "fatwood::recurrent": recurrent.torchs_layer,
    # What transformers calls in place of aten::_grouped_mm while it is traced.
    "transformers::grouped_mm_fallback": _grouped_product,
}


def definition_of(op: str) -> Callable[..., Any] | None:
    return DEFINITIONS.get(op) or decompositions.TABLE.get(overload_named(op))

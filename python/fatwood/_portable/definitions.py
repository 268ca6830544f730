"""Ops for which torch has no decomposition, or one that ends outside the core's set.

Each function takes its op's arguments. The caller gives its results the op's types and layouts.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood._graph.operators import overload_named
from fatwood._internals import decompositions, eager
from fatwood._portable import recurrent

aten: Any = torch.ops.aten


def _empty(size: Sequence[Any], dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return torch.empty(size, dtype=dtype, device="cpu")


def _empty_like(x: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return _empty(x.shape, dtype or x.dtype)


def _integers(low: Any, high: Any, size: Sequence[Any], **options: Any) -> Tensor:
    return _empty(size, options.get("dtype") or torch.int64).random_(low, high)


def _put(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, *_: Any) -> Any:
    return aten.index_put_(x, indices, values, accumulate)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    # Counted from 1, so that the elements before the first chosen one read a filler.
    places = mask.flatten().cumsum(0)
    found = torch.cat([source.new_zeros(1), source.flatten()]).index_select(0, places)
    return torch.where(mask, found.reshape(x.shape), x)


def _histogram(x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    x = x.flatten()
    low, high = (x.new_full((), min), x.new_full((), max)) if min != max else (x.amin(), x.amax())
    margin = (low == high).to(x.dtype)
    low, high = low - margin, high + margin
    is_inside = (x >= low) & (x <= high)
    places = ((torch.where(is_inside, x, low) - low) * bins / (high - low)).long()
    return x.new_zeros(bins).scatter_add(0, places.clamp(max=bins - 1), is_inside.to(x.dtype))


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


_ATEN: dict[str, Callable[..., Any]] = {
    # Views and copies.
    "select_copy.int": torch.select,
    "slice_copy.Tensor": aten.slice.Tensor,
    "split_copy.Tensor": torch.split,
    # Factories.
    "empty_permuted": lambda size, order, **options: _empty(size, **options),
    # Random numbers.
    "bernoulli.p": lambda x, p, **_: _empty_like(x).bernoulli_(p),
    "bernoulli_.Tensor": lambda x, p, **_: x.copy_(_empty(x.shape, p.dtype).uniform_() < p),
    "rand": lambda size, **options: _empty(size, **options).uniform_(),
    "rand_like": lambda x, **options: _empty_like(x, **options).uniform_(),
    "randint": lambda high, size, **options: _integers(0, high, size, **options),
    "randint.low": _integers,
    "randint_like": lambda x, high, **options: _empty_like(x, **options).random_(0, high),
    "randint_like.low_dtype": lambda x, *ends, **options: _empty_like(x, **options).random_(*ends),
    "randn": lambda size, **options: _empty(size, **options).normal_(),
    "randn_like": lambda x, **options: _empty_like(x, **options).normal_(),
    "random_.to": lambda x, high, **_: x.random_(0, high),
    # Reductions.
    "_assert_tensor_metadata": lambda *_, **__: None,
    "_is_all_true": torch.all,
    "_is_any_true": torch.any,
    "histc": _histogram,
    "max": torch.amax,
    "min": torch.amin,
    # Indexing.
    "_index_put_impl_": _put,
    "_unsafe_index.Tensor": aten.index.Tensor,
    "masked_scatter": _masked_scatter,
    # Layers.
    "_cdist_forward": _distances,
    "_grouped_mm": _grouped_product,
}
DEFINITIONS = {
    **{f"aten::{name}": function for name, function in _ATEN.items()},
    "fatwood::onnx_recurrent": recurrent.onnx_layer,
    "fatwood::recurrent": recurrent.torchs_layer,
    # What transformers calls in place of aten::_grouped_mm while it is traced.
    "transformers::grouped_mm_fallback": _grouped_product,
}


def definition_of(op: str) -> Callable[..., Any] | None:
    return DEFINITIONS.get(op) or decompositions.TABLE.get(overload_named(op))

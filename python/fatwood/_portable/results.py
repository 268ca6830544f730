"""Makes a decomposition's results what the op's own would be, since later ops rely on that."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood._internals import eager


def _laid_out(result: Tensor, order: Sequence[int], is_shared: bool) -> Tensor:
    """Dense, with its dimensions in `order` from the largest stride to the smallest."""
    is_plain = list(order) == sorted(order)
    permuted = result if is_plain else result.permute(list(order))
    if permuted.is_contiguous() and not is_shared:
        return result
    copy = permuted.clone(memory_format=torch.contiguous_format)
    return copy if is_plain else copy.permute([order.index(dim) for dim in range(len(order))])


def as_new(results: Any, expected: Any, operands: Sequence[Tensor]) -> Any:
    """With the types and layouts of `expected`, and each in memory of its own."""
    taken = set(map(eager.memory_of, operands))

    def conform(result: Any, like: Any) -> Any:
        if isinstance(like, list | tuple):
            return type(like)(conform(*pair) for pair in zip(result, like, strict=True))
        if not (isinstance(like, Tensor) and isinstance(result, Tensor)):
            return None if like is None else result
        result = result.to(like.dtype)
        is_alike = like.dim() == result.dim() and not like.is_contiguous()
        order = like.dim_order() if is_alike else range(result.dim())
        result = _laid_out(result, order, eager.memory_of(result) in taken)
        taken.add(eager.memory_of(result))
        return result

    return conform(results, expected)


def as_view(result: Any, source: Tensor) -> Any:
    """Autograd takes a view to be another object than its source."""
    if isinstance(result, list | tuple):
        return [as_view(part, source) for part in result]
    if eager.memory_of(result) != eager.memory_of(source):
        raise TypeError("The decomposition copies what the op would share.")
    return torch.ops.aten.alias(result) if result is source else result

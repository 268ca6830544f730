"""The `prims` ops, in which many of torch's decompositions end, as ATen ops again.

A prim neither broadcasts nor promotes types. ATen's op of the same name then does the same.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten: Any = torch.ops.aten

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    ceil cos cosh eq erf erfc exp exp2 expm1 floor fmax fmin fmod ge gt hypot le log log10 log1p
    log2 lt maximum minimum mul ne neg pow reciprocal remainder round rsqrt sign signbit sin sinh
    sqrt sub tan tanh trunc
""".split()  # noqa: SIM905
_TAKE_NUMBERS = {"add", "mul", "sub"}


def _as_tensors(operands: Sequence[Any]) -> list[Tensor]:
    """The core may have only the overload for tensors."""
    like = next(operand for operand in operands if isinstance(operand, Tensor))
    return [x if isinstance(x, Tensor) else like.new_full((), x) for x in operands]


def _elementwise(name: str, *operands: Any) -> Any:
    if not (name in _TAKE_NUMBERS and isinstance(operands[0], Tensor)):
        operands = tuple(_as_tensors(operands))
    return getattr(torch, name)(*operands)


def _divide(dividend: Any, divisor: Any) -> Tensor:
    dividend, divisor = _as_tensors([dividend, divisor])
    is_exact = dividend.is_floating_point() or dividend.is_complex()
    return (
        torch.div(dividend, divisor) if is_exact else dividend.div(divisor, rounding_mode="trunc")
    )


def _reduce(name: str, x: Tensor, dims: Sequence[int], output_dtype: Any = None) -> Any:
    """To ATen, no dimensions are all of them. Its sums and products also widen integers."""
    result = x
    if name == "prod":
        for dim in sorted(dims, reverse=True):
            result = result.prod(dim)
    elif dims:
        result = getattr(torch, name)(x, dims)
    return result.to(output_dtype or x.dtype)


def _variance(x: Tensor, dims: list[int], correction: Any = 1, output_dtype: Any = None) -> Tensor:
    count: Any = 1
    for dim in dims:
        count = count * x.size(dim)
    deviations: Tensor = x - x.sum(dims, keepdim=True) / count
    freedom = torch.full((), count - (1 if correction is None else correction), dtype=x.dtype)
    return ((deviations * deviations).sum(dims) / freedom.clamp(min=0)).to(output_dtype or x.dtype)


def _broadcast(x: Tensor, shape: Sequence[Any], dims: Sequence[int]) -> Tensor:
    for dim in range(len(shape)):
        x = x if dim in dims else x.unsqueeze(dim)
    return x.expand(shape)


def _squeeze(x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in sorted(dims, reverse=True):
        x = x.select(dim, 0)
    return x


def _empty(shape: Sequence[Any], *, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def _iota(length: Any, *, start: Any, step: Any, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.arange(start, start + length * step, step, dtype=dtype, device="cpu")


def _normal(shape: Sequence[Any], *, mean: Any, std: Any, **options: Any) -> Tensor:
    return _empty(shape, **options).normal_(mean, std, generator=options.get("generator"))


def _uniform(shape: Sequence[Any], *, low: Any, high: Any, **options: Any) -> Tensor:
    return _empty(shape, **options).uniform_(low, high, generator=options.get("generator"))


# A result that is made anew may have any layout here: it is given torch's afterwards.
_OTHERS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "cat": torch.cat,
    "clone": torch.clone,
    "collapse": torch.flatten,
    "collapse_view": torch.flatten,
    "convert_element_type": lambda x, dtype: x.to(dtype, copy=True),
    "copy_strided": lambda x, strides: x.clone(),
    "copy_to": Tensor.copy_,
    "device_put": lambda x, *_: x.clone(),
    "div": _divide,
    "empty": _empty,
    "empty_permuted": lambda shape, order, **options: _empty(shape, **options),
    "empty_strided": lambda shape, strides, **options: _empty(shape, **options),
    "fill": lambda x, value: torch.full(x.shape, value, dtype=x.dtype, device="cpu"),
    "full": lambda shape, value, **options: _empty(shape, **options).fill_(value),
    "full_like": lambda x, value, **options: _empty(x.shape, **options).fill_(value),
    "iota": _iota,
    "isfinite": lambda x: x - x == 0,
    "normal": _normal,
    "reshape": torch.reshape,
    "rev": torch.flip,
    "scalar_tensor": lambda value, **options: torch.full((), value, **options),
    "split_dim": lambda x, dim, outer: x.unflatten(dim, (outer, x.size(dim) // outer)),
    "squeeze": _squeeze,
    "transpose": torch.permute,
    "uniform": _uniform,
    "var": _variance,
    "view_of": aten.alias,
    "where": lambda mask, *choices: torch.where(mask, *_as_tensors(choices)),
    **{name: functools.partial(_elementwise, name) for name in _SAME_NAME},
    **{name: functools.partial(_reduce, name) for name in ("amax", "amin", "prod", "sum")},
}
DEFINITIONS = {f"prims::{name}": function for name, function in _OTHERS.items()}

"""Between a graph's nodes and calls of torch's ops. docs/formats.md describes the JSON."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from fatwood._passes.analysis import Json, arguments
from fatwood.distributed._patterns import Call

_FOLDED: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
    "min": min,
    "max": max,
    "pow": pow,
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "not": operator.not_,
    "float": float,
    "round": round,
    **{name: getattr(math, name) for name in ("sqrt", "log2", "floor", "ceil", "trunc")},
}


def evaluate(expression: Any, symbols: Mapping[str, int]) -> Any:
    if isinstance(expression, str):
        return symbols[expression]
    if isinstance(expression, dict):
        return float(expression["float"])
    if not isinstance(expression, list):
        return expression
    name, *operands = expression
    values = [evaluate(each, symbols) for each in operands]
    return _UNARY[name](*values) if name in _UNARY else functools.reduce(_FOLDED[name], values)


def op_named(name: str) -> Any:
    library, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, library), base), overload or "default")


def decode(
    item: Any, tensor: Callable[[int], torch.Tensor], symbols: Mapping[str, int], device: Any
) -> Any:
    """An argument as torch takes it."""
    if isinstance(item, list):
        return [decode(each, tensor, symbols, device) for each in item]
    if not isinstance(item, dict):
        return item
    ((tag, content),) = item.items()
    match tag:
        case "value":
            return tensor(content)
        case "size":
            return evaluate(content, symbols)
        case "device":
            return device if content == "main" else torch.device("cpu")
        case "float":
            return float(content)
        case "complex":
            return complex(*(evaluate(part, {}) for part in content))
    return getattr(torch, content)


def flattened(item: Any) -> Iterator[Any]:
    if isinstance(item, list | tuple):
        for each in item:
            yield from flattened(each)
    else:
        yield item


def width_of(binding: Json) -> int:
    """The bytes of one element."""
    dtype: torch.dtype = getattr(torch, binding["type"])
    return dtype.itemsize


def bytes_of(binding: Json) -> int:
    size: int = math.prod(binding["shape"]) * width_of(binding)
    return size


def without_data(binding: Json) -> torch.Tensor:
    return torch.empty(binding["shape"], dtype=getattr(torch, binding["type"]), device="meta")


def call_of(node: Json, bindings: Mapping[int, Json]) -> Call:
    """For a graph with fixed sizes."""

    def tensor(value: int) -> torch.Tensor:
        return without_data(bindings[value])

    named = {name: decode(each, tensor, {}, "meta") for name, each in arguments(node).items()}
    results = [each and tensor(each["value"]) for each in flattened(node["results"])]
    return Call(op_named(node["op"]), named, results)


def is_number(argument: Any) -> bool:
    """Whether an op computes with that argument of its schema, which is then no size or place."""
    return "int" not in str(argument.type)

"""Elementwise ops on sizes, so that a computed shape stays an expression of the inputs' sizes."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fatwood._capture import suppositions, symbolic
from fatwood.onnx import _tensors, _values
from fatwood.onnx._ops.registry import Call


def _truncated(a: Any, b: Any) -> Any:
    if symbolic.is_certain(a >= 0) and symbolic.is_certain(b >= 0):
        return a // b
    return abs(a) // abs(b) * (1 if bool(a >= 0) == bool(b >= 0) else -1)


def _equal(a: Any, b: Any) -> Any:
    """Exporters test each size of an Expand for -1."""
    return False if symbolic.is_certain(a >= 0) and isinstance(b, int) and b < 0 else a == b


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "Div": _truncated,
    "Max": lambda *items: functools.reduce(torch.sym_max, items),
    "Min": lambda *items: functools.reduce(torch.sym_min, items),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Ceil": lambda x: torch.sym_float(math.ceil(x)),
    "Floor": lambda x: torch.sym_float(math.floor(x)),
    "Mul": operator.mul,
    "Sub": operator.sub,
}
_TESTS: dict[str, Callable[..., Any]] = {
    "And": operator.and_,
    "Equal": _equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Not": torch.sym_not,
    "Or": operator.or_,
}


def _is_exact(number: Any) -> bool:
    """An expression is computed in float64. With such factors, float32 rounds nothing either."""
    return not isinstance(number, float) or (abs(number) <= 256 and (number * 16).is_integer())


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if value.dtype == dtype:
        return value
    if dtype == torch.bool:
        return _values.mapped(lambda x: x != 0, [value], dtype)
    if value.dtype != torch.bool and dtype in _values.INDEX_TYPES:
        return _values.mapped(torch.sym_int, [value], dtype)
    if value.dtype != torch.bool and dtype in (torch.float32, torch.float64):
        return _values.mapped(torch.sym_float, [value], dtype)
    return None


def compute(op: str, inputs: Sequence[Any], attributes: dict[str, Any], call: Call) -> Any:
    """All inputs are known. None if the op has to be traced instead."""
    first = inputs[0]
    is_integer = first.dtype in _values.INDEX_TYPES
    function = None
    if op == "Cast":
        return _cast(first, _tensors.dtype_of(attributes["to"]))
    if op == "Where":
        if not all(map(suppositions.has_example, _values.numbers(first))):
            return None
        tests = _values.known(call.fixed(first), first.shape, torch.bool)
        return _values.mapped(lambda t, a, b: a if t else b, [tests, *inputs[1:]], inputs[1].dtype)
    if op in _TESTS:
        return _values.mapped(_TESTS[op], inputs, torch.bool)
    if op in ("ReduceProd", "ReduceSum") and is_integer and len(first.shape) == 1:
        total = (math.prod if op == "ReduceProd" else sum)(_values.numbers(first))
        is_noop = attributes.get("noop_with_empty_axes")
        return (
            None if is_noop else _values.known([total], [1] * attributes["keepdims"], first.dtype)
        )
    if op == "Mod" and is_integer:
        function = (lambda a, b: a - b * _truncated(a, b)) if attributes["fmod"] else operator.mod
    elif is_integer:
        function = _ON_INTEGERS.get(op)
    elif all(_is_exact(number) for each in inputs for number in _values.numbers(each)):
        function = _ON_FLOATS.get(op)
    return _values.mapped(function, inputs, first.dtype) if function else None

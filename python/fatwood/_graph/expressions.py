"""Sizes and conditions that a program works out as it runs."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

# A number, a symbol's name, or a tuple of a function's name and its operands, such as
# ("*", 2, "batch"). Until a capture is finished, it is a number or one of sympy's expressions.
Expression: TypeAlias = Any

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


def symbols_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from symbols_in(operand)


def substituted(expression: Expression, others: Mapping[str, Expression]) -> Expression:
    """With each of `others` in place of the symbol that is its key."""
    if isinstance(expression, tuple):
        return expression[0], *(substituted(operand, others) for operand in expression[1:])
    return others.get(expression, expression) if isinstance(expression, str) else expression


def evaluate(
    expression: Expression, symbols: Mapping[str, Any], own: Mapping[str, Any] | None = None
) -> Any:
    """`own` has functions to use in place of Python's."""
    if isinstance(expression, str):
        return symbols[expression]
    if not isinstance(expression, tuple):
        return expression
    name, *operands = expression
    numbers = [evaluate(operand, symbols, own) for operand in operands]
    function: Any = (own or {}).get(name) or _UNARY.get(name) or _FOLDED[name]
    return function(*numbers) if name in _UNARY else functools.reduce(function, numbers)

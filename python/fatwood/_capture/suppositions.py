"""Sizes and numbers that a program finds only as it runs, and what is supposed of them."""

from collections.abc import Callable
from typing import Any

import sympy
import torch

from fatwood._capture import modes, symbolic
from fatwood._internals import eager, tracing
from fatwood._internals.tracing import current_shapes as current_shapes


def has_example(number: Any) -> bool:
    """Whether it follows from the inputs' sizes."""
    return not (isinstance(number, symbolic.SYMBOLIC) and tracing.unbacked_symbols(number))


def known_answer(test: Any) -> bool | None:
    """From what has been required so far."""
    for answer, claim in ((True, test), (False, torch.sym_not(test))):
        if tracing.statically_known_true(claim):
            return answer
    return None


def question_in(error: BaseException) -> Any:
    """The expression that torch could not go on without, or None."""
    return error.cond if isinstance(error, tracing.QuestionNeedsValues) else None


def answer_at(question: Any, value_of: Callable[[Any], int]) -> Any:
    """With the example's sizes, and `value_of` each other symbol, as far as its range allows."""
    shapes, values = current_shapes(), {}
    examples = tracing.examples_in(shapes)
    for symbol in question.free_symbols:
        bounds = shapes.var_to_range[symbol]
        value = examples[symbol] if symbol in examples else value_of(symbol)
        values[symbol] = sympy.sympify(min(max(value, bounds.lower), bounds.upper))
    return question.xreplace(values)


def suppose(question: Any, answer: Any) -> None:
    """The program gets a guard for it."""
    if isinstance(answer, sympy.Number):
        claim = sympy.Eq(question, answer)
    else:
        claim = question if answer else sympy.Not(question)
    current_shapes().guard_or_defer_runtime_assert(claim, "")


def memory_of(tensor: torch.Tensor) -> int:
    with modes.untraced():
        return eager.memory_of(tensor)


def is_expanded(tensor: torch.Tensor) -> bool:
    with modes.untraced():
        return any(isinstance(stride, int) and stride == 0 for stride in tensor.stride())

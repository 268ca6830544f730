"""Sizes and numbers that a program finds only as it runs, and answers that are supposed of them.

Like tracer.py, this file uses torch's private tracing API.
"""

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.fx.experimental import symbolic_shapes

from fatwood._capture import tracer


def current_shapes() -> Any:
    """Those of the trace that this thread is in, or None."""
    fakes: Any = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return fakes and fakes.shape_env


def has_example(number: Any) -> bool:
    """Whether it follows from the inputs' sizes."""
    return not (
        isinstance(number, tracer.SYMBOLIC) and symbolic_shapes.free_unbacked_symbols(number)
    )


def known_answer(test: Any) -> bool | None:
    """From what has been required so far."""
    for answer, claim in ((True, test), (False, torch.sym_not(test))):
        if symbolic_shapes.statically_known_true(claim):
            return answer
    return None


def question_in(error: BaseException) -> Any:
    """The expression that torch could not go on without, or None."""
    return error.cond if isinstance(error, symbolic_shapes.GuardOnDataDependentSymNode) else None


def answer_at(question: Any, value_of: Callable[[Any], int]) -> Any:
    """With the example's sizes, and `value_of` each other symbol, as far as its range allows."""
    shapes, values = current_shapes(), {}
    examples = (
        shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    )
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
    with tracer.untraced():
        return int(tensor.untyped_storage()._cdata)


def is_expanded(tensor: torch.Tensor) -> bool:
    with tracer.untraced():
        return any(isinstance(stride, int) and stride == 0 for stride in tensor.stride())

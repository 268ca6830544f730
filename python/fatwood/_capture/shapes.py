"""Symbolic sizes, and which of the questions that are asked of them become guards.

Torch's own code keeps asking whether a size is 0 or 1, to choose strides or a shortcut. The ops
that are recorded do not depend on the answer, so it is "no", with no guard. Where an op's shape
does, as with squeeze, the executor finds that out. Every other question is kept as a guard.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import sympy

from fatwood._capture import errors
from fatwood._capture.errors import CaptureError
from fatwood._capture.sizes import Guard
from fatwood._internals import decompositions, tracing
from fatwood._internals.tracing import Max, Mod, PythonMod, ValueRanges


@functools.lru_cache(maxsize=4096)
def _answer_for_large_sizes(question: Any) -> bool | None:
    """None unless it only tests whether sizes are 0 or 1, as `n > 1` and `4 * m * n != m` do."""
    if isinstance(question, sympy.And | sympy.Or):
        answers = set(map(_answer_for_large_sizes, question.args))
        decisive = isinstance(question, sympy.Or)
        return decisive if decisive in answers else None if None in answers else not decisive
    if not question.is_Relational or not (question.lhs - question.rhs).is_integer:
        return None
    floors = {x: x.args[1] for x in question.atoms(Max) if len(x.args) == 2 and x.args[0] == 1}
    left, right = (side.xreplace(floors).xreplace(floors) for side in question.args)
    if floors and (difference := sympy.expand(left - right)).is_Number:
        return bool(question.func(difference, 0))
    for test, size, unit in ((question.func, left, right), (question.reversed.func, right, left)):
        if size.has(Mod, PythonMod, sympy.Mod) or size.is_Number:
            continue
        if unit in (0, 1, 2):
            large = {bool(test(value, unit)) for value in (2, 3)}
            return large.pop() if len(large) == 1 else None
        if sympy.denom(sympy.factor_terms(size) / sympy.factor_terms(unit)) == 1:
            return bool(test(2, 1))
    return None


def _says_unequal(question: Any, answer: bool) -> bool:
    return isinstance(question, sympy.Ne if answer else sympy.Eq)


def _asker() -> tuple[FrameType, bool]:
    """The code behind the caller's question, and whether that is Python's `if` or the like."""
    frame, is_pythons = sys._getframe(2), False
    while frame.f_back and (
        frame.f_code.co_name in tracing.RELAY_FUNCTIONS
        or frame.f_code.co_filename.endswith(tracing.RELAY_FILES)
    ):
        is_pythons |= frame.f_code.co_name == "__bool__"
        frame = frame.f_back
    return frame, is_pythons


class Shapes(tracing.ShapeEnv):
    def __init__(self) -> None:
        super().__init__(duck_shape=False)
        self.conditions: list[Guard] = []
        self._examples: dict[Any, Any] = {}
        self.tests: list[Guard] = []  # The conditions that the model's own code asked about.
        self.as_one: dict[Any, Any] = {}  # Symbols that the model is told are 1, with that 1.
        self.in_kernel = False
        self.in_decomposition = False
        self.may_fix_sizes = True
        self.has_refused = False
        # Answers a question about a tensor's values, or gives None.
        self.decide: Callable[[Any], bool | None] = lambda _: None

    def new_size(self, hint: int) -> Any:
        symbol = self.create_symbol(hint, tracing.SizeSource(), tracing.DYNAMIC, positive=None)
        self._examples[symbol] = sympy.Integer(hint)
        self.var_to_range[symbol] = ValueRanges(2, tracing.INFINITY)
        return self.create_symintnode(symbol, hint=hint)

    def at_examples(self, formula: Any) -> Any:
        return formula.xreplace(self._examples)

    def is_certain(self, claim: Any) -> bool:
        """For all sizes, though tracing otherwise takes them to be at least 2."""
        ranges = {symbol: self.var_to_range[symbol] for symbol in claim.free_symbols}
        ranges = {s: ValueRanges(0, r.upper) if r.lower == 2 else r for s, r in ranges.items()}
        return bool(tracing.bounds_of(claim, ranges).lower == sympy.true)

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **kwargs: Any) -> Any:
        asked, first = sym_node.expr, len(self.guards)
        if not asked.free_symbols:
            return super().evaluate_sym_node(sym_node, *args, **kwargs)
        if sym_node.pytype is int and not (self.may_fix_sizes or self.in_kernel):
            self.has_refused = True
            raise CaptureError("It fixes a size.")
        is_test = sym_node.pytype is bool
        frame, is_pythons = _asker()
        is_models = is_pythons and not self.in_kernel and errors.is_model_code(frame)
        if is_models and asked.free_symbols <= self.as_one.keys():
            return asked.xreplace(self.as_one)
        name = frame.f_code.co_name
        is_demand = not self.in_kernel and (not is_test or name == tracing.DEMANDS)
        matters = is_models or is_demand or name in tracing.ASK_FOR_BOUNDS
        if self.in_decomposition and not self.in_kernel:  # The answer chooses the recorded ops.
            matters |= decompositions.chooses_ops(frame)
        if is_test and not matters and sym_node.hint is not None:
            hinted = bool(sym_node.hint)
            joins_more = name == tracing.ASKS_FOR_RESHAPE and _says_unequal(asked, hinted)
            is_layout = joins_more or name in tracing.ASK_FOR_LAYOUT
            if is_layout or _answer_for_large_sizes(asked) == hinted:
                return sympy.sympify(hinted)
        try:
            answer = super().evaluate_sym_node(sym_node, *args, **kwargs)
        except tracing.QuestionNeedsValues:
            if not is_test or self.in_kernel or (chosen := self.decide(asked)) is None:
                raise
            return sympy.sympify(chosen)
        found = [guard.expr for guard in self.guards[first:]]
        if matters and not found and (is_models or sym_node.hint is not None):
            claim = (asked if answer else sympy.Not(asked)) if is_test else sympy.Eq(asked, answer)
            found = [claim] if is_models or not self.is_certain(claim) else []
        if found:
            source = errors.current_source()
            (self.tests if is_models else self.conditions).extend((x, source) for x in found)
        return answer

    def all_guards(self) -> list[Guard]:
        """Without the tests of strides that only chose between equivalent ops."""
        asserted: list[Any] = [x for some in self.deferred_runtime_asserts.values() for x in some]
        found = self.tests + self.conditions + [(x.expr, "") for x in [*self.guards, *asserted]]
        return [guard for guard in found if "IsNonOverlappingAndDense" not in str(guard[0])]

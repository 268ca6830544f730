"""Finds the checks of a batch's values that pass only if each of its rows would pass alone.

Such a check, as in `assert (x >= 0).all()`, may see joined requests: a batch that fails is halved.
"""

from collections.abc import Iterable

import torch

from fatwood import _op_table
from fatwood._graph import Computed, Node, Value, values_in
from fatwood._graph.expressions import Expression
from fatwood._graph.values import Operand
from fatwood._rows.states import Rows
from fatwood._rows.walk import Walk

# How a value of a whole batch compares with that of a piece. False is less than true.
Order = frozenset[int]
SAME: Order = frozenset()
AT_MOST: Order = frozenset({-1})
AT_LEAST: Order = frozenset({1})
UNKNOWN: Order = AT_MOST | AT_LEAST

# Whether each operand makes a function of symbols rise or fall. The op table has those of ops.
_SLOPES = {
    "not": (-1,),
    **dict.fromkeys(("<", "<="), (-1, 1)),
    **dict.fromkeys((">", ">="), (1, -1)),
}


def _combined(orders: Iterable[Order], slopes: Iterable[int]) -> Order:
    return frozenset(sign * slope for x, slope in zip(orders, slopes, strict=True) for sign in x)


def _type(operand: Operand) -> torch.dtype | None:
    values = values_in(operand)
    return values[0].dtype if values else None


class Checks:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._readers = {symbol: node for node in walk.graph.nodes for symbol in node.numbers}

    def is_safe(self, node: Node) -> bool:
        """For a guard, or a node that only asserts."""
        is_assertion = node.is_guard or node.name in ("_assert_async", "_assert_scalar")
        return is_assertion and self._of_operand(node.args[0]) <= AT_MOST

    def _of_operand(self, operand: Operand) -> Order:
        if isinstance(operand, Computed):
            return self._of_expression(operand.expression)
        if not isinstance(operand, Value) or self._walk.state(operand) is None:
            return SAME
        graph = self._walk.graph
        node = graph.producer(operand)
        if not node or graph.aliases.memory(operand) in graph.aliases.written:
            return UNKNOWN
        return self._of_node(node) if node.defines[0] is operand else UNKNOWN

    def _of_node(self, node: Node) -> Order:
        first, *_ = node.args or [None]
        if node.family in _op_table.EXTREME and len(node.reads) == 1:
            dtype, compares = node.reads[0].dtype, node.name.endswith(("min", "max"))
            # A NaN in one row would hide the others from `not max > limit`.
            if node.arguments.get("dim") or (compares and dtype.is_floating_point):
                return UNKNOWN
            has_rows = isinstance(self._walk.settled(node.reads[0]), Rows)
            is_truth = dtype == torch.bool or compares
            inner = SAME if has_rows else self._of_operand(first) if is_truth else UNKNOWN
            return inner | (AT_MOST if _op_table.EXTREME[node.family] == "least" else AT_LEAST)
        if _op_table.ELEMENTS.get(node.family) == "kept":
            return self._of_operand(first)
        is_logical = node.name.startswith(("logical", "bitwise"))
        slopes = _op_table.SLOPES.get(node.family)
        if slopes and not (is_logical and set(map(_type, node.args)) != {torch.bool}):
            return _combined(map(self._of_operand, node.args), slopes)
        return UNKNOWN

    def _of_expression(self, expression: Expression) -> Order:
        match expression:
            case str() if expression in self._walk.numbers:
                node = self._readers.get(expression)
                return self._of_node(node) if node else UNKNOWN
            case str():
                return UNKNOWN if self._walk.sizes.mentions_batch(expression) else SAME
            case ["==" | "!=" as name, str(symbol), 0 | 1 as wanted] if self._is_truth(symbol):
                slope = 1 if (name == "==") == bool(wanted) else -1
                return _combined([self._of_expression(symbol)], [slope])
            case ["and" | "or", *parts]:
                return SAME.union(*map(self._of_expression, parts))
            case [name, *parts]:
                orders = list(map(self._of_expression, parts))
                if name in _SLOPES:
                    return _combined(orders, _SLOPES[name])
                return UNKNOWN if any(orders) else SAME
        return SAME

    def _is_truth(self, symbol: str) -> bool:
        return symbol in self._readers and _type(self._readers[symbol].args) == torch.bool

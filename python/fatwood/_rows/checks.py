"""Finds the checks of a batch's values that pass only if each of its rows would pass alone.

Such a check, as in `assert (x >= 0).all()`, may see joined requests: a batch that fails is halved.
"""

from collections.abc import Iterable
from typing import Any

from fatwood._passes.analysis import Json, arguments, operands, tagged, values_in
from fatwood._rows.flow import name_of
from fatwood._rows.states import Rows
from fatwood._rows.walk import Walk

# How a value of a whole batch compares with that of a piece. False is less than true.
Order = frozenset[int]
SAME: Order = frozenset()
AT_MOST: Order = frozenset({-1})
AT_LEAST: Order = frozenset({1})
UNKNOWN: Order = AT_MOST | AT_LEAST

_REDUCTIONS = {
    **dict.fromkeys(("_is_all_true", "all", "amin", "min"), AT_MOST),
    **dict.fromkeys(("_is_any_true", "any", "amax", "max"), AT_LEAST),
}
_KEEPS = {"_local_scalar_dense", "alias", "clone", "reshape", "squeeze", "unsqueeze", "view"}

# Whether each operand makes the result rise or fall, for ops and for functions of symbols.
_SLOPES = {
    **dict.fromkeys(("logical_not", "bitwise_not", "not"), (-1,)),
    **dict.fromkeys(("logical_and", "bitwise_and", "and"), (1, 1)),
    **dict.fromkeys(("logical_or", "bitwise_or", "or"), (1, 1)),
    **dict.fromkeys(("lt", "le", "<", "<="), (-1, 1)),
    **dict.fromkeys(("gt", "ge", ">", ">="), (1, -1)),
}


def _combined(orders: Iterable[Order], slopes: Iterable[int]) -> Order:
    return frozenset(sign * slope for x, slope in zip(orders, slopes, strict=True) for sign in x)


class Checks:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._readers = {
            result["symbol"]: node
            for node in walk.facts.nodes
            for result in tagged(node.get("results"), "symbol")
        }

    def is_safe(self, node: Json) -> bool:
        """For a guard, or a node that only asserts."""
        if "guard" in node:
            return self._of_expression(node["guard"]) <= AT_MOST
        is_assertion = name_of(node) in ("_assert_async", "_assert_scalar")
        return is_assertion and self._of_operand(node["args"][0]) <= AT_MOST

    def _type(self, item: Any) -> str:
        values = values_in(item)
        return self._walk.facts.bindings[values[0]]["type"] if values else ""

    def _of_operand(self, item: Any) -> Order:
        if not isinstance(item, dict) or "value" not in item:
            return self._of_expression(item.get("size") if isinstance(item, dict) else item)
        facts, value = self._walk.facts, item["value"]
        if self._walk.state(value) is None:
            return SAME
        if facts.defined_at[value] < 0 or facts.memory(value) in facts.written:
            return UNKNOWN
        node = facts.nodes[facts.defined_at[value]]
        return self._of_node(node) if values_in(node["results"])[0] == value else UNKNOWN

    def _of_node(self, node: Json) -> Order:
        name, (first, *_) = name_of(node), node["args"] or [None]
        if name in _REDUCTIONS and len(read := values_in(operands(node))) == 1:
            # A NaN in one row would hide the others from `not max > limit`.
            if "float" in self._type(first) and name.endswith(("min", "max")):
                return UNKNOWN
            has_rows = isinstance(self._walk.settled(read[0]), Rows)
            is_truth = self._type(first) == "bool" or name.endswith(("min", "max"))
            inner = SAME if has_rows else self._of_operand(first) if is_truth else UNKNOWN
            return _REDUCTIONS[name] | inner if not arguments(node).get("dim") else UNKNOWN
        if name in _KEEPS:
            return self._of_operand(first)
        is_logical = name.startswith(("logical", "bitwise"))
        if name in _SLOPES and not (is_logical and {*map(self._type, node["args"])} != {"bool"}):
            return _combined(map(self._of_operand, node["args"]), _SLOPES[name])
        return UNKNOWN

    def _of_expression(self, expression: Any) -> Order:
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
        return symbol in self._readers and self._type(self._readers[symbol]["args"]) == "bool"

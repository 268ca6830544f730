"""Writes sympy's expressions as a program's, and puts each guard where it can first be checked."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy

from fatwood._capture.errors import CaptureError
from fatwood._capture.graph import Json, number

# By the name of the class, in sympy or in torch.
_FUNCTIONS = {
    "Add": "+",
    "And": "and",
    "CeilToInt": "ceil",
    "CleanDiv": "//",
    "Equality": "==",
    "FloatPow": "pow",
    "FloatTrueDiv": "/",
    "FloorDiv": "//",
    "FloorToInt": "floor",
    "GreaterThan": ">=",
    "IntTrueDiv": "/",
    "LessThan": "<=",
    "Max": "max",
    "Min": "min",
    "Mod": "%",
    "Mul": "*",
    "Not": "not",
    "OpaqueUnaryFn_log2": "log2",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "Or": "or",
    "Pow": "pow",
    "PowByNatural": "pow",
    "PythonMod": "%",
    "RoundToInt": "round",
    "StrictGreaterThan": ">",
    "StrictLessThan": "<",
    "ToFloat": "float",
    "TruncToInt": "trunc",
    "Unequality": "!=",
    "ceiling": "ceil",
    "floor": "floor",
}

Guard = tuple[sympy.Basic, str]  # A condition, and its source line.


class Encoder:
    """`solved` has what tracing found each input symbol to equal. `names` are the user's."""

    def __init__(self, solved: Mapping[Any, Any], names: Mapping[Any, str]) -> None:
        self._solved = solved
        self._names: dict[Any, str] = {
            solved[symbol]: name for symbol, name in reversed(list(names.items()))
        }
        self._known: dict[Any, Any] = {}

    def __call__(self, expression: Any) -> Any:
        if expression not in self._known:
            self._known[expression] = self._encode(expression.xreplace(self._solved))
        return self._known[expression]

    def _name(self, symbol: Any) -> str:
        index = 0
        while symbol not in self._names:
            if f"s{index}" not in self._names.values():
                self._names[symbol] = f"s{index}"
            index += 1
        return self._names[symbol]

    def _encode(self, expression: Any) -> Any:
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Symbol:
            return self._name(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else number(float(expression))
        kind = type(expression).__name__
        if kind == "Mul" and (denominator := sympy.fraction(expression)[1]) != 1:
            return ["/", self._encode(expression * denominator), self._encode(denominator)]
        if kind == "Piecewise":  # torch writes a truth value as a number so.
            (first, condition), *rest = expression.args
            chosen, other = self._encode(condition), self._encode(sympy.Piecewise(*rest))
            return ["+", ["*", chosen, self._encode(first)], ["*", ["not", chosen], other]]
        ordered = expression.as_ordered_terms() if kind == "Add" else expression.args
        operands = [self._encode(each) for each in ordered]
        if kind == "Abs":
            return ["max", *operands, ["*", -1, *operands]]
        if kind not in _FUNCTIONS:
            raise CaptureError(
                f"Cannot capture the model. It computes {expression} from sizes, and a program "
                f"has no {kind}. Compute that with tensors, or fix the size."
            )
        return [_FUNCTIONS[kind], *operands]


def _symbols(item: Any) -> Iterator[Any]:
    """Those that inputs or results name."""
    if isinstance(item, list):
        for each in item:
            yield from _symbols(each)
    elif item is not None:
        for size in [item["symbol"]] if "symbol" in item else item["shape"]:
            yield from getattr(size, "free_symbols", ())


def place_guards(
    stages: Sequence[Json], guards: Sequence[Guard], solved: Mapping[Any, Any]
) -> None:
    """Guards on inputs come before any node, so that a refused call changes nothing."""
    waiting = dict(reversed(guards))
    defined: set[Any] = set()

    def ready(bindings: list[Any]) -> Iterator[Json]:
        if new := set(_symbols(bindings)) - defined:
            defined.update(new, *(solved.get(each, each).free_symbols for each in new))
            for condition in [each for each in reversed(waiting) if each.free_symbols <= defined]:
                source = waiting.pop(condition)
                yield {"guard": condition, **({"source": source} if source else {})}

    for stage in stages:
        nodes = list(ready(stage["inputs"]))
        for node in stage["nodes"]:
            nodes += [node, *ready(node["results"])]
        stage["nodes"] = nodes

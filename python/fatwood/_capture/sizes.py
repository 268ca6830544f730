"""Writes sympy's expressions as a program's, and puts each guard where it can first be checked."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy

from fatwood._capture.errors import CaptureError
from fatwood._graph import Computed, Given, Graph, Node, Stage, Symbol, Value, mapped
from fatwood._graph.expressions import Expression
from fatwood._graph.values import Operand, Result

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
        self._known: dict[Any, Expression] = {}
        self._values: dict[Value, Value] = {}

    def graph(self, traced: Graph) -> Graph:
        """Symbols are named in the order that they appear."""
        weights = list(map(self._given, traced.weights))
        return replace(traced, weights=weights, stages=list(map(self._stage, traced.stages)))

    def _given(self, given: Given) -> Given:
        return replace(given, value=self._result(given.value))

    def _stage(self, stage: Stage) -> Stage:
        inputs, nodes = list(map(self._given, stage.inputs)), list(map(self._node, stage.nodes))
        return replace(stage, inputs=inputs, nodes=nodes).returning(self._values)

    def _node(self, node: Node) -> Node:
        args, results = mapped(node.args, self._operand), mapped(node.results, self._result)
        kwargs = {name: mapped(operand, self._operand) for name, operand in node.kwargs.items()}
        return Node(node.op, args, results, kwargs, node.source, node.module)

    def _operand(self, operand: Operand) -> Operand:
        if isinstance(operand, Computed):
            return Computed(self.expression(operand.expression))
        return self._values.get(operand, operand) if isinstance(operand, Value) else operand

    def _result(self, result: Result) -> Result:
        if not isinstance(result, Value):
            return result and Symbol(self.expression(result.name))
        shape = tuple(map(self.expression, result.shape))
        self._values[result] = Value(result.number, result.dtype, shape, self._strides(result))
        return self._values[result]

    def _strides(self, value: Value) -> tuple[Expression, ...] | None:
        """None if they do not follow from the program's sizes. No file needs them."""
        if value.strides is None:
            return None
        new = [x for x in value.strides if isinstance(x, sympy.Basic) and x not in self._known]
        if any(x.xreplace(self._solved).free_symbols - self._names.keys() for x in new):
            return None
        try:
            return tuple(map(self.expression, value.strides))
        except CaptureError:
            return None

    def expression(self, traced: Any) -> Expression:
        if not isinstance(traced, sympy.Basic):
            return traced
        if traced not in self._known:
            self._known[traced] = self._encode(traced.xreplace(self._solved))
        return self._known[traced]

    def _name(self, symbol: Any) -> str:
        index = 0
        while symbol not in self._names:
            if f"s{index}" not in self._names.values():
                self._names[symbol] = f"s{index}"
            index += 1
        return self._names[symbol]

    def _encode(self, expression: Any) -> Expression:
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Symbol:
            return self._name(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        kind = type(expression).__name__
        if kind == "Mul" and (denominator := sympy.fraction(expression)[1]) != 1:
            return "/", self._encode(expression * denominator), self._encode(denominator)
        if kind == "Piecewise":  # torch writes a truth value as a number so.
            (first, condition), *rest = expression.args
            chosen, other = self._encode(condition), self._encode(sympy.Piecewise(*rest))
            return "+", ("*", chosen, self._encode(first)), ("*", ("not", chosen), other)
        ordered = expression.as_ordered_terms() if kind == "Add" else expression.args
        operands = list(map(self._encode, ordered))
        if kind == "Abs":
            return "max", *operands, ("*", -1, *operands)
        if kind not in _FUNCTIONS:
            raise CaptureError(
                f"Cannot capture the model. It computes {expression} from sizes, and a program "
                f"has no {kind}. Compute that with tensors, or fix the size."
            )
        return _FUNCTIONS[kind], *operands


def with_guards(graph: Graph, guards: Sequence[Guard], solved: Mapping[Any, Any]) -> Graph:
    """Guards on inputs come before any node, so that a refused call changes nothing."""
    waiting = dict(reversed(guards))
    defined: set[Any] = set()

    def ready(values: Iterable[Value], numbers: Sequence[Any] = ()) -> Iterator[Node]:
        sizes = [*numbers, *(size for value in values for size in value.shape)]
        if new := {x for size in sizes for x in getattr(size, "free_symbols", ())} - defined:
            defined.update(new, *(solved.get(symbol, symbol).free_symbols for symbol in new))
            for condition in [x for x in reversed(waiting) if x.free_symbols <= defined]:
                yield Node.guard(condition, waiting.pop(condition))

    stages = []
    for stage in graph.stages:
        nodes = list(ready(given.value for given in stage.inputs))
        for node in stage.nodes:
            nodes += [node, *(ready(node.defines, node.numbers) if waiting else ())]
        stages.append(replace(stage, nodes=nodes))
    return replace(graph, stages=stages)

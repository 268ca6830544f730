"""Gives some of a graph's symbols their values."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fatwood._graph import Computed, Given, Graph, Node, Value, mapped
from fatwood._graph.expressions import Expression, evaluate, substituted, symbols_in
from fatwood.distributed import _sizes


def folded(expression: Expression) -> Expression:
    """With the arithmetic on its plain numbers done."""
    if not isinstance(expression, tuple):
        return expression
    name, *operands = expression[0], *map(folded, expression[1:])
    if not any(isinstance(each, str | tuple) for each in operands):
        return evaluate((name, *operands), {})
    if name == "*":
        return _sizes.product(operands)
    if name == "+":
        total = sum(each for each in operands if isinstance(each, int))
        operands = [each for each in operands if not isinstance(each, int)] + [total] * bool(total)
    return operands[0] if name == "+" and len(operands) == 1 else (name, *operands)


def specialised(graph: Graph, others: Mapping[str, Expression]) -> Graph:
    """With each of `others` in place of the symbol that is its key."""
    if not others:
        return graph

    @functools.cache
    def fixed(expression: Expression) -> Expression:
        is_same = others.keys().isdisjoint(symbols_in(expression))
        return expression if is_same else folded(substituted(expression, others))

    changed = {
        value: Value(value.number, value.dtype, shape)
        for value in graph.defined_at
        if (shape := tuple(map(fixed, value.shape))) != value.shape
    }

    def leaf(item: Any) -> Any:
        if not isinstance(item, Computed):
            return changed.get(item, item) if isinstance(item, Value) else item
        if others.keys().isdisjoint(symbols_in(item.expression)):
            return item
        number = folded(substituted(item.expression, others))
        return Computed(number) if isinstance(number, str | tuple) else number

    def node(old: Node) -> Node:
        if not old.expressions and changed.keys().isdisjoint([*old.reads, *old.defines]):
            return old
        return replace(old.with_operands(leaf), results=mapped(old.results, leaf))

    def given(old: Given) -> Given:
        return replace(old, value=leaf(old.value))

    stages = [
        replace(x, inputs=[*map(given, x.inputs)], nodes=[*map(node, x.nodes)]).returning(changed)
        for x in graph.stages
    ]
    return replace(graph, weights=list(map(given, graph.weights)), stages=stages)

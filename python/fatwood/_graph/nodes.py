"""A call of one op, and its effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fatwood import _op_table
from fatwood._graph.expressions import Expression
from fatwood._graph.operators import GUARD, Operator, operator_named
from fatwood._graph.values import (
    Computed,
    Operand,
    Result,
    Symbol,
    Value,
    flattened,
    mapped,
    values_in,
)


@dataclass(frozen=True, eq=False)
class Node:
    """Graphs share nodes, so its lists are never changed either."""

    op: str  # Such as "aten::add.Tensor".
    args: list[Operand]
    results: list[Result] = field(default_factory=list)  # One for each in the op's schema.
    kwargs: Mapping[str, Operand] = field(default_factory=dict)
    source: str = ""  # The model's line.
    module: str = ""  # The path of the module that ran it.

    @classmethod
    def guard(cls, condition: Expression, source: str = "", module: str = "") -> "Node":
        return cls(GUARD, [Computed(condition)], source=source, module=module)

    @property
    def is_guard(self) -> bool:
        return self.op == GUARD

    @property
    def condition(self) -> Expression:
        """Of a guard."""
        return self.args[0].expression

    @property
    def family(self) -> str:
        """Its key in the op table: "aten::add", for aten::add_.Tensor too."""
        return self.op.partition(".")[0].removesuffix("_")

    @property
    def name(self) -> str:
        """Its family, without "aten::"."""
        return self.family.removeprefix("aten::")

    @property
    def operator(self) -> Operator:
        return operator_named(self.op)

    @cached_property
    def arguments(self) -> Mapping[str, Operand]:
        """By name, with the defaults, in the schema's order."""
        defaults = self.operator.defaults
        return {**defaults, **dict(zip(defaults, self.args, strict=False)), **self.kwargs}

    @cached_property
    def operands(self) -> list[Operand]:
        """Those that it is given, out of their lists."""
        return flattened([*self.args, *self.kwargs.values()])

    @cached_property
    def reads(self) -> list[Value]:
        return [operand for operand in self.operands if isinstance(operand, Value)]

    @cached_property
    def expressions(self) -> list[Expression]:
        """Those of its operands that are computed."""
        return [operand.expression for operand in self.operands if isinstance(operand, Computed)]

    @cached_property
    def defines(self) -> list[Value]:
        return values_in(self.results)

    @cached_property
    def numbers(self) -> list[Expression]:
        """The names of its results that are numbers."""
        return [result.name for result in flattened(self.results) if isinstance(result, Symbol)]

    @cached_property
    def writes(self) -> list[Value]:
        """The values that the runtime takes it to change."""
        return values_in([self.arguments[name] for name in self.operator.written])

    @property
    def is_training(self) -> bool:
        return bool(self.arguments.get("training", True))

    @property
    def changes(self) -> list[Value]:
        """Those that it does change. Batch norm changes its statistics only in training."""
        return [] if "batch_norm" in self.op and not self.is_training else self.writes

    @property
    def makes(self) -> list[Value]:
        """Its results, and what it changes."""
        return self.defines + self.changes

    @cached_property
    def views(self) -> list[Value]:
        """The values whose memory its results may share."""
        return values_in([self.arguments[name] for name in self.operator.viewed])

    @property
    def is_view(self) -> bool:
        return bool(self.operator.viewed) and not self.operator.written

    @property
    def is_pure(self) -> bool:
        """Whether its results follow from its arguments alone, and it does nothing else."""
        is_known = self.op.startswith("aten::") or self.op in _op_table.IS_PURE
        is_plain = is_known and "empty" not in self.op and bool(self.defines)
        return is_plain and not (self.operator.is_random or self.operator.written)

    def with_operands(self, change: Callable[[Operand], Operand]) -> "Node":
        args = mapped(self.args, change)
        kwargs = {name: mapped(operand, change) for name, operand in self.kwargs.items()}
        return replace(self, args=args, kwargs=kwargs)

    def reading(self, others: Mapping[Value, Value]) -> "Node":
        """With each of `others` read in place of its key."""
        if not any(value in others for value in self.reads):
            return self
        return self.with_operands(_swapping(others))

    def defining(self, others: Mapping[Value, Value]) -> "Node":
        """With each of `others` made in place of its key."""
        return replace(self, results=mapped(self.results, _swapping(others)))


def _swapping(others: Mapping[Value, Value]) -> Callable[[Any], Any]:
    return lambda leaf: others.get(leaf, leaf) if isinstance(leaf, Value) else leaf

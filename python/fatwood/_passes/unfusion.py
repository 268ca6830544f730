"""Turns fused ops back into torch's, for a plan to shard. Each rank's graph is then fused anew."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from fatwood import _op_table
from fatwood._graph import Computed, Graph, Node, Place, Value, as_sizes, masks, values_in
from fatwood._graph.code import FUSED, INPUT, SCALAR, STATEMENT, Code, Register, Statement
from fatwood._graph.expressions import Expression
from fatwood._graph.values import Operand
from fatwood._internals import eager

_ROUNDINGS = {
    "to_bfloat16": torch.bfloat16,
    "to_float16": torch.float16,
    "to_float32": torch.float32,
}
_MASKS = ("condition", "mask")

# By formula: an op that it stands for, its operands, its conditions, and whether it compares.
_OPS = {
    formula: (op, names, conditions, compares)
    for op, rows in _op_table.FORMULAS.items()
    for formula, names, conditions, compares in rows
}


def _broadcast(values: Sequence[Value]) -> tuple[Expression, ...]:
    columns = itertools.zip_longest(*(reversed(value.shape) for value in values), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]


def _overload_for(op: str, given: Mapping[str, Operand]) -> Any:
    """The one that takes tensors just where it is given them, or else takes numbers there too."""
    packet, fitting = getattr(torch.ops.aten, op.removeprefix("aten::")), []
    for overload in (getattr(packet, name) for name in packet.overloads()):
        parameters = eager.schema_of(overload).arguments
        tensors = {parameter.name for parameter in parameters if "Tensor" in str(parameter.type)}
        values = {name for name, operand in given.items() if isinstance(operand, Value)}
        if given.keys() <= {parameter.name for parameter in parameters} and (
            values <= tensors <= given.keys()
        ):
            fitting.append((len(tensors), len(parameters), overload))
    return min(fitting, key=lambda fit: fit[:2])[2]


class _Masks:
    """A mask counts places in the whole tensor, which a rank's piece does not know. So each is
    drawn once by torch's op and kept, and attention gets a key for each head."""

    def __init__(self, graph: Graph, numbers: Iterator[int]) -> None:
        self._graph = graph
        self._masks: dict[Value, tuple[Value, float]] = {}  # By key, with its chance.
        self.seeds: dict[Value, Value] = {}
        for node in graph.nodes:
            if node.op == masks.ATTENTION:
                seed, heads = node.arguments["seed"], node.arguments["query"].shape[:2]
                self.seeds[seed] = Value(next(numbers), seed.dtype, heads)
            elif node.op == FUSED:
                inputs, scalars, code = node.arguments.values()
                for key, chance in (x.operands for x in code.statements if x.formula == masks.KEEP):
                    shape = inputs[key.number].shape
                    drawn = Value(next(numbers), torch.bool, shape), scalars[chance.number]
                    self._masks.setdefault(self._root(inputs[key.number]), drawn)

    def _root(self, value: Value) -> Value:
        """The key of which it is a view."""
        while (node := self._graph.producer(value)) and node.is_view:
            value = node.views[0]
        return value

    def mask_of(self, key: Value) -> Value:
        return self._masks[self._root(key)][0]

    def rewrite(self, node: Node) -> list[Node]:
        made = node.defines[0] if node.defines else None
        if made in self.seeds:
            seeds = self.seeds[made]
            return [replace(node, args=[masks.KEYS, as_sizes(seeds.shape)], results=[seeds])]
        if made in self._masks:
            mask, chance = self._masks[made]
            blank, options = [as_sizes(mask.shape)], {"dtype": mask.dtype, "device": Place.MAIN}
            return [
                replace(
                    node, op="aten::empty.memory_format", args=blank, kwargs=options, results=[mask]
                ),
                replace(node, op=masks.DRAW, args=[mask, chance], kwargs={}, results=[None]),
            ]
        return [] if made and self._root(made) in self._masks else [node.reading(self.seeds)]


class _Expansion:
    """Of one fused node. A register is a number, or a value of a type that holds it exactly."""

    def __init__(self, fused: Node, numbers: Iterator[int], drawn: _Masks) -> None:
        inputs, scalars, code = fused.arguments.values()
        self._fused, self._numbers, self._drawn = fused, numbers, drawn
        self._code: Code = code
        self._nodes: list[Node] = []
        self._converted: dict[tuple[Value, torch.dtype], Value] = {}
        self._registers: dict[Register, Operand] = {
            Register(kind, number): operand
            for kind, operands in ((INPUT, inputs), (SCALAR, scalars))
            for number, operand in enumerate(operands)
        }
        self._read_as: dict[Register, set[torch.dtype]] = collections.defaultdict(set)
        for formula, operands in self._code.statements:
            for register in operands:
                self._read_as[register].add(_ROUNDINGS.get(formula, self._code.precision))
        for dtype, register in self._code.stores:
            self._read_as[register].add(dtype)

    def nodes(self) -> list[Node]:
        for number, statement in enumerate(self._code.statements):
            register = Register(STATEMENT, number)
            self._registers[register] = self._run(statement, self._read_as[register])
        stored: dict[Value, Value] = {}
        for (dtype, register), result in zip(self._code.stores, self._fused.defines, strict=True):
            value = self._as_type(self._registers[register], dtype)
            if value in stored or value in self._fused.reads:
                value = self._add("aten::clone", [value], {}, dtype)
            stored[value] = result
        return [node.reading(stored).defining(stored) for node in self._nodes]

    def _add(
        self, op: str, args: list[Operand], kwargs: dict[str, Operand], dtype: torch.dtype
    ) -> Value:
        result = Value(next(self._numbers), dtype, _broadcast(values_in(args)))
        self._nodes.append(Node(op, args, [result], kwargs, self._fused.source, self._fused.module))
        return result

    def _as_type(self, value: Value, dtype: torch.dtype) -> Value:
        if value.dtype != dtype and (value, dtype) not in self._converted:
            converted = self._add("aten::_to_copy", [value], {"dtype": dtype}, dtype)
            self._converted[value, dtype] = converted
        return self._converted.get((value, dtype), value)

    def _rounded(self, operand: Operand, dtype: torch.dtype) -> Operand:
        if isinstance(operand, Value):
            return self._as_type(operand, dtype)
        if isinstance(operand, Computed):
            options = {"dtype": dtype, "device": Place.MAIN}
            return self._add("aten::scalar_tensor", [operand], options, dtype)
        return torch.tensor(operand, dtype=dtype, device="cpu").item()

    def _mask(self, key: Value, dtype: torch.dtype) -> Value:
        mask = self._drawn.mask_of(key)
        if mask.shape != key.shape:
            source, mask = mask, Value(next(self._numbers), mask.dtype, key.shape)
            self._nodes.append(Node("aten::reshape", [source, as_sizes(key.shape)], [mask]))
        return self._add("aten::_to_copy", [mask], {"dtype": dtype}, dtype)

    def _run(self, statement: Statement, read_as: set[torch.dtype]) -> Operand:
        operands = [self._registers[register] for register in statement.operands]
        if statement.formula in _ROUNDINGS:
            return self._rounded(operands[0], _ROUNDINGS[statement.formula])
        # A result that is only ever rounded to one type had that type before it was fused.
        (dtype,) = read_as if len(read_as) == 1 else {self._code.precision}
        if statement.formula in ("copy", "same"):
            return self._rounded(operands[0], dtype)
        if statement.formula == masks.KEEP:
            return self._mask(operands[0], dtype)

        op, names, conditions, compares = _OPS[statement.formula]
        given = dict(zip(names, operands, strict=True))
        tensors = {
            name: operand
            for name, operand in given.items()
            if isinstance(operand, Value) and name not in _MASKS
        }
        if op == "aten::mul" and any(value.dtype == dtype for value in tensors.values()):
            tensors = {name: value for name, value in tensors.items() if value.dtype != torch.bool}
        if compares or any(value.dtype != dtype for value in tensors.values()):
            dtype = self._code.precision
        given |= {name: self._as_type(value, dtype) for name, value in tensors.items()}
        given |= {name: wanted for name, wanted in conditions.items() if wanted is not None}
        return self._call(_overload_for(op, given), given, torch.bool if compares else dtype)

    def _call(self, overload: Any, given: Mapping[str, Operand], dtype: torch.dtype) -> Value:
        args, kwargs = [], {}
        for parameter in eager.schema_of(overload).arguments:
            if not parameter.kwarg_only:  # Only a flag, `self_is_result`, has no default.
                default = parameter.default_value if parameter.has_default_value() else False
                args.append(given.get(parameter.name, default))
            elif parameter.name in given:
                kwargs[parameter.name] = given[parameter.name]
        return self._add(overload.name(), args, kwargs, dtype)


def unfuse(graph: Graph) -> Graph:
    numbers = graph.unused_numbers()
    drawn = _Masks(graph, numbers)
    return graph.rewritten(
        lambda node: (
            _Expansion(node, numbers, drawn).nodes() if node.op == FUSED else drawn.rewrite(node)
        )
    )

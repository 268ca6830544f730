"""Follows the rows of a batch through a graph, by the sharding rules of its ops."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import torch

from fatwood._graph import Computed, Graph, Node, Value, flattened, mapped
from fatwood._graph.aliases import Memory
from fatwood._graph.operators import overload_named
from fatwood._graph.values import Operand
from fatwood._rows.flow import symbols_of_results, symbols_read
from fatwood._rows.sizes import Sizes
from fatwood._rows.spans import FALSE, Span, Spans
from fatwood._rows.states import ANY, Cause, Mixed, Rows, State
from fatwood.distributed import _patterns
from fatwood.distributed._decompositions import MEAN
from fatwood.distributed._patterns import Call, Row, Shaped

_TABLE = Value(-1, torch.float32, ())  # No graph has it, and it is the same in every piece.


class Walk:
    """Give it each node in turn: `note(node, infer(node))`.

    With `takes_numbers`, its owner gives every piece the whole batch's size where that is a number.
    """

    def __init__(self, graph: Graph, batch: Collection[str], takes_numbers: bool = False) -> None:
        self.graph, self.sizes, self._memory = graph, Sizes(batch), graph.aliases.memory
        self.numbers: dict[str, Mixed] = {}  # The symbols that differ between pieces.
        self._takes_numbers = takes_numbers
        self._states: dict[Value, State] = {}
        self._spoiled: dict[Memory, Mixed] = {}
        self._first: dict[Memory, State] = {}  # Of each memory's first value.
        self._written = {self._memory(value) for node in graph.nodes for value in node.changes}
        self._symbols: set[str] = set()
        for given in [*graph.weights, *graph.stages[0].inputs]:
            self._symbols.update(given.value.symbols())
            self._set(given.value, self.by_shape(given.value, Node(given.name, []), 1))
        self.given_symbols = frozenset(self._symbols)
        self._spans = Spans(self.sizes, self._symbols)
        for weight in graph.weights:
            if weight.role == "constant" and not self.is_written(weight.value):
                self._spans.add_constant(weight.value, graph.tensors[weight.name])

    def shape(self, value: Value) -> tuple[int, ...]:
        return tuple(map(self.sizes.of, value.shape))

    def is_written(self, value: Value) -> bool:
        return self._memory(value) in self._written

    def state(self, value: Value) -> State:
        return self._spoiled.get(self._memory(value)) or self._states.get(value)

    def settled(self, value: Value) -> State:
        """For a use that is not as an index."""
        found = self.state(value)
        if isinstance(found, Rows) and found.numbered_by:
            return Mixed(found.numbered_by, Cause.POSITION)
        return found

    def by_shape(self, value: Value, node: Node, outer: int) -> State:
        shape = self.shape(value)
        if not self.sizes.is_regular(shape):
            return Mixed(node, Cause.RESIZES)
        dims = [dim for dim, size in enumerate(shape) if self.sizes.has_rows(size)]
        return Rows(dims[0], outer) if dims else None

    def call_of(self, node: Node) -> Call:
        def stand_in(leaf: Operand) -> Operand:
            return Shaped(leaf, self.shape(leaf), leaf.dtype) if isinstance(leaf, Value) else leaf

        named = {name: mapped(operand, stand_in) for name, operand in node.arguments.items()}
        if node.name == "cat":  # It skips empty vectors.
            named["tensors"] = [x for x in named["tensors"] if x.shape != (0,)]
        results = list(map(stand_in, flattened(node.results)))
        results = [result if isinstance(result, Shaped) else None for result in results]
        if not any(results) and isinstance(own := named.get("self"), Shaped):
            results = [own] if own.value in node.changes else results
        return Call(overload_named(node.op), named, results)

    def infer(self, node: Node) -> dict[Value, State]:
        """The state of each value that the node makes or changes."""
        made, call = node.makes, self.call_of(node)
        span = self._spans.infer(node, call)
        found: dict[Value, State] | State
        if (chosen := self._chosen(node, call)) is not None:
            span, found = self._spans.of(chosen), self.state(chosen.value)
        else:
            found = self._with_numbers(node, call, span)
        if span and not self.is_written(made[0]):
            self._spans.known[made[0]] = span
        if not isinstance(found, dict):
            return dict.fromkeys(made, found)
        return {value: found.get(value, Mixed(node, Cause.COMBINES)) for value in made}

    def note(self, node: Node, states: Mapping[Value, State]) -> None:
        written = node.changes
        for value, state in states.items():
            memory = self._memory(value)
            if isinstance(state, Rows) and memory in self._written:
                state = replace(state, outer=state.outer or 1)
                state = Mixed(state.numbered_by, Cause.POSITION) if state.numbered_by else state
            if value in written and isinstance(state, Rows) and self._first[memory] is None:
                state = Mixed(node, Cause.COMBINES)  # Every row is a view of the same elements.
            if value in written and isinstance(state, Mixed):
                self._spoiled.setdefault(memory, state)
            self._set(value, state)
        if fresh := set(symbols_of_results(node)) - self._symbols:
            self._symbols |= fresh
            if fault := self.fault_in(node):
                self.numbers |= dict.fromkeys(fresh, fault)

    def fault_in(self, node: Node) -> Mixed | None:
        """Unless all that it reads is the same in every piece."""
        if fault := self._number_in(node):
            return fault
        states = [self.settled(value) for value in node.reads]
        fault = next((state for state in states if isinstance(state, Mixed)), None)
        if not fault and (any(states) or any(map(self.sizes.mentions_batch, node.expressions))):
            return Mixed(node, Cause.READS if any(states) else Cause.NUMBER)
        return fault

    def _set(self, value: Value, state: State) -> None:
        self._states[value] = state
        self._first.setdefault(self._memory(value), state)

    def _number_in(self, node: Node) -> Mixed | None:
        if not self.numbers:
            return None
        names = [*symbols_read(node), *symbols_of_results(node)]
        return next((self.numbers[name] for name in names if name in self.numbers), None)

    def _chosen(self, node: Node, call: Call) -> Shaped | None:
        """The operand that it returns, if it is a `where` whose condition never holds."""
        if node.op != "aten::where.self" or self._spans.of(call.arguments["condition"]) != FALSE:
            return None
        other, (result,) = call.arguments["other"], call.results
        return other if (other.shape, other.dtype) == (result.shape, result.dtype) else None

    def _with_numbers(
        self, node: Node, call: Call, span: Span | None
    ) -> dict[Value, State] | State:
        """Rows' own numbers may go into an index of those rows, and into nothing else."""
        if node.name == "arange" and self.fault_in(node):
            return Rows(0, numbered_by=node) if span and span.step else Mixed(node, Cause.POSITION)
        row = _patterns.row_for(call, apart=True)
        numbered = {
            x.value: fault
            for _, x in ([] if row and row.shape_only else call.operands())
            if isinstance(fault := self.settled(x.value), Mixed) and fault != self.state(x.value)
        }
        if not numbered:
            return self._infer(node, call, row)
        fault = next(iter(numbered.values()))
        if span is None:
            return (row and self._picked(node, call, row, numbered)) or fault
        found = self._infer(node, call, row)
        state = found[call.results[0].value] if isinstance(found, dict) else found
        if not isinstance(state, Rows):
            return fault
        return replace(state, numbered_by=fault.node) if span.step else state

    def _picked(
        self, node: Node, call: Call, row: Row, numbered: Collection[Value]
    ) -> dict[Value, State] | None:
        """If each row indexes its own part of a tensor, that is as good as a table for all rows."""
        if row.rule not in ("index", "pick") and node.name != "embedding":
            return None
        given, key = call.arguments, "self" if "self" in call.arguments else "weight"
        source, indices = given[key], given.get("indices", given.get("index"))
        own, (result,) = self.state(source.value), call.results
        if not isinstance(own, Rows) or own.outer > 1:
            return None
        listed = enumerate(indices) if row.rule == "index" else [(given.get("dim", 0), indices)]
        index = {dim % len(source.shape): tensor for dim, tensor in listed}.get(own.dim)
        others = [x.value for _, x in call.operands() if x is not index]
        if not index or any(value in numbered for value in others):
            return None
        if not self._spans.stays_within(index, source, own.dim):
            return None
        shape = tuple(2 if dim == own.dim else size for dim, size in enumerate(source.shape))
        table = Shaped(_TABLE, shape, source.dtype)
        writes = any(name in given for name in ("values", "source", "value"))
        alone = Call(call.op, {**given, key: table}, [table if writes else result])
        if any(isinstance(self.state(value), Mixed) for value in others):
            return None
        found = self._by_labels(node, alone, row)
        if isinstance(found, Mixed):
            return None
        return {result.value: Rows(own.dim)} if writes else found

    def _infer(self, node: Node, call: Call, row: Row | None) -> dict[Value, State] | State:
        """One state stands for all that the node makes."""
        read = [] if row and row.shape_only else [x.value for _, x in call.operands()]
        states = [self.state(value) for value in read]
        faults = (state for state in states if isinstance(state, Mixed))
        if fault := self._number_in(node) or next(faults, None):
            return fault
        counted = {
            name
            for name, operand in (node.arguments.items() if node.expressions else ())
            for leaf in flattened(operand)
            if isinstance(leaf, Computed) and self.sizes.mentions_batch(leaf.expression)
        }
        shaped = {x.value: self.by_shape(x.value, node, ANY) for x in call.results if x}
        if counted - self._sizes_among(node, call, row):
            return Mixed(node, Cause.NUMBER)
        if not any(states):
            return self._without_rows(node, call, row, shaped)
        if row is None or row.rule == "whole":
            return Mixed(node, Cause.UNKNOWN)
        if node.name == "fatwood::ctc_loss" and len(call.arguments["targets"].shape) < 2:
            return Mixed(node, Cause.COMBINES)  # Each row's targets begin where the last row's end.
        if fault := next((x for x in shaped.values() if isinstance(x, Mixed)), None):
            return fault
        is_reshape = row.rule == "reshape"
        found = self._reshaped(node, call) if is_reshape else self._by_labels(node, call, row)
        if isinstance(found, Mixed) and "batch_norm" in node.op and node.is_training:
            return Mixed(node, Cause.NORMALISES)
        return found

    def _sizes_among(self, node: Node, call: Call, row: Row | None) -> set[str]:
        """The arguments that may follow from the batch size."""
        found = set(node.operator.numeric if self._takes_numbers else ())
        if row and row.rule == "reshape":
            found |= {"shape", "size"}
        if row and row.rule == "slice" and len(set(call.shapes())) == 1:
            found |= {"start", "end"}
        return found | set(row.sized.split() if row else ())

    def _without_rows(
        self, node: Node, call: Call, row: Row | None, shaped: Mapping[Value, State]
    ) -> dict[Value, State] | State:
        if row is None and not node.op.startswith("aten::"):  # It may keep state of its own.
            return Mixed(node, Cause.UNKNOWN)
        if not any(shaped.values()):
            return Mixed(node, Cause.DRAWS) if call.is_random() else None
        if row is None or row.rule not in ("*", "repeat"):
            return Mixed(node, Cause.NUMBER)
        (value, state), *others = shaped.items()
        if others:
            return Mixed(node, Cause.NUMBER)
        if isinstance(state, Rows) and (row.rule == "repeat" or call.is_random()):
            return replace(state, outer=1)
        if row.shape_only and (like := call.arguments["self"]).shape == self.shape(value):
            own = self.state(like.value)  # Later writes are likely to have their rows there too.
            return Rows(own.dim, own.outer) if isinstance(own, Rows) else state
        return state

    def _reshaped(self, node: Node, call: Call) -> dict[Value, State] | Mixed:
        """Elements keep their order, so the rows stay if as much comes before them, or after."""
        source, (result,), batch = call.arguments["self"], call.results, self.sizes.batch
        own, new = self.state(source.value), self.by_shape(result.value, node, 1)
        if not isinstance(own, Rows) or not isinstance(new, Rows):
            return Mixed(node, Cause.RESIZES)
        parts, room = source.shape[own.dim] // batch, result.shape[new.dim] // batch
        ahead, behind = math.prod(result.shape[: new.dim]), math.prod(result.shape[new.dim + 1 :])
        for outer in [own.outer] if own.outer else [1, parts]:
            before = math.prod(source.shape[: own.dim]) * outer
            after = math.prod(source.shape[own.dim + 1 :]) * parts // outer
            if before and ahead and before % ahead == 0 and room % (before // ahead) == 0:
                return {result.value: Rows(new.dim, before // ahead)}
            if after and behind and after % behind == 0 and room % (after // behind) == 0:
                return {result.value: Rows(new.dim, room // (after // behind))}
        return Mixed(node, Cause.INTERLEAVES)

    def _by_labels(self, node: Node, call: Call, row: Row) -> dict[Value, State] | Mixed:
        try:
            pattern = _patterns.pattern_of(call, row)
        except (LookupError, TypeError, ValueError):  # An overload that the rule is not for.
            return Mixed(node, Cause.UNKNOWN)
        tensors = [x for _, x in call.operands()] + [x for x in call.results if x]
        batched = {
            i: state
            for i, tensor in enumerate(tensors[: pattern.operands])
            if isinstance(state := self.state(tensor.value), Rows)
        }
        labels = [label for label in pattern.labels if self.sizes.has_rows(label[1])]
        if len(labels) != 1:
            return Mixed(node, Cause.COMBINES)
        ((label, size, found),) = labels
        places = {tensor: (dim, outer) for tensor, dim, outer in found}
        if any(places.get(i, (None,))[0] != state.dim for i, state in batched.items()):
            return Mixed(node, Cause.COMBINES)
        # Within the label, what comes before the rows.
        within = {divmod(x.outer, places[i][1]) for i, x in batched.items() if x.outer != ANY}
        if not within and any(tensors[i].shape[dim] != size for i, (dim, _) in places.items()):
            within = {(1, 0)}
        before, remainder = min(within, default=(ANY, 0))
        if len(within) > 1 or remainder or (before and size % (before * self.sizes.batch)):
            return Mixed(node, Cause.INTERLEAVES)

        is_mean = node.name == "mean" or call.arguments.get("reduction") == MEAN
        is_sum = row.rule in ("reduce", "rows") or row.rule not in _patterns.NAMED_RULES
        cause = (Cause.AVERAGES if is_mean else Cause.ADDS) if is_sum else Cause.COMBINES
        if pattern.added or node.name == "index_add" or call.arguments.get("accumulate"):
            cause = Cause.SCATTERS
        states: dict[Value, State] = {}
        for i, tensor in list(enumerate(tensors))[pattern.operands :]:
            if i in places and is_mean and "backward" in node.op and not self._takes_numbers:
                states[tensor.value] = Mixed(node, Cause.NUMBER)
            elif i in places:
                states[tensor.value] = Rows(places[i][0], places[i][1] * before)
            elif any(map(self.sizes.has_rows, tensor.shape)):
                states[tensor.value] = Mixed(node, Cause.COMBINES)
            elif (i, label) in pattern.independent or 0 in tensor.shape:
                states[tensor.value] = None
            else:
                states[tensor.value] = Mixed(node, cause)
        return states

"""Writes a training step in the form that plans are made from.

It returns its outputs and the weights' gradients. Nothing is fused, and nothing changes in place,
except that `aten::copy_` gives a buffer its last value. The backward pass makes its own views, so
all that it takes from the forward pass has memory of its own.

Torch does that, for the nodes that need it. Tracing all the others again would take far longer.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from fatwood._capture.sizes import Encoder
from fatwood._capture.symbolic import expression
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer
from fatwood._graph import Builder, Given, Graph, Node, Output, Value, as_sizes, flattened
from fatwood._graph.operators import CHECK_STRIDES, overload_named
from fatwood._graph.values import Operand
from fatwood._passes import cross_entropy, dead_code
from fatwood.distributed import _decompositions
from fatwood.distributed._planning import nodes
from fatwood.distributed._planning.specialising import specialised
from fatwood.distributed._sizes import Symbols

UPDATE = "aten::copy_"


class Prepared(NamedTuple):
    graph: Graph
    guards: list[Node]  # What this trace assumes of the sizes, beside what the first one did.


def _is_kept(node: Node) -> bool:
    return not node.is_guard and node.op != CHECK_STRIDES


def _to_trace(graph: Graph, decomposes: bool) -> set[Node]:
    aliases = graph.aliases
    return {
        node
        for node in filter(_is_kept, graph.nodes)
        if not aliases.written.isdisjoint(aliases.memories([*node.reads, *node.defines]))
        or (decomposes and node.op.partition(".")[0] in _decompositions.DECOMPOSITIONS)
    }


class _Replay:
    """Runs the `traced` nodes under the tracer, and copies the others."""

    def __init__(
        self,
        source: Graph,
        traced: Collection[Node],
        graph: Builder,
        symbols: Mapping[str, Any],
        decomposes: bool,
    ) -> None:
        self._graph, self._traced = graph, traced
        self._source, self._symbols, self._decomposes = source, symbols, decomposes
        self._values: dict[Value, torch.Tensor] = {}
        self._uncopied: set[Value] = set()
        # What copied nodes have in place of the source's values.
        self.copies: dict[Value, Value] = {}

    def _tensor(self, value: Value) -> torch.Tensor:
        if value in self._uncopied:  # What is written to is the step's own copy.
            self._uncopied.remove(value)
            self._values[value] = self._values[value].clone()
        return self._values[value]

    def _call(self, node: Node, device: torch.device) -> None:
        def argument(operand: Operand) -> Any:
            return nodes.argument_for(operand, self._tensor, self._symbols, device)

        op, args = overload_named(node.op), argument(node.args)
        kwargs = {name: argument(operand) for name, operand in node.kwargs.items()}
        found = NotImplemented
        if self._decomposes:
            found = _decompositions.decomposed(
                op, _decompositions.named_arguments(op, args, kwargs)
            )
        if found is NotImplemented:
            found = op(*args, **kwargs)
        made = [found] if len(node.results) == 1 else found or []
        for result, returned in zip(node.results, made, strict=True):
            tensors = returned if isinstance(returned, list | tuple) else [returned]
            for value, tensor in zip(flattened(result), tensors, strict=False):
                if value:
                    self._values[value] = tensor

    def _copy(self, node: Node) -> None:
        for value in [*node.reads, *node.defines]:
            if value not in self.copies:
                self.copies[value] = self._graph.value(value.dtype, value.shape)
        self._graph.stage.nodes.append(node.reading(self.copies).defining(self.copies))

    def run(
        self, known: Mapping[Value, torch.Tensor], written: Sequence[Value], device: Any
    ) -> Any:
        """The outputs, and the last tensors of the values that traced nodes make or change."""
        self._values, self._uncopied = dict(known), set(written)
        forward, backward = self._source.stages
        for stage in forward, backward:
            if stage is backward:
                outputs = {x.name: self._tensor(x.value).clone() for x in forward.outputs}
                self._graph.begin_stage("backward")
            added = self._graph.stage.nodes
            for node in filter(_is_kept, stage.nodes):
                if node in self._traced:
                    first = len(added)
                    self._call(node, device)
                    added[first:] = [replace(new, source=node.source) for new in added[first:]]
                else:
                    self._copy(node)
        made = [value for value in self.copies if value in self._values and value not in known]
        returned = [value for value in backward.returned if value in self._values]
        return outputs, {value: self._tensor(value) for value in [*made, *returned, *written]}


def _written(graph: Graph, decomposes: bool) -> list[Given]:
    """Batch norm's own kernel changes its statistics without telling, and may go on doing so."""
    norms = [] if decomposes else [node for node in graph.nodes if "batch_norm" in node.op]
    unmarked = {value for node in norms for value in node.reads}
    return [
        given
        for given in graph.given
        if graph.aliases.memory(given.value) in graph.aliases.written
        and given.value not in unmarked
    ]


def _with_own_views(graph: Graph) -> Graph:
    (forward, backward), numbers = graph.stages, graph.unused_numbers()
    views = {value: node for node in forward.nodes if node.is_view for value in node.defines}
    own: dict[Value, Value] = {}
    made: list[Node] = []

    def provide(values: Sequence[Value]) -> None:
        for value in values:
            if value in views and value not in own:
                provide((view := views[value]).reads)
                own.update(
                    {result: replace(result, number=next(numbers)) for result in view.defines}
                )
                made.append(view.reading(own).defining(own))

    for node in backward.nodes:
        provide(node.reads)
        made.append(node.reading(own))
    provide(backward.returned)
    return replace(graph, stages=[forward, replace(backward, nodes=made).returning(own)])


def _add_update(graph: Builder, weight: Value, source: Value) -> None:
    for stage in graph.stages:
        for index, node in enumerate(stage.nodes):
            if source in node.defines:
                stage.nodes.insert(index + 1, Node(UPDATE, [weight, source], [None]))
                return


def _encoded(graph: Graph, tracer: Tracer, traced: Mapping[str, Any]) -> Prepared:
    """With the first trace's names for its symbols. An op may have fixed some of them."""
    names = {symbol: name for name, symbol in traced.items() if not isinstance(symbol, int)}
    encoder = Encoder({symbol: tracer.solve(symbol) for symbol in names}, names)
    guards = [
        Node.guard(("==", name, encoder.expression(size)), "the plan's example")
        for name, size in traced.items()
    ]
    guards += [Node.guard(encoder.expression(test), source) for test, source in tracer.guards()]
    distinct = {repr(guard.condition): guard for guard in guards}
    found = {name: encoder.expression(size) for name, size in traced.items()}
    encoded = specialised(encoder.graph(graph), {k: x for k, x in found.items() if x != k})
    return Prepared(
        dead_code.remove(_with_own_views(cross_entropy.hoist(encoded))), [*distinct.values()]
    )


def prepare(training: Graph, example: Symbols, kind: str, decomposes: bool) -> Prepared:
    """For that kind of device. A size of 1 in the example stays so, and the others vary."""
    device = torch.device(kind)
    if kind == "cuda":  # The tensors are fake, so there need be no GPU.
        device = torch.device(kind, torch.cuda.current_device() if torch.cuda.is_available() else 0)
    written, graph = _written(training, decomposes), Builder("training")
    graph.settings, graph.tensors = dict(training.settings), dict(training.tensors)
    graph.begin_stage("forward")
    tracer = Tracer(graph, device)
    sizes = {name: tracer.stand_ins.symbol(n) if n > 1 else n for name, n in example.items()}
    traced = {name: expression(size) for name, size in sizes.items()}
    chosen = _to_trace(training, decomposes)
    replay = _Replay(training, chosen, graph, sizes, decomposes)
    fakes: dict[Value, torch.Tensor] = {}

    def form_of(value: Value) -> tuple[Any, torch.dtype, torch.device]:
        shape = nodes.argument_for(as_sizes(value.shape), fakes.get, sizes, device)
        return shape, value.dtype, torch.device("cpu") if value in training.on_host else device

    for given in training.given:
        fakes[given.value] = tracer.stand_ins.add_given(
            given.name, given.role, *form_of(given.value)
        )
    read = [value for node in training.nodes if node in chosen for value in node.reads]
    for value in [*read, *training.stages[0].returned]:
        if value not in fakes and training.producer(value) not in chosen:
            fakes[value] = tracer.stand_ins.unknown(*form_of(value))
    replay.copies = {value: tracer.value_of(fake) for value, fake in fakes.items()}

    changing = [given.value for given in written]
    pure = torch.func.functionalize(lambda tensors: replay.run(tensors, changing, device))
    with ONE_AT_A_TIME, torch.inference_mode(False):
        outputs, tensors = tracer.run_traced(lambda: pure(fakes))
    last = replay.copies | {value: tracer.value_of(x) for value, x in tensors.items()}
    graph.stages[0].outputs = [Output(name, tracer.value_of(x)) for name, x in outputs.items()]
    for output in (output for output in training.stages[1].outputs if not output.of_input):
        graph.add_output(output.name, last[output.value])
    # Copied nodes were written before the tracer had values for what they read of its results.
    settled = {copy: last[value] for value, copy in replay.copies.items() if value not in fakes}
    settled = {copy: value for copy, value in settled.items() if copy is not value}
    for stage in graph.stages:
        stage.nodes = [node.reading(settled) for node in stage.nodes]
    for given in (given for given in written if given.role != "input"):
        _add_update(graph, replay.copies[given.value], last[given.value])
    return _encoded(graph.build(), tracer, traced)

"""Traces a training step again, in the form that plans are made from.

It returns its outputs and the weights' gradients. Nothing is fused, and nothing changes in place,
except that `aten::copy_` gives a buffer its last value. The backward pass makes its own views, so
all that it takes from the forward pass has memory of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from fatwood._capture.sizes import Encoder
from fatwood._capture.symbolic import expression
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer
from fatwood._graph import Builder, Given, Graph, Node, Output, Value, as_sizes, flattened
from fatwood._graph.operators import CHECK_STRIDES, overload_named
from fatwood._graph.values import Operand
from fatwood._passes import dead_code
from fatwood.distributed import _decompositions
from fatwood.distributed._planning import nodes
from fatwood.distributed._sizes import Symbols

UPDATE = "aten::copy_"


class Prepared(NamedTuple):
    graph: Graph
    guards: list[Node]  # What this trace assumes of the sizes, beside what the first one did.


class _Replay:
    """Runs the stored nodes under the tracer."""

    def __init__(
        self, source: Graph, graph: Builder, symbols: Mapping[str, Any], decomposes: bool
    ) -> None:
        self._graph = graph
        self._source, self._symbols, self._decomposes = source, symbols, decomposes
        self._values: dict[Value, torch.Tensor] = {}
        self._uncopied: set[Value] = set()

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

    def run(
        self, given: Mapping[Value, torch.Tensor], written: Sequence[Value], device: Any
    ) -> Any:
        """The outputs, the gradients, and the last values of the weights that are written to."""
        self._values, self._uncopied = dict(given), set(written)
        forward, backward = self._source.stages
        for stage in forward, backward:
            if stage is backward:
                outputs = {x.name: self._tensor(x.value).clone() for x in forward.outputs}
                self._graph.begin_stage("backward")
            added = self._graph.stage.nodes
            for node in stage.nodes:
                if not node.is_guard and node.op != CHECK_STRIDES:
                    first = len(added)
                    self._call(node, device)
                    added[first:] = [replace(new, source=node.source) for new in added[first:]]
        trained = [output for output in backward.outputs if not output.of_input]
        gradients = {output.name: self._tensor(output.value) for output in trained}
        return outputs, gradients, [self._tensor(value) for value in written]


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
    return Prepared(dead_code.remove(_with_own_views(encoder.graph(graph))), [*distinct.values()])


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
    replay = _Replay(training, graph, sizes, decomposes)
    fakes: dict[Value, torch.Tensor] = {}
    for given in training.given:
        shape = nodes.argument_for(as_sizes(given.value.shape), fakes.get, sizes, device)
        place = torch.device("cpu") if given.on_host else device
        fakes[given.value] = tracer.stand_ins.add_given(
            given.name, given.role, shape, given.value.dtype, place
        )

    changing = [given.value for given in written]
    pure = torch.func.functionalize(lambda tensors: replay.run(tensors, changing, device))
    with ONE_AT_A_TIME, torch.inference_mode(False):
        outputs, gradients, last = tracer.run_traced(lambda: pure(fakes))
    graph.stages[0].outputs = [Output(name, tracer.value_of(x)) for name, x in outputs.items()]
    for name, gradient in gradients.items():
        graph.add_output(name, tracer.value_of(gradient))
    for given, tensor in zip(written, last, strict=True):
        if given.role != "input":
            _add_update(graph, tracer.value_of(fakes[given.value]), tracer.value_of(tensor))
    return _encoded(graph.build(), tracer, traced)

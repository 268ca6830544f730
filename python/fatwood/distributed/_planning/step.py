"""Reads a training step, and traces it again in the form that plans are made from.

Its sizes are fixed, and it returns the loss and the gradients. Nothing is fused, and nothing
changes in place, except that `aten::copy_` gives a buffer its last value. The backward pass makes
its own views, so all that it takes from the forward pass has memory of its own.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from fatwood import _C
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer
from fatwood._graph import Builder, Given, Graph, Node, Output, Value, file, flattened
from fatwood._graph.expressions import evaluate
from fatwood._graph.operators import CHECK_STRIDES, overload_named
from fatwood._graph.values import Operand
from fatwood._passes import cross_entropy, dead_code, memory, unfusion
from fatwood.distributed import _decompositions
from fatwood.distributed._layout import Shape
from fatwood.distributed._planning import nodes

UPDATE = "aten::copy_"


@dataclass(frozen=True)
class Artifacts:
    training: Graph
    optimizer: Graph

    @classmethod
    def read(cls, folder: str | os.PathLike[str], prefix: str) -> "Artifacts":
        def load(kind: str) -> Graph:
            path = Path(folder, f"{prefix}{kind}_model.fw")
            return file.graph_of(_C.load_program(os.fsencode(path), kind))

        training = load("training")
        if training.stages[1].inputs:
            raise ValueError(
                "These artifacts scale the loss or take its gradient from the caller, and a plan "
                "cannot. Generate them with a loss, and in bfloat16 rather than float16."
            )
        plain = cross_entropy.take_apart(unfusion.unfuse(memory.undo(training)))
        return cls(plain, load("optimizer"))

    @property
    def inputs(self) -> Sequence[Given]:
        return self.training.stages[0].inputs

    def shapes_of(self, examples: Sequence[Any]) -> list[Shape]:
        if not isinstance(examples, list | tuple) or len(examples) != len(self.inputs):
            names = [given.name for given in self.inputs]
            raise TypeError(f"example_inputs must be a tuple with a tensor for each of {names}.")
        return [tuple(example.shape) for example in examples]


def symbols_of(graph: Graph, shapes: Sequence[Shape]) -> dict[str, int]:
    pairs = list(zip(graph.stages[0].inputs, shapes, strict=True))
    symbols: dict[str, int] = {}
    for given, shape in pairs:
        found = zip(given.value.shape, shape, strict=False)
        symbols = {name: size for name, size in found if isinstance(name, str)} | symbols
    try:
        for given, shape in pairs:
            wanted = given.value.shape
            if len(wanted) != len(shape) or list(shape) != [evaluate(x, symbols) for x in wanted]:
                raise ValueError(
                    f"The input `{given.name}` has the shape {list(shape)}, and the program "
                    f"takes {file.written(wanted)}. Give examples that the artifacts accept."
                )
        for node in graph.nodes:
            for size in [*node.numbers, *(size for value in node.defines for size in value.shape)]:
                evaluate(size, symbols)
            if node.is_guard and not evaluate(node.condition, symbols):
                raise ValueError(
                    f"The program holds only for {file.written(node.condition)} "
                    f"({node.source or 'a size'}), and the examples have {symbols}. Generate the "
                    "artifacts with such an example."
                )
    except KeyError:
        raise ValueError(
            "A size or a number in the program depends on a tensor's values, and a plan needs them "
            "fixed. Use a mask in place of item(), nonzero() and the like."
        ) from None
    return symbols


class _Replay:
    """Runs the stored nodes under the tracer."""

    def __init__(
        self, source: Graph, symbols: Mapping[str, int], decomposes: bool, returned: int
    ) -> None:
        self._returned = returned
        self.graph = Builder("training")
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
        returned = forward.outputs[: self._returned]
        for stage in forward, backward:
            if stage is backward:
                outputs = {output.name: self._tensor(output.value).clone() for output in returned}
                self.graph.begin_stage("backward")
            added = self.graph.stage.nodes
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


def prepare(
    training: Graph, shapes: Sequence[Shape], kind: str, decomposes: bool, returned: int = 1
) -> Graph:
    """For inputs of those shapes, on that kind of device. `returned` outputs are kept."""
    device = torch.device(kind)
    if kind == "cuda":  # The tensors are fake, so there need be no GPU.
        device = torch.device(kind, torch.cuda.current_device() if torch.cuda.is_available() else 0)
    symbols, written = symbols_of(training, shapes), _written(training, decomposes)
    replay = _Replay(training, symbols, decomposes, returned)
    graph = replay.graph
    graph.settings, graph.tensors = dict(training.settings), dict(training.tensors)
    graph.begin_stage("forward")
    tracer = Tracer(graph, device)
    fakes: dict[Value, torch.Tensor] = {}
    for given in training.given:
        shape = [evaluate(size, symbols) for size in given.value.shape]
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
    return dead_code.remove(_with_own_views(graph.build()))

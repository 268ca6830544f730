"""Captures a block as a program. It has the weights as inputs, so no model is touched."""

import concurrent.futures
import contextvars
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fatwood import _C
from fatwood._capture import errors, session, symbolic
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Input
from fatwood._graph import Builder
from fatwood._internals import eager
from fatwood._passes import Passes
from fatwood.training._wrapper import nodes, parts
from fatwood.training._wrapper.blocks import DivisionError
from fatwood.training._wrapper.lineage import Lineage
from fatwood.training._wrapper.operands import Operands
from fatwood.training._wrapper.settings import Settings


@dataclass(frozen=True)
class Call:
    """A block's arguments, and the surroundings in which it got them."""

    operands: Operands
    args: Sequence[Any]
    settings: Settings


def in_clean_thread(
    kind: str, inputs: list[Input], record: Callable[[session.Session], None], passes: Passes | None
) -> tuple[session.Capture, torch.device]:
    """The caller may be inside a checkpoint or a backward pass, whose state is the thread's own.

    A new thread also takes with it the contexts that a failed trace leaves open.
    """
    device = session.device_of([given.example for given in inputs])

    def work() -> session.Capture:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        return session.capture(kind, torch.nn.Module(), [], inputs, record, passes)

    try:
        with concurrent.futures.ThreadPoolExecutor(1, "fatwood-capture") as pool:
            return pool.submit(contextvars.copy_context().run, work).result(), device
    finally:
        for given in inputs:  # A trace outlives its capture, and must not keep the weights alive.
            given.example = torch.empty(0, device="cpu")


def trace_node(node: Node, value_of: Callable[[Node], Any]) -> Any:
    example = symbolic.settled(nodes.example_of(node))
    if type(example) is float:  # Dynamo has fixed it, and guards it.
        return example
    with errors.within(*nodes.place_of(node)):
        return nodes.evaluate(node, value_of)


def as_tensor(value: Any) -> Tensor:
    """A number leaves a program as a tensor."""
    if isinstance(value, Tensor):
        return value
    is_float, is_bool = (
        isinstance(value, x) for x in (float | torch.SymFloat, bool | torch.SymBool)
    )
    dtype = torch.float64 if is_float else torch.bool if is_bool else torch.int64
    return torch.full((), value, dtype=dtype, device="cpu")


class Captured:
    """A program for the first `count` outputs of a block.

    Attributes:
        roots: The outputs whose gradients its backward pass takes.
        differentiated: The inputs whose gradients that gives.
        parts: The same, as each part of that pass gives them.
        changed: The inputs that its forward pass writes to.
        read: What its backward pass reads of the inputs and then the outputs.
        has_keys: Whether its masks follow from keys, and so are not those of eager torch.
    """

    def __init__(
        self,
        call: Call,
        count: int,
        choose_roots: Callable[[Lineage, Sequence[Tensor]], tuple[int, ...]],
        passes: Passes | None,
    ) -> None:
        inputs = call.operands.inputs(call.args)
        sizes = {x.name: x.example.nbytes for x in inputs if x.example.is_leaf}
        records = call.settings.records_gradients
        recorders: dict[Builder, _Recorder] = {}  # A capture may trace many times, and keeps one.

        def record(current: session.Session) -> None:
            recorders[current.graph] = _Recorder(call, inputs, count, choose_roots)
            recorders[current.graph].record(current)

        try:
            (self.stored, graph, kept), self.device = in_clean_thread(
                "training" if records else "evaluation", inputs, record, passes
            )
        except CaptureError as error:
            if not recorders:
                raise
            *_, recorder = recorders.values()
            if recorder.apart is not None:
                raise DivisionError(recorder.apart) from None
            if recorder.running:
                raise DivisionError([recorder.running], str(error)) from None
            raise
        recorder = recorders[kept]
        self.lineage, self.roots = recorder.lineage, recorder.roots
        self.differentiated = recorder.differentiated

        forward, *backward = graph.stages
        aliases, values = graph.aliases, [given.value for given in forward.inputs]
        ends = list(map(aliases.memory, values + forward.returned))
        read = aliases.memories(x for stage in backward for node in stage.nodes for x in node.reads)
        self.changed = [i for i in range(len(inputs)) if ends[i] in aliases.written]
        self.read = [i for i, memory in enumerate(ends) if memory in read]
        uncounted = sorted(set(self.changed) - set(recorder.counted))
        runnable, self.parts = self.stored, [self.differentiated]
        if backward and len((cut := parts.parts_of(graph, sizes)).ends) > 1:
            runnable = _C.with_backward_in_parts(self.stored, *cut)
            pairs = list(zip(self.differentiated, cut.of_gradients, strict=True))
            self.parts = [[i for i, own in pairs if own == part] for part in range(len(cut.ends))]
            self.lineage.divide(self.parts)
        self.stages = _C.Stages(runnable, str(self.device), uncounted)
        self.is_random = self.stages.is_random()
        fuses_dropout = (passes or Passes()).fuse_dropout
        self.has_keys = self.is_random and fuses_dropout and self.device.type == "cpu"


class _Recorder:
    def __init__(
        self,
        call: Call,
        inputs: list[Input],
        count: int,
        choose_roots: Callable[[Lineage, Sequence[Tensor]], tuple[int, ...]],
    ) -> None:
        self._call, self._inputs, self._count = call, inputs, count
        self._choose_roots = choose_roots
        self._examples: dict[int, Tensor] = {}  # By the id of the stand-in.
        self.running: Node | None = None
        self.apart: list[Node] | None = None
        self.differentiated: list[int] = []

    def record(self, current: session.Session) -> None:
        graph, trace, settings = current.graph, current.tracer, self._call.settings
        fakes = [current.add_input(given, given.example.requires_grad) for given in self._inputs]
        self._examples = {id(x): y.example for x, y in zip(fakes, self._inputs, strict=True)}
        with settings.applied(), trace.differentiably():
            outputs = trace.run_traced(lambda: self._forward(fakes))
        for index, tensor in enumerate(outputs):
            graph.add_output(f"output.{index}", trace.value_of(tensor))
        self.counted = [i for i, fake in enumerate(fakes) if eager.version_of(fake)]
        self.roots = self._choose_roots(self.lineage, outputs)
        if not settings.records_gradients:
            return

        graph.begin_stage("backward")
        roots = [outputs[i] for i in self.roots]
        seeds = [
            current.add_shaped(f"gradient.{i}", root.shape, root.dtype, root.device)
            for i, root in zip(self.roots, roots, strict=True)
        ]
        leaves = sorted(index for group in self.lineage.groups for index in group)
        if not (roots and leaves):
            return
        with settings._replace(autocast=()).applied():
            wanted = [fakes[i] for i in leaves]
            found = trace.run_traced(lambda: trace.gradients(roots, seeds, wanted))
        for index, gradient in zip(leaves, found, strict=True):
            if gradient is not None:
                self.differentiated.append(index)
                # The mark gives it memory of its own, which autograd then keeps as `grad`.
                graph.add_output(self._inputs[index].name, trace.value_of(gradient), of_input=True)

    def _forward(self, fakes: list[Tensor]) -> list[Tensor]:
        operands = self._call.operands
        values = operands.block(operands.arguments(self._call.args, fakes), self._evaluate)
        self.running = None
        settings, contexts = (
            self._call.settings,
            list(filter(nodes.is_context, operands.block.body)),
        )
        is_open = Settings.now() != settings or eager.in_functorch_transform()
        if contexts and is_open:  # It must stay open for the caller too.
            self._stop(contexts)
        outputs = [as_tensor(value) for value in values]
        self.lineage = Lineage(fakes, outputs, self._count)
        if contexts and self.lineage.groups and not settings.records_gradients:
            self._stop(contexts)
        return outputs[: self._count]

    def _evaluate(self, node: Node, value_of: Callable[[Node], Any]) -> Any:
        self.running = node
        with eager.without_torch_function():
            operands = [x for x in map(value_of, nodes.operands_of(node)) if isinstance(x, Tensor)]
            bases: list[Any] = [
                x if eager.base_of(x) is None else eager.base_of(x) for x in operands
            ]
            before = [
                (base, eager.version_of(base)) for base in bases if id(base) in self._examples
            ]
        try:
            result = trace_node(node, value_of)
        except RuntimeError as error:
            if "leaf Variable" in str(error):  # The stand-in is a leaf, and the input may be none.
                self._stop([node])
            raise
        with eager.without_torch_function():
            # Only torch can give a changed input its new history, or tell a view of it from a copy.
            for base, version in before:
                if eager.version_of(base) != version and (
                    base.requires_grad or not self._examples[id(base)].is_contiguous()
                ):
                    self._stop([node])
        return result

    def _stop(self, apart: list[Node]) -> None:
        self.apart = apart
        raise CaptureError("One program cannot hold it.")

"""Captures one call of a wrapped model."""

import contextlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fatwood import _C, _trees
from fatwood._capture import session, weights
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Input, Size
from fatwood._capture.graph import snapshot
from fatwood._passes import Passes
from fatwood._passes.analysis import Analysis, operands
from fatwood.training._wrapper import python_nodes, signature
from fatwood.training._wrapper.outputs import Outputs

Axes = Collection[tuple[int, int]]  # Each is an input's number, and a dimension of it.


@dataclass(frozen=True)
class Request:
    """A call, and the surroundings in which it was made."""

    model: torch.nn.Module
    state: signature.ModelState
    args: Sequence[Any]
    kwargs: dict[str, Any]
    leaves: list[Any]
    autocast: tuple[tuple[str, torch.dtype], ...]
    records_gradients: bool

    def call(self, tensors: Sequence[Tensor]) -> Any:
        """With other tensors as inputs."""
        coming, count = iter(tensors), iter(range(len(self.leaves)))
        leaves = [next(coming) if isinstance(each, Tensor) else each for each in self.leaves]
        tree = _trees.describe([self.args, self.kwargs], lambda *_: {"tensor": next(count)})
        args, kwargs = _trees.build(tree, leaves)
        with torch.set_grad_enabled(self.records_gradients), signature.autocasting(self.autocast):
            return type(self.model).forward(self.model, *args, **kwargs)

    def inputs(self, varying: Axes) -> list[Input]:
        found: list[Input] = []

        def add(path: _trees.Path, value: Any) -> _trees.Tree:
            name = _trees.name_of(path[1:] if path[0] else ("input", *path[1:]))
            signature.check_argument(name, value)
            if isinstance(value, Tensor):
                sizes = {axis: Size() for index, axis in varying if index == len(found)}
                found.append(Input(name, value, sizes))
            return {}

        _trees.describe([self.args, self.kwargs], add)
        return found


@contextlib.contextmanager
def forked_generators(device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


class Captured:
    """A program, and how its tensors map to a call's.

    A call's `given` tensors are the model's weights and then its inputs. `roots` are the outputs
    whose gradients the backward pass takes: by default, a guess.
    """

    def __init__(
        self,
        request: Request,
        varying: Axes,
        roots: tuple[int, ...] | None,
        untraceable: Collection[type],
        passes: Passes | None,
    ) -> None:
        self.varying = frozenset(() if untraceable else varying)
        self._wanted_roots = roots
        model, inputs = request.model, request.inputs(self.varying)
        request.state.check_hooks()
        self.device = session.device_of([*request.state.tensors, *(x.example for x in inputs)])
        kind = "training" if request.records_gradients else "evaluation"
        with weights.preserved(model):
            request.state.restore()
            held = weights.weights_of(model)
            self._nodes = python_nodes.probe(
                untraceable, lambda: self._run_on_copies(request, held, inputs)
            )
            with python_nodes.in_place_of(untraceable, self._nodes):
                self.stored, graph = session.capture(
                    kind, model, held, inputs, lambda s: self._record(s, request, inputs), passes
                )
        constants = [each["name"] for each in graph.json["weights"] if each["role"] == "constant"]
        self._constants = [graph.tensors[name] for name in constants]
        if request.records_gradients and any(each.requires_grad for each in self._constants):
            raise CaptureError(
                "Cannot capture the model. It uses a tensor that requires a gradient, and is "
                "neither an input nor a parameter. Make it one of those."
            )
        self._constants = [each for each in self._constants if not each.is_inference()]
        self._versions = [each._version for each in self._constants]
        self.stages = _C.Stages(self.stored, str(self.device))
        self.is_random = self.stages.is_random() or bool(self._nodes)
        self._find_uses()

    def is_stale(self) -> bool:
        """Whether a tensor has changed of which the program holds a copy."""
        return [each._version for each in self._constants] != self._versions

    def _run_on_copies(
        self, request: Request, held: list[weights.Weight], inputs: list[Input]
    ) -> None:
        with weights.preserved(request.model), request.state.unchanged():
            for weight in held:
                copy = weight.tensor.clone() if weight.role == "buffer" else weight.tensor
                for holder, key in weight.places:
                    holder[key] = copy
            with forked_generators(self.device), torch.set_grad_enabled(request.records_gradients):
                request.call([each.example.clone() for each in inputs])

    def _record(self, current: session.Session, request: Request, inputs: list[Input]) -> None:
        graph, trace = current.graph, current.tracer
        differentiates = request.records_gradients
        fakes = [current.add_input(x, differentiates and x.example.requires_grad) for x in inputs]
        with request.state.unchanged(), trace.differentiably():
            self.outputs = current.forward(lambda: Outputs(request.call(fakes)))
        tensors = self.outputs.tensors
        for index, (name, tensor) in enumerate(zip(self.outputs.names, tensors, strict=True)):
            is_repeated = name in self.outputs.names[:index]
            graph.add_output(f"{name}.{index}" if is_repeated else name, trace.value_of(tensor))
        self.fixed_outputs = [i for i, each in enumerate(tensors) if not each.requires_grad]
        self.roots = self._wanted_roots or self.outputs.likely_roots()
        self.differentiated: list[int] = []
        if not differentiates:
            return

        graph.begin_stage("backward")
        given = [*current.fakes.items(), *zip((x.name for x in inputs), fakes, strict=True)]
        leaves = [i for i, (_, each) in enumerate(given) if each.requires_grad]
        roots = [tensors[i] for i in self.roots]
        seeds = [
            current.add_shaped(f"gradient.{i}", each.shape, each.dtype, each.device)
            for i, each in zip(self.roots, roots, strict=True)
        ]
        if not (roots and leaves):
            return
        with signature.autocasting(()):
            found = trace.run_traced(
                lambda: trace.gradients(roots, seeds, [given[i][1] for i in leaves])
            )
        for index, gradient in zip(leaves, found, strict=True):
            if gradient is not None:
                self.differentiated.append(index)
                # The mark gives it memory of its own, which autograd then keeps as `grad`.
                graph.add_output(given[index][0], trace.value_of(gradient), of_input=True)

    def _find_uses(self) -> None:
        graph = json.loads(self.stored.text())
        forward, *backward = graph["stages"]
        facts = Analysis(graph)
        held = [each for each in graph["weights"] if each["role"] != "constant"]
        given = [facts.memory(each["value"]) for each in [*held, *forward["inputs"]]]
        outputs = [facts.memory(each["value"]) for each in forward["outputs"]]
        read = facts.memories([operands(node) for stage in backward for node in stage["nodes"]])
        self.changed = [i for i, each in enumerate(given) if each in facts.written]
        self.saved = [i for i, each in enumerate(given + outputs) if each in read]

    def to_save(self, state: signature.ModelState) -> _C.StoredProgram:
        """One with no backward pass gets the weights, so that `fatwood.load` can run it."""
        graph = json.loads(self.stored.text())
        if graph["kind"] == "training":
            return self.stored
        tensors = {each.name: snapshot(each.tensor) for each in state.weights}
        return _C.assemble_program(
            json.dumps(graph | {"kind": "inference"}), self.stored.tensors() | tensors
        )


def capture(
    request: Request,
    varying: Axes,
    roots: tuple[int, ...] | None,
    untraceable: set[type],
    passes: Passes | None,
) -> Captured:
    """Adds to `untraceable` the Functions that turn out to need Python nodes."""
    while True:
        try:
            return Captured(request, varying, roots, untraceable, passes)
        except CaptureError as error:
            function = python_nodes.function_behind(error)
            if varying and not untraceable:
                varying = ()
            elif function and function not in untraceable:
                untraceable.add(function)
            else:
                raise

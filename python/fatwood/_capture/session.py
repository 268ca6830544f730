"""One capture of a model: its weights, its inputs' sizes, and the finished program."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import sympy
import torch

from fatwood import _C, _rows
from fatwood._capture import draws, layouts, rehearsal, state, twin, weights
from fatwood._capture.branches import Choices, Explorer
from fatwood._capture.digest import Digest
from fatwood._capture.dimensions import Dimensions
from fatwood._capture.errors import CaptureError, Retrace
from fatwood._capture.examples import Input
from fatwood._capture.layers import attention
from fatwood._capture.modes import untraced
from fatwood._capture.stand_ins import dense
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer
from fatwood._capture.weights import Weight
from fatwood._graph import Builder, Graph, Node, file
from fatwood._internals import eager
from fatwood._passes import Passes, narrow_weights, optimize
from fatwood._passes.storage import Storage
from fatwood._portable import core

T = TypeVar("T")


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    device = next((each.device for each in tensors if not each.is_cpu), torch.device("cpu"))
    if device.type not in ("cpu", "cuda"):
        raise CaptureError(f"The model or an input is on {device}. Move it to the CPU or to CUDA.")
    return device


@dataclass
class Subject:
    """What is captured, and what its traces have shown so far."""

    kind: str
    model: torch.nn.Module
    held: list[Weight]
    inputs: Collection[Input]
    portable: bool
    storage: Storage
    shared: set[int] = field(default_factory=set)  # The objects that its twin may not copy.
    steady: set[state.Path] = field(default_factory=set)  # What it changes, to no later effect.
    keeps_layouts: bool = False  # It asks about strides, so it gets those of the examples.
    fuses_attention: bool = False  # That with dropout.

    def tensors(self) -> list[torch.Tensor]:
        """Those that have values."""
        held = [weight.tensor for weight in self.held if not weight.tensor.is_meta]
        return [*held, *(x.example for x in self.inputs)]


class Capture(NamedTuple):
    stored: _C.StoredProgram
    graph: Graph  # The first that it holds.
    builder: Builder  # Of the trace that was kept.


class Session:
    """One trace. `model` is the twin to call."""

    def __init__(self, subject: Subject, small: int, choices: Choices) -> None:
        self.graph = Builder(subject.kind)
        self.graph.begin_stage("forward")
        self.device = device_of(subject.tensors())
        if subject.portable:
            core.require_cpu(self.device)
            self.graph.settings["portable"] = True
        if subject.storage.base:
            self.graph.settings["base"] = subject.storage.base
        self.choices = choices
        self.narrows_weights = False
        self.tracer = Tracer(self.graph, self.device, choices)
        self.tracer.questions.on_strides = self._keep_layouts
        self._subject = subject
        self.dimensions = Dimensions(self.tracer, small)
        self._companions: list[Any] = []
        self._forward_watch: state.Watch | None = None
        self._generators = draws.Generators()
        self.fakes = {weight.name: self._stand_in(weight) for weight in subject.held}
        plain = [weight for weight in subject.held if not weights.overrides_ops(weight.tensor)]
        stand_ins = {id(weight.tensor): self.fakes[weight.name] for weight in plain}
        self._twin = twin.Twin(
            subject.model, stand_ins | self._generators.stand_ins, subject.shared
        )
        self.model = self._twin.model
        for weight in subject.held:
            if self.fakes[weight.name].requires_grad:
                for hook in eager.gradient_hooks(weight.tensor):
                    self.fakes[weight.name].register_hook(self.twin_of(hook))
        for module in self.model.modules():
            if isinstance(module, eager.BatchNorm):
                self.tracer.questions.counters.add(id(module.num_batches_tracked))

    def _stand_in(self, weight: Weight) -> torch.Tensor:
        is_trained = self._subject.kind == "training" and weight.role == "parameter"
        if is_trained and weight.subclassed:
            raise CaptureError(
                f"Cannot capture the model. `{weight.subclassed}` is of a subclass of Tensor with "
                "ops of its own, and only plain tensors can be trained. Freeze it."
            )
        if is_trained and eager.has_accumulation_hooks(weight.tensor):
            raise CaptureError(
                f"Cannot capture the model. `{weight.name}` has a hook for its accumulated "
                "gradient, which a program would not call. Remove it, or use register_hook."
            )
        fake = self.tracer.stand_ins.add_weight(
            weight.name, weight.role, weight.tensor, self._subject.keeps_layouts
        ).requires_grad_(is_trained)
        is_parameter = isinstance(weight.tensor, torch.nn.Parameter)
        for name, value in {**vars(weight.tensor), eager.IS_PARAMETER: is_parameter}.items():
            vars(fake).setdefault(name, value)
        return fake

    def _keep_layouts(self) -> None:
        if not self._subject.keeps_layouts:
            with untraced():
                if all(tensor.is_contiguous() for tensor in self._subject.tensors()):
                    return
            self._subject.keeps_layouts = True
            raise Retrace

    def twin_of(self, companion: T) -> T:
        """Of something that runs with the model and may refer to it, such as a loss."""
        self._companions.append(self._twin.of(companion))
        copied: T = self._companions[-1]
        return copied

    def add_input(self, given: Input, requires_grad: bool = False) -> torch.Tensor:
        shape = self.dimensions.shape_of(given, len(self.graph.stage.inputs))
        example = dense(given.example, given.name)
        if weights.overrides_ops(example):
            raise CaptureError(
                f"Cannot capture the model. Its input `{given.name}` is a {type(example).__name__}"
                ", which has ops of its own. Pass plain tensors, and wrap them in the model."
            )
        like = example if self._subject.keeps_layouts else None
        return self.add_shaped(
            given.name, shape, example.dtype, example.device, requires_grad, like
        )

    def add_shaped(
        self,
        name: str,
        shape: Sequence[Any],
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool = False,
        like: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """An input whose sizes are those of tensors in the trace."""
        fake = self.tracer.stand_ins.add_given(name, "input", shape, dtype, device, like)
        return fake.requires_grad_(requires_grad)

    def forward(self, function: Callable[[], T]) -> T:
        """Traces `function`, with what it does to the model's buffers."""

        def again() -> T:
            later = self._watched(function, watch)
            self._take_assigned()
            return later

        if twin.is_generated(self.model) and not self._companions:
            result, assigned = self.tracer.run_traced(function), self._take_assigned()
        else:
            with self._watching() as watch:
                self._forward_watch = watch
                result, assigned = self._watched(function, watch), self._take_assigned()
                if suspects := {*watch.changes(), *watch.clocks()} - self._subject.steady:
                    rehearsal.check(self.graph, self.tracer, watch, result, again)
                    self._subject.steady |= suspects
                    raise Retrace
        for index, old, new in assigned:
            self._write_back(index, old, new)
        return result

    def backward(self, function: Callable[[], T]) -> T:
        """Hooks and autograd.Functions run the user's Python there too."""
        if not self._forward_watch:
            return self.tracer.run_traced(function)
        with self._watching() as watch:
            result = self._watched(function, watch)
            if moved := watch.moves(self._forward_watch):
                raise watch.refusal(moved)
        return result

    @contextlib.contextmanager
    def _watching(self) -> Iterator[state.Watch]:
        watch = state.Watch(self._twin, self._generators, self._subject.shared)
        with contextlib.closing(watch):
            watch.add([self.model, *self._companions])
            yield watch

    def _watched(self, function: Callable[[], T], watch: state.Watch) -> T:
        def run() -> T:
            with watch.running():
                return function()

        return self.tracer.run_traced(run)

    def _take_assigned(self) -> list[tuple[int, torch.Tensor, Any]]:
        """The weights that the model has assigned to, by index. It gets their stand-ins back."""
        found = {}
        for index, weight in enumerate(self._subject.held):
            for original, key in weight.places:
                holder, fake = self._twin.of(original), self.fakes[weight.name]
                if holder is not original and holder.get(key) is not fake:
                    found[weight.name] = index, fake, holder.get(key)
                    holder[key] = fake
        return list(found.values())

    def digest(self, sizes_of: dict[Any, Any] | None = None) -> object:
        graph = self.graph.build()
        return Digest(graph, sizes_of).of(graph.nodes, graph.returned), graph.python

    def _write_back(self, index: int, old: torch.Tensor, new: Any) -> None:
        """The model assigned to a buffer. Its other code keeps a copy of the old values."""
        weight = self.graph.weights[index]
        same = isinstance(new, torch.Tensor) and (new.dtype, new.shape) == (old.dtype, old.shape)
        if weight.role != "buffer" or not same:
            raise CaptureError(
                f"The model replaces `{weight.name}`, and a program can replace only a buffer, "
                "with a tensor of the same type and shape."
            )
        source, copy = self.tracer.value_of(new), weight.value
        buffer = self.graph.value(copy.dtype, copy.shape, copy.strides)
        self.graph.weights[index] = replace(weight, value=buffer)
        self.graph.stage.nodes.insert(0, Node("aten::clone", [buffer], [copy]))
        self.graph.add_node("aten::copy_", buffer, source, results=[None])

    def admit_batch_of_one(self, trace_as_one: Callable[[dict[Any, Any]], "Session"]) -> None:
        """Libraries test for a batch of 1 to skip an expand. Where that is all, the guard goes."""
        shapes, batch = self.tracer.shapes, self.dimensions.batch()
        ones = {batch: sympy.Integer(1)}
        refusing = [test for test in shapes.tests if test[0].xreplace(ones) == sympy.false]
        if not refusing:
            return
        try:
            other = trace_as_one(ones)
        except CaptureError:
            return
        ours = {condition for condition, _ in self.tracer.guards()}
        if other.digest(ones) == self.digest(ones) and all(
            x in ours for x, _ in other.tracer.guards()
        ):
            shapes.tests = [test for test in shapes.tests if test not in refusing] + [
                (sympy.Or(condition, sympy.Eq(batch, 1)), source)
                for condition, source in refusing
                if condition not in (sympy.Ne(batch, 1), batch > 1, batch >= 2)
            ]

    def finish(self, passes: Passes) -> tuple[Capture, bool]:
        """Also tells whether the program takes the examples themselves."""
        graph, fits = self.dimensions.settle(self.graph.build())
        layouts.check(graph, (x.name for x in self._subject.held if not x.tensor.is_contiguous()))
        storage = self._subject.storage
        stored = [x for x in graph.weights if graph.stores(x) or storage.holds(x)]
        copies = {weight.name: weights.snapshot(graph.tensors[weight.name]) for weight in stored}
        graph = replace(graph, tensors=copies)
        try:
            graph = optimize(
                narrow_weights.narrow(graph) if self.narrows_weights else graph, passes, storage
            )
            if graph.kind == "inference":
                graph = _rows.with_proof(graph)
            return Capture(file.assemble(graph), graph, self.graph), fits
        except _C.FormatError as error:
            raise CaptureError(f"Cannot capture the model. {error}") from None


def capture(
    kind: str,
    model: torch.nn.Module,
    held: list[Weight],
    inputs: Collection[Input],
    record: Callable[[Session], None],
    passes: Passes | None,
    portable: bool = False,
    storage: Storage | None = None,
) -> Capture:
    """Has `record` fill a session.

    A size of 1 in an example may be a batch, or may be there to broadcast. So this tries it as
    varying in all inputs, then in the first alone, and then in none.
    """
    subject = Subject(kind, model, held, inputs, portable, storage or Storage())
    passes = passes or Passes()
    # An exported program keeps torch's draws. CUDA's own kernels already draw from a counter.
    if kind == "inference" or device_of(subject.tensors()).type != "cpu":
        passes = replace(passes, fuse_dropout=False)
    subject.fuses_attention = passes.fuse_dropout

    def unfuse_attention() -> None:
        subject.fuses_attention = False
        raise Retrace

    def trace(small: int, choices: Choices, ones: dict[Any, Any] | None = None) -> Session:
        while True:
            with contextlib.suppress(Retrace):
                choices.asked.clear()
                session = Session(subject, small, choices)
                session.tracer.shapes.as_one = ones or {}
                with attention.fused(unfuse_attention if subject.fuses_attention else None):
                    record(session)
                return session

    def attempt(small: int) -> tuple[Session, Capture, bool]:
        explorer = Explorer(functools.partial(trace, small))
        session = explorer.explore()
        session.admit_batch_of_one(functools.partial(trace, small, session.choices.again()))
        finished, fits = session.finish(passes)
        stored = finished.stored
        for other in explorer.alternatives if kind == "inference" else ():
            with contextlib.suppress(CaptureError, ValueError):  # Its guard then refuses that way.
                stored = _C.join_programs([stored, other.finish(passes)[0].stored])
        return session, finished._replace(stored=stored), fits

    has_small = any(
        0 in given.sizes and len(given.example) < 2 and not given.sizes[0].required
        for given in inputs
    )
    outcomes: list[tuple[Capture, Session]] = []
    for small in sorted({len(inputs), 1, 0}, reverse=True) if has_small else [0]:
        try:
            with ONE_AT_A_TIME, torch.inference_mode(False):
                session, finished, fits = attempt(small)
        except CaptureError:
            if small == 0 and not outcomes:
                raise
            continue
        outcomes.insert(0 if fits else len(outcomes), (finished, session))
        if fits:
            break
    finished, session = outcomes[0]
    if portable:
        core.require_portable(finished.stored)
    for text in session.dimensions.warnings:
        warnings.warn(text, stacklevel=6 if kind == "inference" else 5)
    return finished

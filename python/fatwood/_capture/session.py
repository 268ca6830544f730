"""One capture of a model: its weights, its inputs' sizes, and the finished program."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sympy
import torch

from fatwood import _C
from fatwood._capture import draws, rehearsal, state, twin, weights
from fatwood._capture.branches import Choices, Explorer
from fatwood._capture.digest import Digest
from fatwood._capture.dimensions import Dimensions
from fatwood._capture.errors import CaptureError, Retrace
from fatwood._capture.examples import Input
from fatwood._capture.graph import Graph, reference
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer, dense, expression, untraced
from fatwood._capture.weights import Weight
from fatwood._internals import eager
from fatwood._passes import Passes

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
    shared: set[int] = field(default_factory=set)  # The objects that its twin may not copy.
    steady: set[state.Path] = field(default_factory=set)  # What it changes, to no later effect.
    keeps_layouts: bool = False  # It asks about strides, so it gets those of the examples.

    def tensors(self) -> list[torch.Tensor]:
        return [*(weight.tensor for weight in self.held), *(x.example for x in self.inputs)]


class Session:
    """One trace. `model` is the twin to call."""

    def __init__(self, subject: Subject, small: int, choices: Choices) -> None:
        self.graph = Graph(subject.kind)
        self.graph.begin_stage("forward")
        self.device = device_of(subject.tensors())
        self.choices = choices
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
        binding = self.graph.add_weight(weight.name, weight.role, weight.tensor)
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
        fake = self.tracer.stand_in(binding, weight.tensor, is_trained, self._subject.keeps_layouts)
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
        shape = self.dimensions.shape_of(given, len(self.graph.stage["inputs"]))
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
        binding = self.graph.add_input(name, self.graph.value(dtype, list(map(expression, shape))))
        return self.tracer.tensor(binding, shape, dtype, device, requires_grad, like)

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
        for binding, old, new in assigned:
            self._write_back(binding, old, new)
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

    def _take_assigned(self) -> list[tuple[dict[str, Any], torch.Tensor, Any]]:
        """The weights that the model has assigned to. It gets their stand-ins back."""
        found = {}
        for weight, binding in zip(self._subject.held, self.graph.json["weights"], strict=False):
            for original, key in weight.places:
                holder, fake = self._twin.of(original), self.fakes[weight.name]
                if holder is not original and holder.get(key) is not fake:
                    found[weight.name] = binding, fake, holder.get(key)
                    holder[key] = fake
        return list(found.values())

    def digest(self, sizes_of: dict[Any, Any] | None = None) -> object:
        stages = self.graph.json["stages"]
        nodes = [node for stage in stages for node in stage["nodes"]]
        outputs = [reference(output) for stage in stages for output in stage["outputs"]]
        return Digest(self.graph, sizes_of).of(nodes, outputs), self.graph.json.get("python")

    def _write_back(self, weight: dict[str, Any], old: torch.Tensor, new: Any) -> None:
        """The model assigned to a buffer. Its other code keeps a copy of the old values."""
        same = isinstance(new, torch.Tensor) and (new.dtype, new.shape) == (old.dtype, old.shape)
        if weight["role"] != "buffer" or not same:
            raise CaptureError(
                f"The model replaces `{weight['name']}`, and a program can replace only a buffer, "
                "with a tensor of the same type and shape."
            )
        source = reference(self.tracer.value_of(new))
        copy = {key: weight[key] for key in ("value", "type", "shape")}
        self.tracer.rename(old, copy)
        weight["value"] = self.graph.value(old.dtype, ())["value"]
        nodes = self.graph.stage["nodes"]
        self.graph.add_node("aten::clone", reference(weight), results=[copy])
        nodes.insert(0, nodes.pop())
        self.graph.add_node("aten::copy_", reference(weight), source, results=[None])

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

    def finish(self, passes: Passes) -> tuple[_C.StoredProgram, bool]:
        """Also tells whether the program takes the examples themselves."""
        encoder, fits = self.dimensions.settle(self.graph.json["stages"])
        try:
            return self.graph.assemble(passes, encoder), fits
        except _C.FormatError as error:
            raise CaptureError(f"Cannot capture the model. {error}") from None


def capture(
    kind: str,
    model: torch.nn.Module,
    held: list[Weight],
    inputs: Collection[Input],
    record: Callable[[Session], None],
    passes: Passes | None,
) -> tuple[_C.StoredProgram, Graph]:
    """Has `record` fill a session.

    A size of 1 in an example may be a batch, or may be there to broadcast. So this tries it as
    varying in all inputs, then in the first alone, and then in none.
    """
    subject = Subject(kind, model, held, inputs)

    def trace(small: int, choices: Choices, ones: dict[Any, Any] | None = None) -> Session:
        while True:
            with contextlib.suppress(Retrace):
                choices.asked.clear()
                session = Session(subject, small, choices)
                session.tracer.shapes.as_one = ones or {}
                record(session)
                return session

    def attempt(small: int) -> tuple[Session, _C.StoredProgram, bool]:
        explorer = Explorer(functools.partial(trace, small))
        session = explorer.explore()
        session.admit_batch_of_one(functools.partial(trace, small, session.choices.again()))
        stored, fits = session.finish(passes or Passes())
        for other in explorer.alternatives if kind == "inference" else ():
            with contextlib.suppress(CaptureError, ValueError):  # Its guard then refuses that way.
                stored = _C.join_programs([stored, other.finish(passes or Passes())[0]])
        return session, stored, fits

    has_small = any(
        0 in given.sizes and len(given.example) < 2 and not given.sizes[0].required
        for given in inputs
    )
    outcomes: list[tuple[_C.StoredProgram, Session]] = []
    for small in sorted({len(inputs), 1, 0}, reverse=True) if has_small else [0]:
        try:
            with ONE_AT_A_TIME, torch.inference_mode(False):
                session, stored, fits = attempt(small)
        except CaptureError:
            if small == 0 and not outcomes:
                raise
            continue
        outcomes.insert(0 if fits else len(outcomes), (stored, session))
        if fits:
            break
    stored, session = outcomes[0]
    for text in session.dimensions.warnings:
        warnings.warn(text, stacklevel=4 if kind == "inference" else 5)
    return stored, session.graph

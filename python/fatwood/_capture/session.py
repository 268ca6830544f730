"""One capture of a model: its weights, its inputs' sizes, and the finished program."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sympy
import torch
from torch.utils._pytree import tree_leaves

from fatwood import _C
from fatwood._capture import draws, sizes, state, twin, weights
from fatwood._capture.branches import Choices, Explorer
from fatwood._capture.digest import Digest
from fatwood._capture.errors import CaptureError, Retrace
from fatwood._capture.examples import Input, Size
from fatwood._capture.graph import Graph, reference
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer, dense, expression, is_traced, untraced
from fatwood._capture.weights import Weight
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
    """One trace. `model` is the twin to call.

    A batch of 0 or 1 is traced as 2 in the first `small` inputs, and is fixed in the others.
    """

    def __init__(self, subject: Subject, small: int, choices: Choices) -> None:
        self.graph = Graph(subject.kind)
        self.graph.begin_stage("forward")
        self.device = device_of(subject.tensors())
        self.choices = choices
        self.tracer = Tracer(self.graph, self.device, choices)
        self.tracer.questions.on_strides = self._keep_layouts
        self.warnings: list[str] = []
        self._subject = subject
        self._small = small
        self._roots: dict[str, tuple[Any, int]] = {}
        self._names: dict[Any, str] = {}
        self._varying: list[tuple[Input, int, Size, Any]] = []
        self._declared: list[sizes.Guard] = []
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
                for hook in (weight.tensor._backward_hooks or {}).values():
                    self.fakes[weight.name].register_hook(self.twin_of(hook))
        for module in self.model.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                self.tracer.questions.counters.add(id(module.num_batches_tracked))

    def _stand_in(self, weight: Weight) -> torch.Tensor:
        binding = self.graph.add_weight(weight.name, weight.role, weight.tensor)
        is_trained = self._subject.kind == "training" and weight.role == "parameter"
        if is_trained and weight.subclassed:
            raise CaptureError(
                f"Cannot capture the model. `{weight.subclassed}` is of a subclass of Tensor with "
                "ops of its own, and only plain tensors can be trained. Freeze it."
            )
        if is_trained and weight.tensor._post_accumulate_grad_hooks:
            raise CaptureError(
                f"Cannot capture the model. `{weight.name}` has a hook for its accumulated "
                "gradient, which a program would not call. Remove it, or use register_hook."
            )
        fake = self.tracer.stand_in(binding, weight.tensor, is_trained, self._subject.keeps_layouts)
        is_parameter = isinstance(weight.tensor, torch.nn.Parameter)
        for name, value in {**vars(weight.tensor), "_is_param": is_parameter}.items():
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
        shape = list(given.example.shape)
        takes_small = len(self.graph.stage["inputs"]) < self._small
        for index, size in given.sizes.items():
            if shape[index] >= 2 or (takes_small and index == 0) or size.required:
                shape[index] = self._vary(size, shape[index], given.name)
            self._varying.append((given, index, size, expression(shape[index])))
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

    def _vary(self, size: Size, example: int, name: str) -> Any:
        root, remainder = divmod(example - size.shift, size.scale)
        if size.root is None:
            symbol = self.tracer.symbol(max(example, 2))
        else:
            if size.root not in self._roots:
                self._roots[size.root] = (self.tracer.symbol(max(root, 2)), root)
                self._names[expression(self._roots[size.root][0])] = size.root
            if remainder or self._roots[size.root][1] != root:
                raise ValueError(
                    f"`{name}` has a size of {example}, which does not fit the Dim `{size.root}` "
                    f"at {self._roots[size.root][1]}. Make the examples agree."
                )
            symbol = self._roots[size.root][0] * size.scale + size.shift
        if size.low:
            self._declared.append((sympy.Ge(expression(symbol), size.low), "dynamic_shapes"))
        if size.high is not None:
            self._declared.append((sympy.Le(expression(symbol), size.high), "dynamic_shapes"))
        return symbol

    def forward(self, function: Callable[[], T]) -> T:
        """Traces `function`, with what it does to the model's buffers."""
        if twin.is_generated(self.model) and not self._companions:
            result, assigned = self.tracer.run_traced(function), self._take_assigned()
        else:
            with self._watching() as watch:
                self._forward_watch = watch
                result, assigned = self._watched(function, watch), self._take_assigned()
                if suspects := {*watch.changes(), *watch.clocks()} - self._subject.steady:
                    self._call_again(function, watch, result)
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

    def _call_again(self, function: Callable[[], Any], watch: state.Watch, result: Any) -> None:
        """Refuses a model unless its next call does the same, and leaves what this one left."""
        stage = self.graph.stage

        def take(returned: Any) -> tuple[int, list[Any]]:
            tensors = [x for x in tree_leaves(returned) if isinstance(x, torch.Tensor)]
            outputs, stage["outputs"] = stage["outputs"], []
            values = [*outputs, *map(self.tracer.value_of, tensors)]
            plain = [x for x in tree_leaves(returned) if isinstance(x, twin.PLAIN)]
            return len(stage["nodes"]), [*map(reference, values), *plain]

        def of_an_earlier_call(tensor: torch.Tensor) -> torch.Tensor:
            is_weight = any(tensor is fake for fake in self.fakes.values())
            if is_weight or not (is_traced(tensor) and so_far.varies(self.tracer.value_of(tensor))):
                return tensor
            binding = self.graph.value(tensor.dtype, ())
            return self.tracer.tensor(binding, tensor.shape, tensor.dtype, tensor.device, False)

        end, outputs = take(result)
        (so_far := Digest(self.graph)).of(stage["nodes"], [])
        watch.replace_tensors(of_an_earlier_call)
        left = watch.changes()
        suspects = [*left, *watch.clocks()]
        try:
            later_outputs = take(self._watched(function, watch))[1]
        except CaptureError as error:
            raise watch.refusal(suspects) from error
        self._take_assigned()
        now, digest = watch.changes(), Digest(self.graph)
        if moving := [path for path in left | now if left.get(path) != now.get(path)]:
            raise watch.refusal(moving)
        first = digest.of(stage["nodes"][:end], outputs)
        if first != digest.of(stage["nodes"][end:], later_outputs):
            raise watch.refusal(suspects)

    def digest(self, sizes_of: dict[Any, Any] | None = None) -> object:
        stages = self.graph.json["stages"]
        nodes = [node for stage in stages for node in stage["nodes"]]
        outputs = [reference(output) for stage in stages for output in stage["outputs"]]
        return Digest(self.graph, sizes_of).of(nodes, outputs), self.graph.json.get("python")

    def admit_batch_of_one(self, trace_as_one: Callable[[dict[Any, Any]], "Session"]) -> None:
        """Libraries test for a batch of 1 to skip an expand. Where that is all, the guard goes."""
        shapes = self.tracer.shapes
        firsts = (size for _, axis, _, size in self._varying if axis == 0)
        ones = {
            self.tracer.solve(x): sympy.Integer(1) for x in firsts if isinstance(x, sympy.Symbol)
        }
        ones = {symbol: one for symbol, one in ones.items() if symbol.is_Symbol}
        refusing = [test for test in shapes.tests if test[0].xreplace(ones) == sympy.false]
        if len(ones) != 1 or not refusing:
            return
        try:
            other = trace_as_one(ones)
        except CaptureError:
            return
        ours = {condition for condition, _ in self.tracer.guards()}
        if other.digest(ones) == self.digest(ones) and all(
            x in ours for x, _ in other.tracer.guards()
        ):
            (batch,) = ones
            shapes.tests = [test for test in shapes.tests if test not in refusing] + [
                (sympy.Or(condition, sympy.Eq(batch, 1)), source)
                for condition, source in refusing
                if condition not in (sympy.Ne(batch, 1), batch > 1, batch >= 2)
            ]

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

    def _solutions(self) -> dict[Any, Any]:
        """Each symbol in terms of those that stand alone in the inputs' shapes."""
        symbols = [s for *_, size in self._varying for s in getattr(size, "free_symbols", ())]
        solved = {symbol: self.tracer.solve(symbol) for symbol in symbols}
        shapes = [sympy.sympify(size).xreplace(solved) for *_, size in self._varying]
        for shape in shapes:
            for root in [] if shape.is_Symbol else shape.free_symbols - set(shapes):
                # Only a multiple of it is a size, as with 2 * Dim("half").
                own = sympy.Symbol(f"{root}'", integer=True)
                scale, shift = shape.coeff(root), shape.subs(root, 0)
                if all(own not in each.free_symbols for each in solved.values()):
                    self._declared.append((sympy.Eq((own - shift) % scale, 0), "dynamic_shapes"))
                    change = {root: (own - shift) / scale}
                    solved = {key: each.xreplace(change) for key, each in solved.items()}
        return solved

    def finish(self, passes: Passes) -> tuple[_C.StoredProgram, bool]:
        """Also tells whether the program takes the examples themselves."""
        solved = self._solutions()
        guards = [(each.xreplace(solved), s) for each, s in self._declared + self.tracer.guards()]
        guards = [guard for guard in guards if guard[0] != sympy.true]
        examples: dict[Any, Any] = {}
        fits = True
        for given, index, size, traced in self._varying:
            final, example = sympy.sympify(traced).xreplace(solved), given.example.shape[index]
            if final.is_Number:
                self._report_fixed(given, index, size, traced)
            if final.is_Number or final.is_Symbol:
                fits &= examples.setdefault(final, final if final.is_Number else example) == example
        fits &= all(condition.subs(examples) != sympy.false for condition, _ in guards)

        sizes.place_guards(self.graph.json["stages"], guards, solved)
        try:
            return self.graph.assemble(passes, sizes.Encoder(solved, self._names)), fits
        except _C.FormatError as error:
            raise CaptureError(f"Cannot capture the model. {error}") from None

    def _report_fixed(self, given: Input, index: int, size: Size, traced: Any) -> None:
        symbols: set[Any] = getattr(traced, "free_symbols", set())
        equalities = (
            s for c, s in self.tracer.guards() if c.is_Equality and c.free_symbols & symbols
        )
        source = next(equalities, "")
        text = (
            f"The model fixes dimension {index} of `{given.name}` at {given.example.shape[index]}"
            f"{f' ({source})' if source else ''}, as len(), int() and a loop over it do."
        )
        if size.required:
            raise CaptureError(f"{text} Use its `shape` there, or leave it out of dynamic_shapes.")
        if size.expected:
            self.warnings.append(f"{text} If that is meant, give dynamic_shapes without it.")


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
    for text in session.warnings:
        warnings.warn(text, stacklevel=4 if kind == "inference" else 5)
    return stored, session.graph

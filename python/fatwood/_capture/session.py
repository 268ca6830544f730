"""One capture of a model: its weights, its inputs' sizes, and the finished program."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import sympy
import torch

from fatwood import _C
from fatwood._capture import sizes, weights
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Input, Size
from fatwood._capture.graph import Graph, reference
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer, dense, expression
from fatwood._capture.weights import Weight
from fatwood._passes import Passes

T = TypeVar("T")


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    device = next((each.device for each in tensors if not each.is_cpu), torch.device("cpu"))
    if device.type not in ("cpu", "cuda"):
        raise CaptureError(f"The model or an input is on {device}. Move it to the CPU or to CUDA.")
    return device


class Session:
    """A batch of 0 or 1 is traced as 2 in the first `small` inputs, and is fixed in the others."""

    def __init__(
        self,
        kind: str,
        model: torch.nn.Module,
        held: list[Weight],
        device: torch.device,
        small: int,
    ) -> None:
        self.graph = Graph(kind)
        self.graph.begin_stage("forward")
        self.device = device
        self.tracer = Tracer(self.graph, device)
        self.warnings: list[str] = []
        self._model = model
        self._small = small
        self._held = held
        self._roots: dict[str, tuple[Any, int]] = {}
        self._names: dict[Any, str] = {}
        self._varying: list[tuple[Input, int, Size, Any]] = []
        self._declared: list[sizes.Guard] = []
        self.fakes: dict[str, torch.Tensor] = {}
        for weight in held:
            binding = self.graph.add_weight(weight.name, weight.role, weight.tensor)
            is_trained = kind == "training" and weight.role == "parameter"
            self.fakes[weight.name] = self.tracer.stand_in(binding, weight.tensor, is_trained)
            for holder, key in weight.places:
                holder[key] = self.fakes[weight.name]

    def add_input(self, given: Input, requires_grad: bool = False) -> torch.Tensor:
        shape = list(given.example.shape)
        takes_small = len(self.graph.stage["inputs"]) < self._small
        for index, size in given.sizes.items():
            if shape[index] >= 2 or (takes_small and index == 0) or size.required:
                shape[index] = self._vary(size, shape[index], given.name)
            self._varying.append((given, index, size, expression(shape[index])))
        example = dense(given.example, given.name)
        return self.add_shaped(given.name, shape, example.dtype, example.device, requires_grad)

    def add_shaped(
        self,
        name: str,
        shape: Sequence[Any],
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool = False,
    ) -> torch.Tensor:
        """An input whose sizes are those of tensors in the trace."""
        binding = self.graph.add_input(name, self.graph.value(dtype, list(map(expression, shape))))
        return self.tracer.tensor(binding, shape, dtype, device, requires_grad)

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
        before = weights.plain_tensors(self._model)
        result = self.tracer.run_traced(function)
        after = weights.plain_tensors(self._model)
        for name, tensor in before.items():
            if after.get(name) is not tensor and self.tracer.has_read(tensor):
                raise CaptureError(
                    f"The model reads and replaces its attribute `{name}`, and a program keeps "
                    "only parameters and buffers between calls. Make it one with register_buffer."
                )
        for weight, binding in zip(self._held, list(self.graph.json["weights"]), strict=False):
            for holder, key in weight.places:
                if holder.get(key) is not self.fakes[weight.name]:
                    self._write_back(binding, self.fakes[weight.name], holder.get(key))
                    break
        return result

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
    device = device_of([*(each.tensor for each in held), *(each.example for each in inputs)])
    has_small = any(
        0 in given.sizes and len(given.example) < 2 and not given.sizes[0].required
        for given in inputs
    )
    outcomes: list[tuple[_C.StoredProgram, Session]] = []
    for small in sorted({len(inputs), 1, 0}, reverse=True) if has_small else [0]:
        try:
            with ONE_AT_A_TIME, weights.preserved(model), torch.inference_mode(False):
                session = Session(kind, model, held, device, small)
                record(session)
                stored, fits = session.finish(passes or Passes())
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

"""An ONNX model as an nn.Module, which is what the one capture path takes."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import onnx
import torch

from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Examples, Size
from fatwood.onnx import _checks, _tensors, _values
from fatwood.onnx._errors import UnsupportedError, shown
from fatwood.onnx._interpreter import Interpreter

T = TypeVar("T")

# Tracing needs a value for each symbolic size: for dimension 0, and for the others. A batch of 1
# is fixed, for models that call it symbolic and still reshape to it.
_GUESSES = ((2, 32), (2, 224), (1, 32), (1, 224))
_NO_NAMES = ("", "?", "-1", "None")


class NeedsValuesError(CaptureError):
    """The model can be captured only once the values of `inputs` are known."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


def _tensors_in(value: Any, owner: str) -> Any:
    if isinstance(value, list):
        return [_tensors_in(each, owner) for each in value]
    is_ready = value is None or isinstance(value, torch.Tensor)
    return value if is_ready else _tensors.from_numpy(value, owner)


def _symbol(dim: onnx.TensorShapeProto.Dimension) -> str | None:
    return None if dim.dim_param in _NO_NAMES else shown(dim.dim_param)[1:-1]


def _varying(info: onnx.ValueInfoProto) -> dict[int, str | None]:
    dims = enumerate(info.type.tensor_type.shape.dim)
    return {
        i: _symbol(dim) for i, dim in dims if dim.dim_value < 0 or not dim.HasField("dim_value")
    }


def _guess(info: onnx.ValueInfoProto, guess: tuple[int, int], chosen: dict[str, int]) -> Any:
    owner = f"The input {shown(info.name)}"
    if not info.type.tensor_type.HasField("shape"):
        raise UnsupportedError(
            f"{owner} is a sequence, is optional or has no shape. Give example_inputs."
        )
    shape = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
    for axis, name in _varying(info).items():
        # Decoders' masks have names such as "past_sequence_length + 1".
        terms = re.split(r"\s*\+\s*", name) if name else []
        sizes = (
            int(term) if term.isdecimal() else chosen.setdefault(term, guess[axis > 0])
            for term in terms
        )
        shape[axis] = sum(sizes) if name else guess[axis > 0]
    _tensors.check_shape(shape, owner)
    dtype = _tensors.dtype_of(info.type.tensor_type.elem_type, owner)
    return torch.empty((), dtype=dtype).expand(shape)


class Model(torch.nn.Module):
    """Its initializers are constants, until `hold` makes some of them weights."""

    def __init__(self, proto: onnx.ModelProto, allow_unreleased_opsets: bool) -> None:
        super().__init__()
        _checks.check(proto, allow_unreleased_opsets)
        self.proto = proto
        self.constants = _tensors.initializers(proto.graph)
        self.inputs = [each for each in proto.graph.input if each.name not in self.constants]
        self.outputs = [each.name for each in proto.graph.output]
        self.follows_mode = False  # Whether eval mode turns dropout and batch statistics off.
        self.shape_outputs: Callable[[list[Any]], Any] = tuple
        self._inputs_read: set[str] = set()

    def fix(self, values: Mapping[str, Any]) -> None:
        names = [each.name for each in self.proto.graph.input]
        for name, value in values.items():
            if name not in names:
                raise ValueError(f"constants has {shown(name)}, and the inputs are {names}.")
            info = self.proto.graph.input[names.index(name)]
            dtype = _tensors.dtype_of(info.type.tensor_type.elem_type, f"The input {shown(name)}")
            self.constants[name] = _tensors_in(value, name).detach().cpu().to(dtype)
        self.inputs = [each for each in self.inputs if each.name not in values]

    def hold(self, names: Collection[str]) -> None:
        """Straight into the dict, since register_parameter refuses the dots in ONNX's names."""
        for name in [each for each in self.constants if each in names]:
            tensor = self.constants.pop(name)
            self._parameters[name] = torch.nn.Parameter(tensor, tensor.is_floating_point())

    def large_constants(self) -> list[str]:
        return [name for name, each in self.constants.items() if each.numel() > _values.SMALL]

    def forward(self, /, **inputs: Any) -> Any:
        weights = set(map(id, self._parameters.values()))
        interpreter = Interpreter(self.proto, self.training if self.follows_mode else None, weights)
        try:
            given = {**self.constants, **self._parameters}
            return self.shape_outputs(interpreter.run_model(given, inputs, self.outputs))
        finally:
            self._inputs_read.update(interpreter.inputs_read)

    __call__ = forward  # An input may be named "self".

    def _examples(self, values: Sequence[Any], are_guessed: bool) -> Examples:
        named = {each.name: value for each, value in zip(self.inputs, values, strict=True)}
        examples = Examples(self, named, None, None)
        varying = {each.name: _varying(each) for each in self.inputs}
        for each in examples.inputs:
            for axis, name in varying.get(each.name, {}).items():
                if axis < each.example.dim() and not (are_guessed and each.example.size(axis) < 2):
                    each.sizes[axis] = Size(name, required=are_guessed)
        return examples

    def _given(self, example_inputs: Any) -> list[Any]:
        names = [each.name for each in self.inputs]
        if isinstance(example_inputs, Mapping):
            fits = example_inputs.keys() == set(names)
            values = [example_inputs.get(name) for name in names]
        else:
            is_several = isinstance(example_inputs, tuple | list)
            values = list(example_inputs) if is_several else [example_inputs]
            fits = len(values) == len(names)
        if not fits:
            raise TypeError(f"example_inputs must have one value for each of {names}.")
        pairs = zip(values, names, strict=True)
        return [_tensors_in(value, f"The input {shown(name)}") for value, name in pairs]

    def capture(self, example_inputs: Any, function: Callable[[Examples], T]) -> T:
        """Calls `function` with examples: those given, or guesses until one suits the model."""
        is_guessing = example_inputs is None and any(map(_varying, self.inputs))
        failures: list[CaptureError] = []
        for guess in _GUESSES if is_guessing else _GUESSES[:1]:
            chosen: dict[str, int] = {}
            if example_inputs is None:
                values = [_guess(each, guess, chosen) for each in self.inputs]
            else:
                values = self._given(example_inputs)
            try:
                return function(self._examples(values, is_guessing))
            except UnsupportedError:
                raise
            except CaptureError as error:
                failures.append(error)
        text = str(failures[0])
        if is_guessing:
            text += (
                "\nIts symbolic sizes were guessed. Give example_inputs, with sizes that it takes."
            )
        if names := sorted(self._inputs_read):
            fix = f"Its shapes or its path depend on the inputs {names}. Fix them with `constants`."
            raise NeedsValuesError(f"{text}\n{fix}", names) from failures[0]
        raise CaptureError(text) from failures[0]

"""An ONNX model as an nn.Module, which is what the one capture path takes."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import onnx
import torch

from fatwood._capture import suppositions
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Examples, Size
from fatwood._internals import eager
from fatwood.onnx import _checks, _draws, _files, _inputs, _tensors, _values
from fatwood.onnx._errors import UnsupportedError, shown
from fatwood.onnx._inputs import Axis
from fatwood.onnx._interpreter import Interpreter
from fatwood.onnx._paths import Path
from fatwood.onnx._search import Search

T = TypeVar("T")


class NeedsValuesError(CaptureError):
    """The model can be captured only once the values of `inputs` are known."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


class StateError(UnsupportedError):
    """An output cannot be an input's next value."""


def _zeros(info: onnx.ValueInfoProto, like: torch.Tensor) -> torch.Tensor:
    """A size that varies, such as the batch, is 1."""
    return like.new_zeros([size.dim_value or 1 for size in info.type.tensor_type.shape.dim])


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
        self._path = Path()
        self._carried: dict[str, str] = {}  # By input: the output that is its next value.
        if _draws.has_seeds(proto):
            self.register_buffer(_draws.CALLS, torch.zeros((), dtype=torch.int64), False)

    def fix(self, values: Mapping[str, Any]) -> None:
        names = [each.name for each in self.proto.graph.input]
        for name, value in values.items():
            if name not in names:
                raise ValueError(f"constants has {shown(name)}, and the inputs are {names}.")
            info = self.proto.graph.input[names.index(name)]
            dtype = _tensors.dtype_of(info.type.tensor_type.elem_type, f"The input {shown(name)}")
            self.constants[name] = _inputs.tensors_in(value, name).detach().cpu().to(dtype)
        self.inputs = [each for each in self.inputs if each.name not in values]

    def carry(self, pairs: Mapping[str, str]) -> None:
        """Makes buffers of those inputs. Each starts as the constant of its name, or as zeros."""
        infos = {info.name: info for info in self.proto.graph.input}
        for name, output in pairs.items():
            if name not in infos or output not in self.outputs:
                raise ValueError(
                    f"state has {shown(name)}: {shown(output)}. Give inputs from {list(infos)}, "
                    f"each with the output from {self.outputs} that is its next value."
                )
            if name in self.constants:
                eager.buffers_of(self)[name] = self.constants.pop(name).clone()
            elif _inputs.has_shape(infos[name]):
                eager.buffers_of(self)[name] = _zeros(infos[name], _inputs.blank(infos[name]))
            else:
                raise ValueError(f"{shown(name)} has no shape. Give its first value in constants.")
        self._carried = dict(pairs)
        self.inputs = [info for info in self.inputs if info.name not in pairs]
        self.outputs = [name for name in self.outputs if name not in pairs.values()]

    def hold(self, names: Collection[str]) -> None:
        """Straight into the dict, since register_parameter refuses the dots in ONNX's names."""
        for name in [each for each in self.constants if each in names]:
            tensor = self.constants.pop(name)
            eager.parameters_of(self)[name] = torch.nn.Parameter(tensor, tensor.is_floating_point())

    def large_constants(self) -> list[str]:
        return [name for name, each in self.constants.items() if each.numel() > _values.SMALL]

    def share(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Gives up its own copies of the weights, for a program's."""
        for name, weight in eager.parameters_of(self).items():
            if weight is not None and name in tensors and tensors[name].is_cpu:
                weight.data = tensors[name]
        graph, old = onnx.GraphProto(node=self.proto.graph.node, input=self.inputs), self.proto
        self.proto = onnx.ModelProto(
            graph=graph, opset_import=old.opset_import, functions=old.functions
        )
        self.inputs = list(self.proto.graph.input)

    def run(self, inputs: Mapping[str, Any], path: Path, calls: torch.Tensor | None) -> Any:
        weights = set(map(id, eager.parameters_of(self).values()))
        mode = self.training if self.follows_mode else None
        interpreter = Interpreter(self.proto, mode, weights, path, _draws.Draws(calls))
        given = {**self.constants, **eager.parameters_of(self)}
        state: dict[str, Any] = {name: eager.buffers_of(self)[name] for name in self._carried}
        inputs = {**inputs, **{name: buffer.clone() for name, buffer in state.items()}}
        results = interpreter.run_model(given, inputs, [*self.outputs, *self._carried.values()])
        for (name, buffer), value in zip(state.items(), results[len(self.outputs) :], strict=True):
            if value.shape != buffer.shape:
                raise StateError(
                    f"The state {shown(name)} has the shape {list(buffer.shape)}, and its next "
                    f"value has {list(value.shape)}. Give its first value in constants, if it "
                    "keeps a shape."
                )
            buffer.copy_(value)
        return self.shape_outputs(results[: len(self.outputs)])

    def forward(self, /, **inputs: Any) -> Any:
        # The tracer may try a batch of 1 afterwards, which is not the path of its graph.
        path = copy.copy(self._path) if suppositions.current_shapes().as_one else self._path
        return self.run(inputs, path, eager.buffers_of(self).get(_draws.CALLS))

    __call__ = forward  # An input may be named "self".

    def examples(
        self, values: Mapping[str, Any], path: Path, least: int = 2, must_vary: bool = False
    ) -> Examples:
        """The next capture takes `path`. Sizes below `least` are fixed."""
        self._path = path
        examples = Examples(self, values, None, None)
        by_name, taken = {given.name: given for given in examples.inputs}, set[str | None]()
        for axis in _inputs.axes_of(self.inputs, values):
            if values[axis.input].size(axis.index) >= least:
                name = (
                    f"{axis.name}.{len(taken)}" if axis.name and axis.name in taken else axis.name
                )
                taken.add(name)
                by_name[axis.input].sizes[axis.index] = Size(name, required=must_vary)
        return examples

    def guesses(self, values: Mapping[str, Any], axes: Sequence[Axis]) -> list[list[int]]:
        """Strides need large sizes, and loops are unrolled. Some models need a batch of 1."""
        nodes = list(_files.all_nodes(self.proto.graph.node))
        shrinks = any(attribute.name == "strides" for node in nodes for attribute in node.attribute)
        loops = any(node.op_type in ("Loop", "Scan", "SplitToSequence") for node in nodes)
        is_signal = all(values[axis.input].dim() < 4 for axis in axes) and not loops
        first = (4096 if is_signal else 512) if shrinks else 8 if loops else 32
        return [_inputs.guess(axes, batch, other) for batch in (2, 1) for other in (first, 224)]

    def capture(self, example_inputs: Any, function: Callable[[Examples], T]) -> T:
        """For one graph, which may depend neither on values nor on a guess at sizes."""
        if example_inputs is None:
            for info in [info for info in self.inputs if not _inputs.has_shape(info)]:
                raise UnsupportedError(
                    f"The input {shown(info.name)} is a sequence, is optional or has no shape. "
                    "Give example_inputs."
                )
            values = {info.name: _inputs.blank(info) for info in self.inputs}
            axes = _inputs.axes_of(self.inputs, values)
        else:
            values, axes = _inputs.named(self.inputs, example_inputs), []

        def attempt(sizes: list[int], path: Path) -> T:
            given = _inputs.resized(values, axes, sizes)
            return function(self.examples(given, path, 2 if axes else 0, bool(axes)))

        search = Search(axes, attempt, may_guess=False)
        search.begin(self.guesses(values, axes))
        if search.found:
            return search.found[0]
        first = search.attempts[0]
        if isinstance(first.error, UnsupportedError):
            raise first.error
        text = str(first.error)
        if axes:
            text += (
                "\nIts symbolic sizes were guessed. Give example_inputs, with sizes that it takes."
            )
        if names := sorted(first.path.inputs_read):
            text += (
                f"\nIts shapes or its path depend on the inputs {names}. Make them initializers."
            )
            raise NeedsValuesError(text, names) from first.error
        raise CaptureError(text) from first.error

"""The `onnx.backend` interface. This module can be given to `onnx.backend.test.BackendTest`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from onnx.backend import base

from fatwood import _C
from fatwood._build import FormatError
from fatwood._program import Program
from fatwood.onnx import _checks, _files, _tensors
from fatwood.onnx._errors import UnsupportedError, shown
from fatwood.onnx._growing import Graphs
from fatwood.onnx._model import Model, NeedsValuesError

__all__ = ["BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEPT_PROGRAMS = 16


def _to_torch(value: Any, name: str, device: str) -> Any:
    if isinstance(value, list):
        return [_to_torch(each, name, device) for each in value]
    if value is None or isinstance(value, torch.Tensor):
        return value if value is None else value.to(device)
    return _tensors.from_numpy(value, f"The input {shown(name)}").to(device)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_numpy(each) for each in value]
    return None if value is None else _tensors.to_numpy(value)


def _contents(tensor: torch.Tensor) -> object:
    return tensor.dtype, tensor.shape, _tensors.to_numpy(tensor).tobytes()


class BackendRep(base.BackendRep):
    """A prepared model. It is captured when it first runs.

    It is captured again for inputs that none of its programs takes: with other sizes where the
    model fixes them, or with other values where those decide a shape or a branch.
    """

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        """Private: use `prepare`."""
        _checks.check(model, options.get("allow_unreleased_opsets", False))
        self._model, self._options = model, options
        self._device = device
        held = _tensors.initializer_names(model.graph)
        self._names = [each.name for each in model.graph.input if each.name not in held]
        self._outputs = base.namedtupledict("Outputs", [each.name for each in model.graph.output])
        self._has_one_output = len(model.graph.output) == 1
        self._fixed: set[str] = set()
        self._programs: list[tuple[object, Program]] = []

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list or a dict of numpy arrays, or one array."""
        program, tensors = self.program_for(inputs)
        results = program(*tensors)
        outputs = map(_to_numpy, [results] if self._has_one_output else results)
        return self._outputs(*outputs)

    def _load(self, examples: list[Any], constants: Mapping[str, Any]) -> Program:
        model = Model(self._model, self._options.get("allow_unreleased_opsets", False))
        graphs = Graphs(model, constants, self._options.get("passes"))
        return Program(model.capture(examples, graphs.capture), self._device, False)

    def program_for(self, inputs: Any) -> tuple[Program, list[Any]]:
        """The program that `run` uses for these inputs, and its arguments."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(itertools.zip_longest(self._names[: len(given)], given))
        if inputs.keys() != set(self._names):
            raise TypeError(f"The model takes one value for each of {self._names}.")
        values = {name: _to_torch(inputs[name], name, self._device) for name in self._names}
        while True:
            key = [_contents(values[name]) for name in sorted(self._fixed)]
            free = [value for name, value in values.items() if name not in self._fixed]
            for known, program in self._programs:
                if known == key and program._accepts(free):
                    return program, free
            try:
                program = self._load(
                    [_to_torch(each, "", "cpu") for each in free],
                    {name: values[name] for name in self._fixed},
                )
            except NeedsValuesError as error:
                if not all(torch.is_tensor(values[name]) for name in error.inputs):
                    raise
                self._fixed.update(error.inputs)
            else:
                self._programs = [(key, program), *self._programs][:_KEPT_PROGRAMS]
                return program, free


def supports_device(device: str) -> bool:
    kind = device.upper().partition(":")[0]
    return kind == "CPU" or (kind == "CUDA" and _C.has_cuda() and torch.cuda.is_available())


def is_compatible(model: _files.Source, device: str = "CPU", **options: Any) -> bool:
    """Whether its opsets and ops are supported."""
    try:
        prepare(model, device, **options)
    except (FormatError, UnsupportedError):
        return False
    return supports_device(device)


def prepare(model: _files.Source, device: str = "CPU", **options: Any) -> BackendRep:
    """The options are `allow_unreleased_opsets` and `passes`, as for `fatwood.onnx.load`."""
    ours = {key: options[key] for key in options.keys() & {"allow_unreleased_opsets", "passes"}}
    return BackendRep(_files.read(model), device.lower(), ours)


def run_model(
    model: _files.Source, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    **options: Any,
) -> tuple[Any, ...]:
    """With the option `opset_version`, or else in the newest opset."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=True))
    types = {name: np.asarray(each).dtype for name, each in inputs.items()}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
            for name, dtype in types.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = helper.make_opsetid("", options.get("opset_version", _checks.newest_released()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), inputs, device, **options)

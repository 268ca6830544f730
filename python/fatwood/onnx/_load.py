"""Turns an ONNX model into a Program."""

from collections.abc import Mapping
from typing import Any

import torch

from fatwood._capture import inference
from fatwood._passes import Passes
from fatwood._program import Program
from fatwood.onnx import _files
from fatwood.onnx._model import Model


def load(
    model: _files.Source,
    device: str | torch.device = "cpu",
    *,
    example_inputs: Any = None,
    constants: Mapping[str, Any] | None = None,
    allow_unreleased_opsets: bool = False,
    passes: Passes | None = None,
) -> Program:
    """A program that takes the graph's inputs in order, and returns its output or a tuple of them.

    Args:
        model: A path or a ModelProto.
        device: As for `fatwood.load`.
        example_inputs: In order or by name, for a model that does not suit the sizes that are
            guessed for its symbolic ones, or that does not declare its inputs' shapes.
        constants: Values for inputs that must be known now, such as the axes of a reduction or the
            condition of an If. The program does not take these inputs.
        allow_unreleased_opsets: Admits an opset past the supported range.
        passes: As for `fatwood.export`.
    """
    module = Model(_files.read(model), allow_unreleased_opsets)
    module.fix(constants or {})
    module.hold(module.large_constants())
    names = module.outputs
    if len(names) == 1:
        module.shape_outputs = lambda outputs: outputs[0]

    def name_of(path: tuple[Any, ...]) -> str:
        index, *rest = path if len(names) > 1 else (0, *path)
        is_repeated = names.index(names[index]) != index
        return ".".join(map(str, [names[index], *[index] * is_repeated, *rest]))

    stored, _ = module.capture(
        example_inputs, lambda examples: inference.capture(module, examples, passes, name_of)
    )
    return Program(stored, str(device), False)

"""Turns an ONNX model into a Program."""

from collections.abc import Mapping
from typing import Any

import torch

from fatwood import _C
from fatwood._internals import eager
from fatwood._passes import Passes
from fatwood._portable import core
from fatwood._program import Program
from fatwood.onnx import _files, _inputs
from fatwood.onnx._growing import Graphs, GrowingProgram
from fatwood.onnx._model import Model, StateError
from fatwood.onnx._paths import Path
from fatwood.onnx._search import Search


def load(
    model: _files.Source,
    device: str | torch.device = "cpu",
    *,
    example_inputs: Any = None,
    constants: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    allow_unreleased_opsets: bool = False,
    passes: Passes | None = None,
    portable: bool = False,
) -> Program:
    """A program that takes the graph's inputs in order, and returns its output or a tuple of them.

    Args:
        model: A path or a ModelProto.
        device: As for `fatwood.load`.
        example_inputs: In order or by name. The program has a graph for them from the start.
        constants: Values for some inputs, which the program then does not take.
        state: For some inputs, the output that is the next call's value. A session keeps them, and
            the program neither takes nor returns them. They start as in `constants`, or as their
            initializers, or as zeros.
        allow_unreleased_opsets: Admits an opset past the supported range.
        passes: As for `fatwood.export`.
        portable: As for `fatwood.export`.
    """
    if portable:
        core.require_cpu(torch.device(device))
    module = Model(_files.read(model), allow_unreleased_opsets)
    graphs = Graphs(module, constants or {}, passes, portable, state)
    if state:
        try:
            return Program(module.capture(example_inputs, graphs.capture), str(device), False)
        except StateError as error:
            raise ValueError(str(error.__cause__ or error)) from None
    infos = module.inputs
    examples = None if example_inputs is None else _inputs.named(infos, example_inputs)
    if examples is None and not all(map(_inputs.has_shape, infos)):
        return GrowingProgram(graphs, [], str(device))
    values = examples or {info.name: _inputs.blank(info) for info in infos}
    axes = _inputs.axes_of(infos, values)

    def capture(sizes: list[int], path: Path) -> _C.StoredProgram:
        return graphs.capture(module.examples(_inputs.resized(values, axes, sizes), path))

    search = Search(axes, capture, may_guess=True)
    given = [max(values[axis.input].size(axis.index), 2) for axis in axes]
    search.begin([given] * bool(examples) + module.guesses(values, axes))
    search.widen()
    has_guessed = any(attempt.path.has_guessed for attempt in search.attempts)
    if not search.found:
        search.raise_unless_inputs_matter()
    elif not (axes or has_guessed or eager.buffers_of(module)) and all(
        map(_inputs.has_shape, infos)
    ):
        return Program(search.found[0], str(device), False)
    program = GrowingProgram(graphs, search.found, str(device))
    if examples and (has_guessed or not (search.found and program._accepts([*examples.values()]))):
        program.learn(examples)
    return program

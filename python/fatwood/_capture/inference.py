"""Captures a forward pass alone, for `fatwood.export`."""

from collections.abc import Callable
from typing import Any

import torch

from fatwood import _C, _trees
from fatwood._capture import session, weights
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Examples
from fatwood._passes import Passes

_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def output_name(path: _trees.Path) -> str:
    """Such as "output", "output.0" or "logits"."""
    return _trees.name_of(path if path and isinstance(path[0], str) else ("output", *path))


def as_tensor(value: Any) -> Any:
    """A number that is found as the program runs leaves it as a tensor."""
    dtype = _NUMBERS.get(type(value))
    return torch.full((), value, dtype=dtype, device="cpu") if dtype else value


def capture(
    model: torch.nn.Module,
    examples: Examples,
    passes: Passes | None,
    name_of: Callable[[_trees.Path], str] = output_name,
    portable: bool = False,
) -> tuple[_C.StoredProgram, str]:
    """The program, and its device."""
    held = weights.weights_of(model)

    def record(current: session.Session) -> None:
        graph = current.graph

        def add_output(path: _trees.Path, value: Any) -> _trees.Tree:
            form = "number" if type(value) in _NUMBERS else "tensor"
            value = as_tensor(value)
            if not isinstance(value, torch.Tensor):
                raise CaptureError(
                    f"Its output `{name_of(path)}` is a {type(value).__name__}. Return tensors "
                    "and numbers, in tuples, lists, dicts and dataclasses. For a cache of "
                    "transformers, pass use_cache=False."
                )
            graph.add_output(name_of(path), current.tracer.value_of(value))
            return {form: len(graph.stage.outputs) - 1}

        tensors = [current.add_input(each) for each in examples.inputs]
        with torch.no_grad():
            output = current.forward(
                lambda: _trees.describe(examples.call(current.model, tensors), add_output)
            )
        graph.python = {"inputs": list(examples.trees.items()), "output": output}

    stored = session.capture(
        "inference", model, held, examples.inputs, record, passes, portable
    ).stored
    tensors = [*(each.tensor for each in held), *(each.example for each in examples.inputs)]
    return stored, str(session.device_of(tensors))

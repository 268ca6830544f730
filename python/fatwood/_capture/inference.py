"""Captures a forward pass alone, for `fatwood.export`."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from fatwood import _C, _trees
from fatwood._capture import session, weights
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Examples
from fatwood._passes import Passes
from fatwood._passes.storage import Storage

_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def output_name(path: _trees.Path) -> str:
    """Such as "output", "output.0" or "logits"."""
    return _trees.name_of(path if path and isinstance(path[0], str) else ("output", *path))


def as_tensor(value: Any) -> Any:
    """A number that is found as the program runs leaves it as a tensor."""
    dtype = _NUMBERS.get(type(value))
    return torch.full((), value, dtype=dtype, device="cpu") if dtype else value


@dataclass(frozen=True)
class Options:
    passes: Passes | None
    portable: bool = False
    precision: torch.dtype | None = None
    storage: Storage = field(default_factory=Storage)
    notes: Mapping[str, Any] = field(default_factory=dict)  # For Python, in the file.
    name_of: Callable[[_trees.Path], str] = output_name


def capture(
    model: torch.nn.Module, held: list[weights.Weight], examples: Examples, options: Options
) -> tuple[_C.StoredProgram, str]:
    """The program, and its device."""
    precision, name_of = options.precision, options.name_of
    tensors = [*(weight.tensor for weight in held), *(given.example for given in examples.inputs)]
    # A model whose weights are narrow already returns that type by itself.
    parameters = {weight.tensor.dtype for weight in held if weight.role in ("parameter", "frozen")}
    widens = torch.float32 in parameters or precision not in parameters

    def record(current: session.Session) -> None:
        graph, current.narrows_weights = current.graph, precision is not None

        def add_output(path: _trees.Path, value: Any) -> _trees.Tree:
            form = "number" if type(value) in _NUMBERS else "tensor"
            value = as_tensor(value)
            if not isinstance(value, torch.Tensor):
                raise CaptureError(
                    f"Its output `{name_of(path)}` is a {type(value).__name__}. Return tensors "
                    "and numbers, in tuples, lists, dicts and dataclasses. For a cache of "
                    "transformers, pass use_cache=False."
                )
            if widens and value.dtype == precision:
                value = value.float()
            graph.add_output(name_of(path), current.tracer.value_of(value))
            return {form: len(graph.stage.outputs) - 1}

        inputs = [current.add_input(given) for given in examples.inputs]
        with torch.no_grad(), contextlib.ExitStack() as stack:
            if precision:
                device = current.device.type
                stack.enter_context(torch.autocast(device, precision, cache_enabled=False))
            output = current.forward(
                lambda: _trees.describe(examples.call(current.model, inputs), add_output)
            )
        graph.python = {"inputs": list(examples.trees.items()), "output": output, **options.notes}
        graph.settings |= {"entry": examples.method} if examples.method else {}

    stored = session.capture(
        "inference",
        model,
        held,
        examples.inputs,
        record,
        options.passes,
        options.portable,
        options.storage,
    ).stored
    return stored, str(session.device_of(tensors))

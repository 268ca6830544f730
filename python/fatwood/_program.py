"""Programs: exported models, and their files."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fatwood import _C, _precision, _rows, _trees
from fatwood._passes import Passes

__all__ = ["Program", "Session", "export", "load"]


class Program:
    """A model that runs natively. `fatwood.export` and `fatwood.load` make one.

    Call it as the model was called, from any number of threads. It records no gradients.
    """

    def __init__(self, stored: _C.StoredProgram, device: str, cuda_graph: bool) -> None:
        """Private."""
        self._inputs, self._output = _calling_convention(stored)
        self._names = list(self._inputs)
        is_flat = all("tensor" in tree for tree in self._inputs.values())
        self._flat_inputs = len(self._names) if is_flat else None  # For a small model's sake.
        self._native = _C.Session(stored, device, cuda_graph)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _trees.build(self._output, self._native.run(self._tensors(args, kwargs)))

    def _tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        if len(args) == self._flat_inputs and not kwargs and all(map(torch.is_tensor, args)):
            return list(args)
        values = _trees.bind(self._names, args, kwargs)
        return [
            tensor
            for (name, tree), value in zip(self._inputs.items(), values, strict=True)
            for tensor in _trees.match(tree, value, (name,))
        ]

    def _accepts(self, args: Sequence[Any]) -> bool:
        try:
            return self._native.accepts(self._tensors(args, {}))
        except (TypeError, ValueError):
            return False

    def session(self) -> "Session":
        """A way to call it with buffers of one's own, as they were exported or loaded."""
        return Session(self._sibling())

    def _sibling(self) -> "Program":
        sibling = copy.copy(self)
        sibling._native = self._native.sibling()
        return sibling

    def _reset(self) -> None:
        self._native.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph and the present weights. A failure leaves what was at `path`."""
        _rows.proven(self._native.stored()).save(os.fsencode(path))

    def __str__(self) -> str:
        return self._native.stored().show()

    def __repr__(self) -> str:
        return f"<fatwood.Program({', '.join(self._names)})>"


class Session:
    """The buffers that a program's calls change, for one user. `program.session()` makes one.

    Call it as the program is called. It shares all other weights with the program.
    """

    def __init__(self, program: Program) -> None:
        """Private."""
        self._program = program

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program(*args, **kwargs)

    def reset(self) -> None:
        """Gives the buffers their first values again."""
        self._program._reset()


def _calling_convention(stored: _C.StoredProgram) -> tuple[dict[str, _trees.Tree], _trees.Tree]:
    names, count = stored.input_names(), stored.output_count()
    described = json.loads(stored.calling_convention())
    if described is None:
        outputs = [[i, {"tensor": i}] for i in range(count)]
        inputs = {name: {"tensor": i} for i, name in enumerate(names)}
        return inputs, {"tensor": 0} if count == 1 else {"tuple": outputs}
    try:
        inputs, output = dict(described["inputs"]), described["output"]
        samples = [torch.zeros((), device="cpu")] * max(count, len(names))
        for tree in inputs.values():
            _trees.build(tree, samples)
        _trees.build(output, samples[:count])
        if sum(map(_trees.count_tensors, inputs.values())) == len(names):
            return inputs, output
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        pass
    raise _C.FormatError("The program's inputs and outputs are wrongly described. Export it again.")


def export(
    model: torch.nn.Module,
    example_inputs: Any,
    dynamic_shapes: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    passes: Passes | None = None,
    portable: bool = False,
    precision: str | torch.dtype | None = None,
) -> Program:
    """Captures `model`, in its present mode and on its device, with a copy of its weights.

    `example_inputs` is a tuple of positional inputs, one tensor, or a dict of keyword inputs.
    `dynamic_shapes` is as in `torch.export`, so sizes are fixed unless it names them. With
    `portable`, the program holds only ops that the core runs without torch (docs/portable.md).
    A `precision` of "bfloat16" or "float16" computes as `torch.autocast` does. The weights of its
    products are stored in that type, and its outputs are float32.
    """
    from fatwood._capture import examples, inference  # Importing torch's  takes a second.

    narrow = _precision.narrow_type(precision)
    given = examples.Examples(model, example_inputs, example_kwargs, dynamic_shapes)
    stored, device = inference.capture(model, given, passes, portable=portable, precision=narrow)
    return Program(stored, device, False)


def load(
    path: str | os.PathLike[str], device: str | torch.device = "cpu", *, cuda_graph: bool = False
) -> Program:
    """Reads and checks a program. Load the libraries of its custom ops first.

    With `cuda_graph`, calls with shapes that it has seen before are replayed as a CUDA graph.
    """
    return Program(_C.load_program(os.fsencode(path)), str(device), cuda_graph)

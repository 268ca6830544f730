"""Programs: exported models, and their files."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fatwood import _C, _rows, _trees

__all__ = ["Program", "Session", "load"]


class Program:
    """A model that runs natively. `fatwood.export` and `fatwood.load` make one.

    Call it as the model was called, from any number of threads. It records no gradients.
    """

    def __init__(self, stored: _C.StoredProgram, device: str, cuda_graph: bool) -> None:
        """Private."""
        self._adopt(_C.Session(stored, device, cuda_graph))

    def _adopt(self, native: _C.Session) -> None:
        self._inputs, self._output = _calling_convention(native.stored())
        self._names = list(self._inputs)
        is_flat = all("tensor" in tree for tree in self._inputs.values())
        self._flat_inputs = len(self._names) if is_flat else None  # For a small model's sake.
        self._native = native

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

    @property
    def entries(self) -> list[str]:
        """The names of its entry points. It is empty if `export` made the program."""
        return self._native.stored().entries()

    def entry(self, name: str) -> "Program":
        """The same program, with the same buffers, as it is called through that entry point."""
        other = copy.copy(self)
        other._adopt(self._native.at_entry(name))
        return other

    def with_adapter(self, path: str | os.PathLike[str]) -> "Program":
        """With the weights of a checkpoint that was trained over the same base, which it shares."""
        return self._with(self._native.with_adapter(os.fsencode(path)))

    def _with(self, native: _C.Session) -> "Program":
        other = copy.copy(self)
        other._native = native
        return other

    def _sibling(self) -> "Program":
        return self._with(self._native.sibling())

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

    def entry(self, name: str) -> "Session":
        """This very session, as it is called through that entry point."""
        return Session(self._program.entry(name))

    def copy(self) -> "Session":
        """Another session, which goes on from where this one is."""
        return Session(self._program._with(self._program._native.duplicate()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its buffers, and no weights. A failure leaves what was at `path`."""
        self._program._native.stored().save_session(os.fsencode(path))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Goes on from where a saved session of the same program was. A failure changes nothing."""
        self._program._native.stored().load_session(os.fsencode(path))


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


def load(
    path: str | os.PathLike[str], device: str | torch.device = "cpu", *, cuda_graph: bool = False
) -> Program:
    """Reads and checks a program. Load the libraries of its custom ops first.

    With `cuda_graph`, calls with shapes that it has seen before are replayed as a CUDA graph.
    """
    return Program(_C.load_program(os.fsencode(path)), str(device), cuda_graph)

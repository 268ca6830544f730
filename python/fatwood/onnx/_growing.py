"""A program that captures one more graph when it has none for a call."""

import copy
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fatwood import _C, _trees
from fatwood._capture import inference
from fatwood._capture.errors import CaptureError, NotPortableError
from fatwood._capture.examples import Examples
from fatwood._capture.weights import weights_of
from fatwood._internals.eager import tree_leaves, tree_map_only
from fatwood._passes import Passes
from fatwood._program import Program
from fatwood.onnx import _draws, _inputs
from fatwood.onnx._model import Model
from fatwood.onnx._paths import Path

MAX_LEARNT = 32  # Past that, the oldest goes.
_MAX_FAILURES = 8
_FIRST_CALL_IN_PYTHON = 2**40  # Their draws are not those of native calls.


class Graphs:
    """Makes a model's graphs for inference."""

    def __init__(
        self,
        model: Model,
        constants: Mapping[str, Any],
        passes: Passes | None,
        portable: bool = False,
        state: Mapping[str, str] | None = None,
    ) -> None:
        self.model, self._passes, self._portable = model, passes, portable
        model.fix(constants)
        model.carry(state or {})
        model.hold(model.large_constants())
        if len(model.outputs) == 1:
            model.shape_outputs = lambda outputs: outputs[0]

    def _name_of(self, path: tuple[Any, ...]) -> str:
        names = self.model.outputs
        index, *rest = path if len(names) > 1 else (0, *path)
        is_repeated = names.index(names[index]) != index
        return ".".join(map(str, [names[index], *[index] * is_repeated, *rest]))

    def capture(self, examples: Examples) -> _C.StoredProgram:
        options = inference.Options(self._passes, self._portable, name_of=self._name_of)
        return inference.capture(self.model, weights_of(self.model), examples, options)[0]


def _is_empty(values: Mapping[str, Any]) -> bool:
    return any(torch.is_tensor(x) and not x.numel() for x in tree_leaves(dict(values)))


class GrowingProgram(Program):
    """Such a call first runs op by op in Python, which shows the path to capture."""

    def __init__(self, graphs: Graphs, found: Sequence[_C.StoredProgram], device: str) -> None:
        """Private."""
        self._graphs, self._device = graphs, device
        self._names = [info.name for info in graphs.model.inputs]
        self._lock = threading.Lock()
        self._are_learnt = [False] * len(found)  # For each graph, in the order that they are tried.
        self._failures = 0
        self._calls_in_python = torch.tensor(_FIRST_CALL_IN_PYTHON)
        if found:
            super().__init__(_C.join_programs(list(found)), device, False)
        graphs.model.share(self._native.stored().tensors() if found else {})

    def __getattr__(self, name: str) -> Any:
        if name != "_native":
            raise AttributeError(name)
        raise CaptureError(
            "The program has no graph yet, since the model does not tell which inputs it takes. "
            "Call it once, or give example_inputs to fatwood.onnx.load."
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        native, refusal = vars(self).get("_native"), None
        try:
            if native:
                return super().__call__(*args, **kwargs)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            refusal = error
        values = dict(zip(self._names, _trees.bind(self._names, args, kwargs), strict=True))
        if refusal and not self._may_mend(refusal, values):
            raise refusal
        _inputs.check(self._graphs.model.inputs, values)
        with self._lock:
            if native is vars(self).get("_native"):
                result = self.learn(values)
                if native is vars(self).get("_native"):
                    return result
                try:
                    return super().__call__(*args, **kwargs)
                except _C.GuardError:  # It rounds otherwise, just where a branch is decided.
                    self._failures += 1
                    return result
        return self(*args, **kwargs)  # Another thread has added a graph.

    def _may_mend(self, refusal: Exception, values: Mapping[str, Any]) -> bool:
        """Some of torch's kernels refuse the empty tensors that ONNX's ops take."""
        infos = self._graphs.model.inputs
        has_lists = any(not info.type.HasField("tensor_type") for info in infos)
        return isinstance(refusal, _C.GuardError) or has_lists or _is_empty(values)

    def learn(self, values: Mapping[str, Any]) -> Any:
        """Private. Gives the result, and adds a graph for these inputs if one can hold them."""
        model, real = self._graphs.model, Path()
        on_cpu = tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), dict(values))
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                result = model.run(on_cpu, real, self._calls_in_python)
        except Exception as error:
            place = " in ".join(vars(error).get("fatwood_parts", ["at its end"]))
            raise ValueError(f"The model does not take these inputs. {place}: {error}") from error
        try:
            if self._failures < _MAX_FAILURES:
                graph = self._graphs.capture(model.examples(on_cpu, Path(real=real)))
                self._add(graph, goes_first=_is_empty(values))
        except (CaptureError, ValueError) as error:  # Such as an output list of another length.
            if not self._are_learnt or isinstance(error, NotPortableError):
                raise
            self._failures += 1
        return tree_map_only(torch.Tensor, lambda x: x.to(self._device), result)

    def _add(self, graph: _C.StoredProgram, goes_first: bool) -> None:
        if not self._are_learnt:
            super().__init__(graph, self._device, False)
            self._are_learnt = [False]
            return
        parts = list(zip(self._native.stored().graphs(), self._are_learnt, strict=True))
        if sum(self._are_learnt) >= MAX_LEARNT:
            del parts[self._are_learnt.index(True)]
        # Joined behind the others first, so that it takes their weights and their count of calls.
        graph = _C.join_programs([parts[0][0], graph]).graphs()[-1]
        parts.insert(0 if goes_first else len(parts), (graph, True))
        joined = _C.join_programs([part for part, _ in parts])
        self._native = _C.Session(joined, self._device, False)
        self._are_learnt = [is_learnt for _, is_learnt in parts]

    def _with(self, native: _C.Session) -> Program:
        with self._lock:
            other = copy.copy(self)
            other._native, other._are_learnt = native, list(self._are_learnt)
            other._calls_in_python = self._calls_in_python.clone()
        return other

    def _sibling(self) -> Program:
        with self._lock:
            sibling = copy.copy(self)
            sibling._are_learnt = list(self._are_learnt)
            if self._are_learnt:
                sibling._native = self._native.sibling()
        sibling._reset()
        return sibling

    def _reset(self) -> None:
        """The count of calls is its only state."""
        with self._lock:
            self._calls_in_python = torch.tensor(_FIRST_CALL_IN_PYTHON)
            if self._are_learnt and _draws.CALLS in (held := self._native.stored().tensors()):
                held[_draws.CALLS].zero_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Seeded nodes start again in the saved program, as they do when the model is loaded."""
        if _draws.CALLS not in (stored := self._native.stored()).tensors():
            return super().save(path)
        start = {_draws.CALLS: torch.zeros((), dtype=torch.int64)}
        parts = [
            _C.assemble_program(
                graph.text(), {n: start.get(n, x) for n, x in graph.tensors().items()}
            )
            for graph in stored.graphs()
        ]
        return _C.join_programs(parts).save(os.fsencode(path))

    def __str__(self) -> str:
        return super().__str__() if self._are_learnt else repr(self)

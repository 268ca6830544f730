"""A graph as it is being written. docs/formats.md describes its JSON."""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fatwood import _C, _rows
from fatwood._passes import Passes, optimize
from fatwood._passes.analysis import Draft

Json = dict[str, Any]


def torch_name(member: object) -> str:
    return str(member).removeprefix("torch.")


def number(value: float) -> Any:
    return value if isinstance(value, int) or math.isfinite(value) else {"float": str(value)}


def reference(binding: Json) -> Json:
    return {"value": binding["value"]}


class Graph:
    def __init__(self, kind: str) -> None:
        self.json: Json = {"kind": kind, "weights": [], "stages": [], "settings": {}}
        self.tensors: dict[str, torch.Tensor] = {}
        self._numbers = itertools.count()

    @property
    def stage(self) -> Json:
        stage: Json = self.json["stages"][-1]
        return stage

    def begin_stage(self, name: str) -> None:
        self.json["stages"].append({"name": name, "inputs": [], "nodes": [], "outputs": []})

    def value(self, dtype: torch.dtype, shape: Sequence[Any]) -> Json:
        return {"value": next(self._numbers), "type": torch_name(dtype), "shape": list(shape)}

    def add_weight(self, name: str, role: str, like: torch.Tensor) -> Json:
        weight = {"name": name, "role": role, **self.value(like.dtype, like.shape)}
        self.json["weights"].append(weight)
        self.tensors[name] = like
        return weight

    def add_input(self, name: str, binding: Json) -> Json:
        named = {"name": name, **binding}
        self.stage["inputs"].append(named)
        return named

    def add_node(self, op: str, *args: Any, results: Sequence[Any] = (), **kwargs: Any) -> Json:
        node = {"op": op, "args": list(args), "results": list(results)}
        self.stage["nodes"].append({**node, "kwargs": kwargs} if kwargs else node)
        added: Json = self.stage["nodes"][-1]
        return added

    def add_output(self, name: str, binding: Json, **marks: bool) -> None:
        self.stage["outputs"].append({"name": name, **reference(binding), **marks})

    def assemble(
        self, passes: Passes | None, encode: Callable[[Any], Any] | None = None
    ) -> _C.StoredProgram:
        """Checks it, runs the passes, and copies the weights that its own file holds."""
        is_whole = self.json["kind"] == "inference"
        tensors = {
            weight["name"]: snapshot(self.tensors[weight["name"]])
            for weight in self.json["weights"]
            if is_whole or weight["role"] == "constant"
        }
        draft = Draft(json.loads(json.dumps(self.json, default=encode)), tensors)
        if passes:
            _C.assemble_program(draft.text(), tensors)
            draft = optimize(draft, passes)
        tensors = {name: each.contiguous() for name, each in draft.tensors.items()}
        if is_whole:
            draft = _rows.with_proof(Draft(draft.json, tensors))
        return _C.assemble_program(draft.text(), tensors)


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)

"""Reads a training step, and traces it again in the form that plans are made from.

Its sizes are fixed, and it returns the loss and the gradients. Nothing changes in place,
except that `aten::copy_` gives a buffer its last value. The backward pass makes its own views, so
all that it takes from the forward pass has memory of its own.
"""

import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fatwood import _C
from fatwood._capture.graph import Graph, reference
from fatwood._capture.tracer import ONE_AT_A_TIME, Tracer
from fatwood._passes.analysis import (
    Analysis,
    Draft,
    Json,
    is_view,
    operands,
    renamed,
    tagged,
    values_in,
)
from fatwood.distributed import _decompositions
from fatwood.distributed._layout import Shape
from fatwood.distributed._planning import nodes

UPDATE = "aten::copy_"


def _fused(inputs: list[torch.Tensor], scalars: Any, code: str) -> list[torch.Tensor]:
    shape = torch.broadcast_shapes(*(each.shape for each in inputs))
    stores = re.findall(r"\b(b?float\d+|u?int\d+|bool)\(", code)
    return [inputs[0].new_empty(shape, dtype=getattr(torch, name)) for name in stores]


torch.library.register_fake("fatwood::fused", _fused)


@dataclass(frozen=True)
class Artifacts:
    training: Draft
    optimizer: Draft

    @classmethod
    def read(cls, folder: str | os.PathLike[str], prefix: str) -> "Artifacts":
        def load(kind: str) -> Draft:
            stored = _C.load_program(os.fsencode(Path(folder, f"{prefix}{kind}_model.fw")), kind)
            return Draft(json.loads(stored.text()), stored.tensors())

        training = load("training")
        if training.json["stages"][1]["inputs"]:
            raise ValueError(
                "These artifacts scale the loss or take its gradient from the caller, and a plan "
                "cannot. Generate them with a loss, and in bfloat16 rather than float16."
            )
        return cls(training, load("optimizer"))

    @property
    def inputs(self) -> list[Json]:
        inputs: list[Json] = self.training.json["stages"][0]["inputs"]
        return inputs

    def shapes_of(self, examples: Sequence[Any]) -> list[Shape]:
        if not isinstance(examples, list | tuple) or len(examples) != len(self.inputs):
            names = [each["name"] for each in self.inputs]
            raise TypeError(f"example_inputs must be a tuple with a tensor for each of {names}.")
        return [tuple(each.shape) for each in examples]


def symbols_of(graph: Json, shapes: Sequence[Shape]) -> dict[str, int]:
    pairs = list(zip(graph["stages"][0]["inputs"], shapes, strict=True))
    symbols: dict[str, int] = {}
    for given, shape in pairs:
        found = zip(given["shape"], shape, strict=False)
        symbols = {name: size for name, size in found if isinstance(name, str)} | symbols
    try:
        for given, shape in pairs:
            if len(given["shape"]) != len(shape) or list(shape) != [
                nodes.evaluate(size, symbols) for size in given["shape"]
            ]:
                raise ValueError(
                    f"The input `{given['name']}` has the shape {list(shape)}, and the program "
                    f"takes {given['shape']}. Give examples that the artifacts accept."
                )
        for node in (node for stage in graph["stages"] for node in stage["nodes"]):
            for result in tagged(node.get("results"), "symbol"):
                raise KeyError(result["symbol"])
            for result in tagged(node.get("results"), "shape"):
                for size in result["shape"]:
                    nodes.evaluate(size, symbols)
            if "guard" in node and not nodes.evaluate(node["guard"], symbols):
                raise ValueError(
                    f"The program holds only for {node['guard']} ({node.get('source', 'a size')}), "
                    f"and the examples have {symbols}. Generate the artifacts with such an example."
                )
    except KeyError:
        raise ValueError(
            "A size or a number in the program depends on a tensor's values, and a plan needs them "
            "fixed. Use a mask in place of item(), nonzero() and the like."
        ) from None
    return symbols


class _Replay:
    """Runs the stored nodes under the tracer."""

    def __init__(
        self, source: Json, symbols: Mapping[str, int], decomposes: bool, returned: int
    ) -> None:
        self._returned = returned
        self.graph = Graph("training")
        self._source, self._symbols, self._decomposes = source, symbols, decomposes
        self._values: dict[int, torch.Tensor] = {}
        self._uncopied: set[int] = set()

    def _tensor(self, value: int) -> torch.Tensor:
        if value in self._uncopied:  # What is written to is the step's own copy.
            self._uncopied.remove(value)
            self._values[value] = self._values[value].clone()
        return self._values[value]

    def _call(self, node: Json, device: torch.device) -> None:
        def decode(item: Any) -> Any:
            return nodes.decode(item, self._tensor, self._symbols, device)

        op, args = nodes.op_named(node["op"]), decode(node["args"])
        kwargs = {name: decode(each) for name, each in node.get("kwargs", {}).items()}
        found = NotImplemented
        if self._decomposes:
            found = _decompositions.decomposed(
                op, _decompositions.named_arguments(op, args, kwargs)
            )
        if found is NotImplemented:
            found = op(*args, **kwargs)
        made = [found] if len(node["results"]) == 1 else found or []
        for described, result in zip(node["results"], made, strict=True):
            for binding, each in zip(
                nodes.flattened(described), nodes.flattened(result), strict=False
            ):
                if binding:
                    self._values[binding["value"]] = each

    def run(self, given: Mapping[int, torch.Tensor], written: Sequence[int], device: Any) -> Any:
        """The outputs, the gradients, and the last values of the weights that are written to."""
        self._values, self._uncopied = dict(given), set(written)
        forward, backward = self._source["stages"]
        returned = forward["outputs"][: self._returned]
        for stage in forward, backward:
            if stage is backward:
                outputs = {x["name"]: self._tensor(x["value"]).clone() for x in returned}
                self.graph.begin_stage("backward")
            for node in stage["nodes"]:
                if node.get("op", "fatwood::check_strides") != "fatwood::check_strides":
                    first = len(self.graph.stage["nodes"])
                    self._call(node, device)
                    for added in self.graph.stage["nodes"][first:]:
                        added["source"] = node.get("source", "")
        trained = [each for each in backward["outputs"] if not each.get("of_input")]
        gradients = {each["name"]: self._tensor(each["value"]) for each in trained}
        return outputs, gradients, [self._tensor(value) for value in written]


def _written(graph: Json, decomposes: bool) -> list[int]:
    """Batch norm's own kernel changes its statistics without telling, and may go on doing so."""
    facts = Analysis(graph)
    unmarked = {
        value
        for node in facts.nodes
        if "batch_norm" in node.get("op", "") and not decomposes
        for value in values_in(operands(node))
    }
    given = values_in([graph["weights"], graph["stages"][0]["inputs"]])
    return [v for v in given if facts.memory(v) in facts.written and v not in unmarked]


def _with_own_views(graph: Json) -> Json:
    forward, backward = graph["stages"]
    views = {
        v: node for node in forward["nodes"] if is_view(node) for v in values_in(node["results"])
    }
    numbers = itertools.count(max(Analysis(graph).bindings) + 1)
    names: dict[int, int] = {}
    made: list[Json] = []

    def provide(item: Any) -> None:
        for value in values_in(item):
            if value in views and value not in names:
                provide(operands(view := views[value]))
                names.update({each: next(numbers) for each in values_in(view["results"])})
                made.append(renamed(view, names) | {"results": renamed(view["results"], names)})

    for node in backward["nodes"]:
        provide(operands(node))
        made.append(renamed(node, names))
    provide(backward["outputs"])
    own = backward | {"nodes": made, "outputs": renamed(backward["outputs"], names)}
    return graph | {"stages": [forward, own]}


def _add_update(graph: Json, weight: Json, source: Json) -> None:
    for stage in graph["stages"]:
        for i, node in enumerate(stage["nodes"]):
            if source["value"] in values_in(node["results"]):
                update = [reference(weight), reference(source)]
                stage["nodes"].insert(i + 1, {"op": UPDATE, "args": update, "results": [None]})
                return


def prepare(
    training: Draft, shapes: Sequence[Shape], kind: str, decomposes: bool, returned: int = 1
) -> Draft:
    """For inputs of those shapes, on that kind of device. `returned` outputs are kept."""
    source, device = training.json, torch.device(kind)
    if kind == "cuda":  # The tensors are fake, so there need be no GPU.
        device = torch.device(kind, torch.cuda.current_device() if torch.cuda.is_available() else 0)
    symbols, written = symbols_of(source, shapes), _written(source, decomposes)
    replay = _Replay(source, symbols, decomposes, returned)
    graph = replay.graph
    graph.json["settings"] = source["settings"]
    graph.begin_stage("forward")
    tracer = Tracer(graph, device)
    bindings: dict[int, Json] = {}
    fakes: dict[int, torch.Tensor] = {}
    for each in [*source["weights"], *source["stages"][0]["inputs"]]:
        dtype = getattr(torch, each["type"])
        shape = [nodes.evaluate(size, symbols) for size in each["shape"]]
        binding = bindings[each["value"]] = each | graph.value(dtype, shape)
        (graph.json["weights"] if "role" in each else graph.stage["inputs"]).append(binding)
        place = torch.device("cpu") if each.get("host") else device
        fakes[each["value"]] = tracer.tensor(binding, shape, dtype, place, False)

    pure = torch.func.functionalize(lambda given: replay.run(given, written, device))
    with ONE_AT_A_TIME, torch.inference_mode(False):
        outputs, gradients, last = tracer.run_traced(lambda: pure(fakes))
    graph.json["stages"][0]["outputs"] = [
        {"name": name, **reference(tracer.value_of(x))} for name, x in outputs.items()
    ]
    for name, gradient in gradients.items():
        graph.add_output(name, tracer.value_of(gradient))
    for value, tensor in zip(written, last, strict=True):
        if "role" in bindings[value]:
            _add_update(graph.json, bindings[value], tracer.value_of(tensor))
    text = Draft(_with_own_views(graph.json), {}).text()
    return Draft(json.loads(_C.prune_graph(text)), training.tensors)

"""Between a graph and the JSON in a program's file, which docs/formats.md describes."""

import json
import math
from collections.abc import Mapping
from typing import Any

import torch

from fatwood import _C
from fatwood._graph import code
from fatwood._graph.expressions import Expression
from fatwood._graph.graph import Given, Graph, Output, Stage
from fatwood._graph.nodes import Node
from fatwood._graph.values import Computed, Operand, Place, Result, Symbol, Value, torch_name

_Json = dict[str, Any]

_TAGS = {torch.dtype: "dtype", torch.layout: "layout", torch.memory_format: "memory_format"}


def assemble(graph: Graph) -> _C.StoredProgram:
    """The runtime checks it, and raises FormatError. It shares the graph's tensors."""
    names = [weight.name for weight in graph.weights if graph.stores(weight)]
    tensors = {name: graph.tensors[name].contiguous() for name in names}
    return _C.assemble_program(write(graph), tensors)


def graph_of(stored: _C.StoredProgram) -> Graph:
    """The first, if it has several."""
    return read(stored.text(), stored.tensors())


def write(graph: Graph) -> str:
    described = {
        "kind": graph.kind,
        "weights": list(map(_given, graph.weights)),
        "stages": list(map(_stage, graph.stages)),
        "settings": graph.settings,
        **_present(python=graph.python),
    }
    return json.dumps(described, allow_nan=False, separators=(",", ":"))


def written(expression: Expression) -> Any:
    """As the file has it. Messages show it so too."""
    if isinstance(expression, tuple):
        return list(map(written, expression))
    is_finite = not isinstance(expression, float) or math.isfinite(expression)
    return expression if is_finite else {"float": str(expression)}


def _present(**fields: Any) -> _Json:
    return {key: content for key, content in fields.items() if content}


def _value(value: Value) -> _Json:
    return {"value": value.number, "type": torch_name(value.dtype), "shape": written(value.shape)}


def _given(given: Given) -> _Json:
    role = {} if given.role == "input" else {"role": given.role}
    return {"name": given.name, **role, **_value(given.value), **_present(host=given.on_host)}


def _stage(stage: Stage) -> _Json:
    numbers = [{"name": name, "symbol": symbol} for name, symbol in stage.numbers.items()]
    return {
        "name": stage.name,
        "inputs": [*map(_given, stage.inputs), *numbers],
        "nodes": list(map(_node, stage.nodes)),
        "outputs": [
            {"name": output.name, "value": output.value.number} | _present(of_input=output.of_input)
            for output in stage.outputs
        ],
    }


def _node(node: Node) -> _Json:
    origin = _present(source=node.source, module=node.module)
    if node.is_guard:
        return {"guard": written(node.condition), **origin}
    call = {"op": node.op, "args": _operand(node.args), "results": _result(node.results)}
    kwargs = {name: _operand(operand) for name, operand in node.kwargs.items()}
    return call | _present(kwargs=kwargs) | origin


def _operand(operand: Operand) -> Any:
    match operand:
        case Value():
            return {"value": operand.number}
        case list():
            return list(map(_operand, operand))
        case None | int() | float() | str():
            return written(operand)
        case Computed():
            return {"size": written(operand.expression)}
        case Place():
            return {"device": operand.value}
        case complex():
            return {"complex": written((operand.real, operand.imag))}
        case code.Code():
            return str(operand)
    return {_TAGS[type(operand)]: torch_name(operand)}


def _result(result: Result) -> Any:
    if isinstance(result, list):
        return list(map(_result, result))
    if isinstance(result, Symbol):
        return {"symbol": result.name}
    return result and _value(result)


def read(text: str, tensors: Mapping[str, torch.Tensor]) -> Graph:
    """For text that the runtime has checked."""
    described, reader = json.loads(text), _Reader()
    weights = list(map(reader.given, described["weights"]))
    stages = list(map(reader.stage, described["stages"]))
    settings, python = described["settings"], described.get("python")
    return Graph(described["kind"], weights, stages, settings, tensors, python)


def renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """With another name for each of those symbols of its inputs."""

    def rename(item: Any) -> Any:
        if isinstance(item, list):
            return [item[0], *map(rename, item[1:])]
        return names.get(item, item) if isinstance(item, str) else item

    def within(item: _Json) -> _Json:
        changed = {key: rename(item[key]) for key in item.keys() & {"size", "guard"}}
        return item | changed | _present(shape=list(map(rename, item.get("shape", []))))

    described = json.loads(write(graph), object_hook=within)
    return read(json.dumps(described), graph.tensors)


def _expression(item: Any) -> Expression:
    if isinstance(item, list):
        return tuple(map(_expression, item))
    return float(item["float"]) if isinstance(item, dict) else item


class _Reader:
    def __init__(self) -> None:
        self._values: dict[int, Value] = {}

    def given(self, item: _Json) -> Given:
        role, on_host = item.get("role", "input"), item.get("host", False)
        return Given(item["name"], self._result(item), role, on_host)

    def stage(self, item: _Json) -> Stage:
        inputs = [self.given(given) for given in item["inputs"] if "symbol" not in given]
        numbers = {given["name"]: given["symbol"] for given in item["inputs"] if "symbol" in given}
        nodes = list(map(self._node, item["nodes"]))
        outputs = [
            Output(output["name"], self._values[output["value"]], output.get("of_input", False))
            for output in item["outputs"]
        ]
        return Stage(item["name"], inputs, nodes, outputs, numbers)

    def _node(self, item: _Json) -> Node:
        origin = item.get("source", ""), item.get("module", "")
        if "guard" in item:
            return Node.guard(_expression(item["guard"]), *origin)
        args = self._operand(item["args"])
        kwargs = {name: self._operand(given) for name, given in item.get("kwargs", {}).items()}
        if item["op"] in (code.FUSED, code.FUSED_IN_PLACE):
            holder, key = (kwargs, "code") if "code" in kwargs else (args, -1)
            holder[key] = code.parse(holder[key])
        return Node(item["op"], args, self._result(item["results"]), kwargs, *origin)

    def _operand(self, item: Any) -> Operand:
        if isinstance(item, list):
            return list(map(self._operand, item))
        if not isinstance(item, dict):
            return item
        ((tag, content),) = item.items()
        match tag:
            case "value":
                return self._values[content]
            case "size":
                return Computed(_expression(content))
            case "device":
                return Place(content)
            case "float":
                return float(content)
            case "complex":
                return complex(*_expression(content))
        return getattr(torch, content)

    def _result(self, item: Any) -> Result:
        if isinstance(item, list):
            return list(map(self._result, item))
        if item is None:
            return None
        if "symbol" in item:
            return Symbol(item["symbol"])
        value = Value(item["value"], getattr(torch, item["type"]), _expression(item["shape"]))
        self._values[value.number] = value
        return value

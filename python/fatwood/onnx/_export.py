"""The way back to ONNX: an eval program carries its model's graph, for the trained weights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import EncodeError

from fatwood import _C
from fatwood._graph import Given, Value, file
from fatwood.onnx import _files, _order
from fatwood.onnx._errors import UnsupportedError, shown

GRAPH = "fatwood/onnx"
PLAN = "fatwood.training"  # The key of what onnxblock leaves in a model's metadata.


def embedded(
    program: _C.StoredProgram, model: onnx.ModelProto, weights: Collection[str]
) -> _C.StoredProgram:
    """The program, with a constant that holds the model without those initializers' data."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for tensor in bare.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
    try:
        data = torch.frombuffer(bytearray(bare.SerializeToString()), dtype=torch.uint8)
    except (EncodeError, ValueError):
        raise UnsupportedError(
            "The initializers that are neither trained nor frozen pass the limit of 2 GiB. List "
            "the large ones in frozen_params."
        ) from None
    graph = file.graph_of(program)
    value = Value(next(graph.unused_numbers()), data.dtype, (len(data),))
    held = [*graph.weights, Given(GRAPH, value, "constant", on_host=True)]
    return file.assemble(replace(graph, weights=held, tensors={**graph.tensors, GRAPH: data}))


def set_eval_mode(nodes: Sequence[onnx.NodeProto]) -> None:
    for node in nodes:
        if node.op_type == "Dropout":
            del node.input[2:]
        elif node.op_type == "BatchNormalization":
            del node.output[1:]
            _keep(node.attribute, [each for each in node.attribute if each.name != "training_mode"])
        for graph in _files.subgraphs(node):
            set_eval_mode(graph.node)


def _keep(field: Any, items: Sequence[Any]) -> None:
    """Upb's messages stay valid after their field is cleared."""
    del field[:]
    field.extend(items)


def set_outputs(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Any values of the graph can be outputs. Those that were not get inferred types."""
    graph = model.graph
    infos = {each.name: each for each in (*graph.input, *graph.value_info, *graph.output)}
    if not infos.keys() >= set(names):
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        infos = {each.name: each for each in inferred} | infos
    defined = _order.given_to(graph).union(*(node.output for node in graph.node))
    for name in set(names) - defined:
        outputs = [each.name for each in graph.output]
        raise ValueError(f"The model has no value named {shown(name)}. Its outputs are {outputs}.")
    _keep(graph.output, [infos.get(name) or onnx.ValueInfoProto(name=name) for name in names])


def write(
    data: torch.Tensor, weights: Mapping[str, torch.Tensor], names: Sequence[str], path: Path
) -> None:
    model = onnx.ModelProto.FromString(data.numpy().tobytes())
    graph = model.graph
    for nodes in [graph.node, *(function.node for function in model.functions)]:
        set_eval_mode(nodes)
    _files.set_weights(model, weights)
    own = [each.name for each in graph.output]
    names = names or [name for name in own if name != "loss"] or own
    set_outputs(model, names)
    _keep(graph.node, _order.needed(graph.node, names))
    read = set(names).union(*map(_order.read_by, graph.node))
    for field in (graph.input, graph.initializer, graph.value_info):
        for index in reversed([i for i, each in enumerate(field) if each.name not in read]):
            del field[index]
    _keep(
        model.metadata_props, [x for x in model.metadata_props if not x.key.startswith("fatwood")]
    )
    _files.write(model, path)

"""Reads an ONNX file with its external data, and writes one."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from fatwood import _C
from fatwood._build import FormatError
from fatwood.onnx import _tensors
from fatwood.onnx._errors import shown

Source = str | os.PathLike[str] | onnx.ModelProto

MAX_FILE = 2**31 - 1  # Protobuf's limit.


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _tensors_of_graph(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_of_attributes(each for node in graph.node for each in node.attribute)


def _tensors_of_attributes(attributes: Iterable[onnx.AttributeProto]) -> Iterator[TensorProto]:
    for each in attributes:
        yield from (each.t, each.sparse_tensor.values, each.sparse_tensor.indices, *each.tensors)
        for graph in [each.g] if each.HasField("g") else each.graphs:
            yield from _tensors_of_graph(graph)


def _external_tensors(model: onnx.ModelProto) -> list[TensorProto]:
    tensors = list(_tensors_of_graph(model.graph))
    for function in model.functions:
        attributes = [each for node in function.node for each in node.attribute]
        tensors += _tensors_of_attributes([*function.attribute_proto, *attributes])
    return [each for each in tensors if each.data_location == TensorProto.EXTERNAL]


def _data_file(model_path: Path, location: str, owner: str) -> Path:
    """A link may lead beside the model's real file, as it does in Hugging Face's cache."""
    homes = (model_path.parent.resolve(), model_path.resolve().parent)
    is_plain = isinstance(location, str) and "\0" not in location and not os.path.isabs(location)
    if is_plain and ".." not in Path(location).parts:
        path = Path(os.path.realpath(model_path.parent / location))
        if any(map(path.is_relative_to, homes)):
            if os.path.isfile(path):
                return path
            raise FormatError(
                f"{owner} is in the file {shown(location)}, which is missing. Put it beside the "
                "model."
            )
    raise FormatError(
        f"{owner} is in {shown(location)}, which is outside the model's folder. Move the data "
        "there, and name it by a relative path."
    )


def _read_external(tensor: TensorProto, model_path: Path | None) -> None:
    owner = f"The tensor {shown(tensor.name)}"
    if model_path is None:
        raise FormatError(
            f"{owner} is in an external file, and a ModelProto has no folder. Give the model's "
            "path, or load its external data first."
        )
    entries = {each.key: each.value for each in tensor.external_data}
    path = _data_file(model_path, entries.get("location", ""), owner)
    _tensors.check_shape(tensor.dims, owner)
    needed = torch.Size(tensor.dims).numel() * _tensors.dtype_of(tensor.data_type, owner).itemsize
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
    except ValueError:
        raise FormatError(f"{owner} has an offset or a length that is no number.") from None
    size = path.stat().st_size
    if length != needed or not 0 <= offset <= size - length:
        raise FormatError(
            f"{owner} needs {needed} bytes, and is given {length} at offset {offset} of "
            f"{shown(entries['location'])}, which has {size}. Fetch or export the model again."
        )
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def _parse(path: Path) -> onnx.ModelProto:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE:
        raise FormatError(
            f"{shown(path)} is no ONNX model, which is a regular file of up to 2 GiB. Larger "
            "weights go in external data."
        )
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise FormatError(
            f"{shown(path)} is cut short, damaged or no ONNX model. Fetch or export it again."
        ) from None


def read(source: Source) -> onnx.ModelProto:
    """With all of its data in it. A ModelProto is returned as it is."""
    if isinstance(source, onnx.ModelProto):
        model, path = source, None
    elif isinstance(source, str | os.PathLike):
        model, path = _parse(Path(source)), Path(source)
    else:
        raise TypeError(f"The model is a {type(source).__name__}. Give a path or a ModelProto.")
    if not model.graph.output:
        raise FormatError(
            f"{shown(path) if path else 'The model'} has no graph with outputs, so it is cut short "
            "or no ONNX model. Fetch or export it again."
        )
    for tensor in _external_tensors(model):
        _read_external(tensor, path)
    return model


def set_weights(model: onnx.ModelProto, weights: Mapping[str, torch.Tensor]) -> None:
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            array = _tensors.to_numpy(weights[tensor.name])
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def write(model: onnx.ModelProto, path: Path, limit: int = MAX_FILE) -> None:
    """Past `limit`, the initializers move to PATH.data. Each file is replaced only when whole."""
    sizes = [len(each.raw_data) for each in model.graph.initializer]
    if sum(sizes) > limit * 0.9:
        pieces: list[bytes] = []
        offset = 0
        for tensor, size in zip(model.graph.initializer, sizes, strict=True):
            if size >= 1024:
                pieces.append(tensor.raw_data)
                onnx.external_data_helper.set_external_data(
                    tensor, f"{path.name}.data", offset, size
                )
                tensor.ClearField("raw_data")
                offset += size
        _write(path.with_name(f"{path.name}.data"), pieces)
    _write(path, [model.SerializeToString()])


def _write(path: Path, pieces: Sequence[bytes]) -> None:
    _C.write_file(os.fsencode(path), pieces)

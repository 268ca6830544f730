"""Rounds the weights that only products, convolutions and embeddings read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from fatwood._graph import Graph, Node, Place, Value
from fatwood._passes import cross_entropy, dead_code
from fatwood._passes.quantization import packing
from fatwood._passes.quantization.writer import (
    Stored,
    Writer,
    as_matrix,
    is_plain_convolution,
    is_plain_product,
    operands_of,
)

_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_LEAST_ROWS = packing.PANEL // 2
_BLOCK_ROWS = 128  # Of logits. The weight is small, so reading it more often costs little.

# A weight with that many times more rows than columns counts as a vocabulary's, and keeps 8 bits.
_TALL = 8

# By a weight's name, its bits, and whether it is transposed.
Cache = dict[tuple[str, int, bool], packing.Packed]


class _Use(NamedTuple):
    node: Node
    outputs: int | None  # The weight's dimension that is its result's. None if it is not a layer.


def _outputs_of(node: Node, value: Value) -> int | None:
    if node.reads.count(value) > 1 or any(x.dtype not in _TYPES for x in node.defines):
        return None
    if is_plain_product(node):
        return 1 if operands_of(node)[1] is value else None
    if node.arguments.get("weight") is not value:
        return None
    if node.op == cross_entropy.JOINED:
        return None if node.arguments["output_mask"][1] else 1
    return 0 if node.op == "aten::embedding" or is_plain_convolution(node) else None


def _uses_of(value: Value, graph: Graph, is_flipped: bool = False) -> Iterator[_Use]:
    for node in graph.readers[value]:
        is_cast = node.op == "aten::_to_copy" and node.defines[0].dtype in _TYPES
        if is_cast or cross_entropy.is_transpose(node):
            made, aliases = node.defines[0], graph.aliases
            if made not in graph.returned and aliases.memory(made) not in aliases.written:
                yield from _uses_of(made, graph, is_flipped != (not is_cast))
                continue
        outputs = _outputs_of(node, value)
        yield _Use(node, outputs if outputs is None else outputs ^ is_flipped)


def _restored_filters(writer: Writer, weight: Stored, like: Value) -> Value:
    filters, channels, *taps = like.shape
    rows = writer.weights.new_value(torch.int64, (filters,))
    writer.add("aten::arange", [filters], [rows], dtype=torch.int64, device=Place.MAIN)
    shape = [filters, *taps, channels]
    value = writer.call(
        "fatwood::quantized_embedding", [rows, *weight], torch.float32, weight[1][:2]
    )
    value = writer.call("aten::reshape", [value, shape], torch.float32, shape)
    order = [0, len(shape) - 1, *range(1, len(shape) - 1)]
    value = writer.call("aten::permute", [value, order], torch.float32, like.shape)
    value = writer.call("aten::contiguous", [value], torch.float32, like.shape)
    restored: Value = writer.cast(value, like.dtype)
    return restored


def _write(writer: Writer, node: Node, weight: Stored, is_forward: bool) -> None:
    given, shape = node.arguments, node.defines[0].shape
    writer.begin(node)
    if node.op == "aten::embedding":
        args = [given["indices"], *weight]
        writer.end(writer.call("fatwood::quantized_embedding", args, torch.float32, shape))
    elif node.op == "aten::convolution_backward":
        filters = _restored_filters(writer, weight, given["weight"])
        writer.replaced[node].append(node.reading({given["weight"]: filters}))
    elif node.op == cross_entropy.JOINED:
        *results, room = node.results
        rows = given["input"].shape[0]
        rows = min(rows, _BLOCK_ROWS) if isinstance(rows, int) else ("min", rows, _BLOCK_ROWS)
        changed = {name: writer.cast(given[name]) for name in ("input", "bias")}
        args = [*{**given, **changed, "weight": weight[0], "block_rows": _BLOCK_ROWS}.values()]
        results.append(replace(room, shape=(rows, room.shape[1])))
        writer.add(cross_entropy.QUANTIZED, [*args, weight[1]], results)
    elif is_forward:
        x, _, bias = operands_of(node)
        writer.end(writer.layer("quantized", writer.cast(x), weight, writer.cast(bias), True))
    else:
        x, _, bias = operands_of(node)
        args = [writer.cast(x), *weight]
        value = writer.call("fatwood::quantized_transposed_mm", args, torch.float32, shape)
        if bias:
            value = writer.call("aten::add.Tensor", [value, writer.cast(bias)], value.dtype, shape)
        writer.end(value)


def quantize(graph: Graph, bits: int, cache: Cache) -> Graph:
    writer = Writer(graph, f"int{bits}.")
    for given in graph.weights:
        tensor, value = writer.weights.fixed.get(given.value), given.value
        if tensor is None or tensor.dim() < 2 or tensor.dtype not in _TYPES or given.on_host:
            continue
        uses = sorted(_uses_of(value, graph), key=lambda use: graph.nodes_at[use.node])
        if not uses or value in graph.returned or any(use.outputs is None for use in uses):
            continue
        outputs = uses[0].outputs
        if any(use.outputs != outputs and not is_plain_product(use.node) for use in uses):
            continue
        matrix = tensor.T if outputs else as_matrix(tensor)
        rows, columns = matrix.shape
        if rows < _LEAST_ROWS or columns < packing.RUN or not tensor.sum().isfinite():
            continue
        is_table = any(use.node.op == "aten::embedding" for use in uses)
        own_bits = 8 if is_table or (tensor.dim() == 2 and rows >= _TALL * columns) else bits
        key = given.name, own_bits, bool(outputs)
        # A constant's name may stand for other values in the next graph.
        if given.name.startswith("constant/") or key not in cache:
            cache[key] = packing.rounded(matrix, own_bits)
        weight = writer.store(cache[key], value)
        for use in uses:
            _write(writer, use.node, weight, use.outputs == outputs)
    return dead_code.remove(writer.finished())

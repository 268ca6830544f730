"""Estimates a node's time, as the number of bytes that memory would move in it."""

import math
import re

import torch

from fatwood._graph import Node, Value
from fatwood._graph.code import FUSED
from fatwood._graph.operators import overload_named
from fatwood._passes.cross_entropy import JOINED
from fatwood._passes.memory.sizes import Sizes

_MULTIPLICATIONS_A_BYTE = 3  # As for two cores, with 60 billion of them and 20 GB a second.
_CALL = 20_000  # A microsecond.
_UNKNOWN = 1000  # Multiplications for each result, so that such an op is never taken to be free.

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_MOVES = re.compile(
    r"clone|(_to_)?copy|cat|stack|embedding|gather|index|index_select|repeat|flip|roll|sum|mean"
    r"|amax|(new_)?(empty|zeros|ones|full)(_like)?|fill|hardswish|hardsigmoid|.*_pad(_nd|\dd)"
)
_PASSES = re.compile(r".*(norm|softmax|pool|upsample).*")  # They go over their input a few times.


def _multiplications(node: Node, sizes: Sizes) -> float:
    result, arguments = max(node.makes, key=sizes.count_of), node.arguments
    count, weight, key = sizes.count_of(result), arguments.get("weight"), arguments.get("key")
    if node.op == FUSED:
        return count * len(arguments["code"].statements)
    if node.op == JOINED:
        return 3 * sizes.count_of(node.reads[0]) * sizes.shape_of(node.reads[1])[1]
    if "form" in arguments and node.op != "fatwood::quantized_embedding":
        return sizes.count_of(node.reads[0]) * int(max(arguments["form"][:2]))
    if node.name in _PRODUCTS:
        return count * sizes.shape_of(node.reads[-1])[-2]
    if "convolution" in node.op and isinstance(weight, Value):
        filtered = node.reads[0] if arguments.get("transposed") else result
        return sizes.count_of(filtered) * math.prod(sizes.shape_of(weight)[1:])
    if "attention" in node.op and isinstance(key, Value):
        return 3 * count * sizes.shape_of(key)[-2]  # Two products, and the softmax.
    if _MOVES.fullmatch(node.name) or torch.Tag.pointwise in overload_named(node.op).tags:
        return count
    return count * (12 if _PASSES.fullmatch(node.name) else _UNKNOWN)


def cost_of(node: Node, sizes: Sizes) -> float:
    if node.is_view or not node.makes:
        return 0
    moved = sum(map(sizes.bytes_of, [*node.reads, *node.makes]))
    return _CALL + moved + _multiplications(node, sizes) / _MULTIPLICATIONS_A_BYTE

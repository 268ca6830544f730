"""Random numbers for nodes that have a `seed`.

Each number is a hash of the seed, of how many calls came before, and of its position. So the only
state is a count of calls, and any device gives the same numbers.
"""

import collections
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import Tensor

from fatwood.onnx import _files

CALLS = "fatwood/calls"  # The buffer's name.

# SplitMix64's constants, as signed integers.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def has_seeds(model: onnx.ModelProto) -> bool:
    lists = [model.graph.node, *(function.node for function in model.functions)]
    nodes = (node for nodes in lists for node in _files.all_nodes(nodes))
    return any(attribute.name == "seed" for node in nodes for attribute in node.attribute)


def _top(bits: Tensor, count: int) -> Tensor:
    return bits.bitwise_right_shift(64 - count).bitwise_and((1 << count) - 1)


def _mixed(bits: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        bits = (bits ^ _top(bits, 64 - shift)) * factor
    return bits


class Draws:
    """Those of one call. Two nodes with one seed draw the same numbers, as in onnxruntime."""

    def __init__(self, calls: Tensor | None) -> None:
        self._calls = calls
        self._counts: collections.Counter[object] = collections.Counter()

    def uniform(self, node: object, seed: float, shape: Sequence[Any]) -> Tensor:
        """In float64, and strictly between 0 and 1 in float32 too."""
        assert self._calls is not None
        self._counts[node] += 1
        digest = hashlib.sha256(f"{seed} {self._counts[node]}".encode()).digest()
        start = _mixed(self._calls * _STEP + int.from_bytes(digest[:8], "little", signed=True))
        bits = _mixed(torch.arange(math.prod(shape)) * _STEP + start)
        return ((_top(bits, 52).double() + 0.5) / 2**52).clamp_max(1 - 2**-24).reshape(shape)

    def end_call(self) -> None:
        """Last of all, so that a call which a guard refuses has changed nothing."""
        if self._calls is not None and self._counts:
            self._calls.add_(1)

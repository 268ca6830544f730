"""Counts the bytes of a training step's tensors, as the executor and the Module allocate them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fatwood import _C
from fatwood._graph import Graph, Node, Value, file
from fatwood._graph.code import FUSED
from fatwood._passes.cross_entropy import JOINED
from fatwood._passes.memory.copies import is_hidden_copy
from fatwood._passes.memory.sizes import Sizes

# In float32, these write straight to the arena on any processor.
_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", JOINED)
_EMBEDDINGS = ("aten::embedding", "aten::embedding_dense_backward")

_SMALL_SCRATCH = 64 << 10  # Such as a norm's sums for each channel.


def is_counted(node: Node, sizes: Sizes) -> bool:
    """A graph has no sizes for what depends on values, or for the tapes of autograd."""
    return sizes.knows(node) and not node.op.endswith(
        ("::recurrent", "::onnx_recurrent", "::ctc_loss")
    )


@dataclass(frozen=True)
class Step:
    """What a graph does not say of its training."""

    input_shapes: Sequence[Sequence[int]]  # Of its first inputs. They settle those of the others.
    limit: int | None = None
    moments: int = 0  # How many the optimizer has for each trained weight.
    on_cpu: bool = True


class Working(NamedTuple):
    """Both include the arena, which a Module keeps."""

    peak: int
    waiting: int  # Between the forward pass and the backward pass.


class Footprint:
    """`held` is what no recomputation changes: the weights, their moments and the inputs."""

    def __init__(self, graph: Graph, sizes: Sizes, step: Step) -> None:
        self._sizes, self._on_cpu = sizes, step.on_cpu
        forward, backward = graph.stages
        trained = [output.value for output in backward.outputs if not output.of_input]
        # For a backward pass that the caller starts, the Module copies inputs and outputs.
        waits = len(backward.inputs) > graph.settings.get("scales_loss", False)
        copied = [*(given.value for given in forward.inputs), *forward.returned] if waits else []
        held = [*(given.value for given in graph.given), *trained * step.moments, *copied]
        self.held = sum(map(sizes.bytes_of, held))

    def working(self, graph: Graph) -> Working:
        arena, placed = 0, set[Value]()
        if self._on_cpu and graph.settings.get("direct"):
            arena, flags = _C.planned_memory(file.write(graph), self._sizes.symbols)
            defined = [value for node in graph.nodes for value in node.defines]
            placed = set(itertools.compress(defined, flags))

        end, memory_of = len(graph.nodes), graph.aliases.memory
        last = {
            memory_of(value): time
            for time, node in enumerate(graph.nodes)
            for value in (*node.reads, *node.defines)
        } | dict.fromkeys(graph.aliases.returned, end)
        changes = [0] * (end + 2)
        for time, node in enumerate(graph.nodes):
            passing = self._passing_bytes(node, placed, graph)
            changes[time] += passing
            changes[time + 1] -= passing
            if not node.views or is_hidden_copy(node, self._sizes):
                for value in set(node.defines) - placed:
                    changes[time] += self._sizes.bytes_of(value)
                    changes[last[memory_of(value)] + 1] -= self._sizes.bytes_of(value)
        changes[end] += self._copied_gradients(graph, placed)
        waiting = sum(changes[: len(graph.stages[0].nodes)])
        return Working(arena + max(itertools.accumulate(changes)) + _SMALL_SCRATCH, arena + waiting)

    def _passing_bytes(self, node: Node, placed: set[Value], graph: Graph) -> int:
        """Room for what its kernel may hold while it runs, whichever the processor chooses."""
        if node.views or node.op == FUSED or node.op.startswith(("aten::empty.", "fatwood_comm::")):
            return 0
        if "form" in node.arguments:  # A quantised weight is read where it lies.
            return self._sizes.bytes_of(node.reads[0])
        sizes, operands = self._sizes, [*node.reads, *node.defines]
        is_float = all(x.dtype in (torch.float32, torch.int64) for x in operands)
        if is_float and node.op in _PRODUCTS:
            return 0
        strided = [value for value in node.reads if sizes.is_strided(value)]
        is_taken = node.op.startswith("fatwood::") or (node.op in _EMBEDDINGS and not strided)
        is_ours = graph.settings.get("portable") or (is_float and is_taken)
        # Torch allocates its own results, which are then moved to the arena.
        moved = [] if is_ours else placed.intersection(node.defines)
        copied, padding = strided, 0
        if "convolution" in node.op and not is_ours:  # oneDNN has layouts of its own.
            copied, padding = operands, max(map(self._padding_bytes, operands)) * self._on_cpu
        elif "convolution" in node.op or "attention" in node.op:
            copied = [max(operands, key=sizes.bytes_of)] if is_ours else []
        widened = [x for x in operands if x.dtype.is_floating_point and x.dtype.itemsize == 2]
        converted = 4 * sum(map(sizes.count_of, widened)) * self._on_cpu
        if "convolution" in node.op and self._on_cpu and not (is_ours or is_float):
            # Torch may unfold the whole batch, for each place in the filter.
            image, weight = node.arguments["input"], node.arguments["weight"]
            converted = max(
                converted, sizes.bytes_of(image) * math.prod(sizes.shape_of(weight)[2:])
            )
        return converted + padding + sum(map(sizes.bytes_of, [*moved, *copied]))

    def _padding_bytes(self, image: Value) -> int:
        """With AVX-512, oneDNN rounds all but a first layer's channels up to a multiple of 16."""
        shape = self._sizes.shape_of(image)
        channels = shape[1] if len(shape) > 2 else 0
        return self._sizes.bytes_of(image) // channels * (-channels % 16) if channels > 3 else 0

    def _copied_gradients(self, graph: Graph, placed: set[Value]) -> int:
        """The Module wants each one row-major, and with memory that is its own or the arena's."""
        sizes, memory_of = self._sizes, graph.aliases.memory
        in_arena, total = graph.aliases.memories(placed), 0
        unshared = {
            memory_of(value): sizes.bytes_of(value)
            for node in graph.nodes
            if not node.views
            for value in node.defines
        }
        for output in graph.stages[1].outputs:
            memory, size = memory_of(output.value), sizes.bytes_of(output.value)
            is_whole = unshared.pop(memory, None) == size
            is_taken = not output.of_input if memory in in_arena else is_whole
            total += size * (sizes.is_strided(output.value) or not is_taken)
        return total

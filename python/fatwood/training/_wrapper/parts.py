"""Cuts a backward pass where gradients are ready, so that autograd gets them while it goes on.

DistributedDataParallel then adds up the first ones across ranks during the rest of the pass.
"""

import collections
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from fatwood._graph import Graph
from fatwood._graph.aliases import Memory

LEAST_BYTES = 4 << 20  # Of gradients in a part. Each costs a call from Python.
_MOST_PARTS = 32


class Parts(NamedTuple):
    ends: list[int]  # How many of the pass's nodes have run by the end of each.
    of_gradients: list[int]


def _ready_times(graph: Graph) -> list[int]:
    """A hook may change a gradient or its weight, so the pass must be done with both."""
    (forward, backward), memory = graph.stages, graph.aliases.memory
    inputs = {given.name: memory(given.value) for given in forward.inputs}
    last = collections.defaultdict[Memory, int](int)
    for count, node in enumerate(backward.nodes, 1):
        last.update(dict.fromkeys(map(memory, [*node.reads, *node.defines]), count))
    ready = collections.defaultdict[Memory, int](int)  # Gradients that share memory go together.
    for output in backward.outputs:
        own = memory(output.value)
        ready[own] = max(ready[own], last[own], last[inputs[output.name]])
    return [ready[memory(output.value)] for output in backward.outputs]


def parts_of(graph: Graph, sizes: Mapping[str, int]) -> Parts:
    """`sizes` has the bytes of each input that is a weight."""
    backward, times = graph.stages[1], _ready_times(graph)
    own = [sizes.get(output.name, 0) for output in backward.outputs]
    wanted, left = max(LEAST_BYTES, sum(own) / _MOST_PARTS), sum(own)
    ends, held = [], 0
    for time, ready in itertools.groupby(sorted(zip(times, own, strict=True)), lambda x: x[0]):
        held += sum(size for _, size in ready)
        if wanted <= held < left and time < len(backward.nodes):
            ends.append(time)
            held, left = 0, left - held
    return Parts([*ends, len(backward.nodes)], [sum(end < time for end in ends) for time in times])

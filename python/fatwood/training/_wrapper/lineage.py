"""Which outputs depend on which inputs, and on which other outputs, as autograd sees it."""

import collections
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from fatwood._capture.errors import CaptureError
from fatwood._internals import eager


def _ancestors(tensors: Sequence[Tensor], count: int) -> list[int]:
    """For each tensor after the first `count`, a bit for each tensor that its gradient reaches."""
    edges = {
        index: get_gradient_edge(tensor)
        for index, tensor in enumerate(tensors)
        # A view from no_grad says that it requires a gradient, and has no edge.
        if tensor.requires_grad and (eager.base_of(tensor) is None or tensor.grad_fn)
    }
    bits: dict[tuple[Any, int], int] = collections.defaultdict(int)
    found: dict[Any, int] = {None: 0}
    for index, edge in edges.items():
        if index < count:
            found[edge.node] = 1 << index
        else:
            bits[edge.node, edge.output_nr] |= 1 << index
    waiting: list[Any] = [edge.node for edge in edges.values()]
    while waiting:
        if (node := waiting.pop()) in found:
            continue
        if hasattr(node, "variable"):
            raise CaptureError("It makes a new tensor that requires a gradient.")
        following = node.next_functions
        if missing := [parent for parent, _ in following if parent not in found]:
            waiting += [node, *missing]
            continue
        found[node] = 0
        for parent, number in following:
            found[node] |= found[parent] | bits.get((parent, number), 0)
    return [found[edges[i].node] if i in edges else 0 for i in range(count, len(tensors))]


class Lineage:
    """`outputs` are the `count` that the program returns, and then views that are made outside.

    Attributes:
        differentiable: The returned outputs that require a gradient, each after those it needs.
        upstream: For each output, the outputs that it was computed from.
        groups: The inputs that get gradients, grouped by the outputs that depend on them.
        links: For each output, the groups that it reaches and no upstream output does.
    """

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], count: int) -> None:
        masks = _ancestors([*inputs, *outputs], len(inputs))
        self.upstream = [
            [i for i in range(len(outputs)) if mask >> (len(inputs) + i) & 1] for mask in masks
        ]
        able = [i for i in range(count) if outputs[i].requires_grad]
        self.differentiable = sorted(able, key=lambda i: len(self.upstream[i]))
        groups = collections.defaultdict(list)
        for index in range(len(inputs)):
            if dependents := frozenset(i for i in able if masks[i] >> index & 1):
                groups[dependents].append(index)
        self.groups = list(groups.values())
        self.links = [
            [n for n, key in enumerate(groups) if i in key and key.isdisjoint(self.upstream[i])]
            for i in range(count)
        ]

    def divide(self, parts: Sequence[Sequence[int]]) -> None:
        """Splits the groups by those sets of inputs. The groups of the first set come last."""
        turns = {index: turn for turn, part in enumerate(parts) for index in part}
        pieces = collections.defaultdict(list)
        for number, group in enumerate(self.groups):
            for index in group:
                pieces[-turns.get(index, len(parts) - 1), number].append(index)
        keys = sorted(pieces)
        self.groups = [pieces[key] for key in keys]
        self.links = [[n for n, (_, old) in enumerate(keys) if old in own] for own in self.links]

    def last_outputs(self) -> list[int]:
        """Those from which no other is computed."""
        earlier = {i for output in self.differentiable for i in self.upstream[output]}
        return sorted(set(self.differentiable) - earlier)

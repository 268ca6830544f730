"""Writes the nodes that take a rank's piece along a route.

A hop between ranks is one pure node, which passes may move, drop and repeat like any other. Last of
all, overlap.py makes a start and a wait of it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fatwood._graph import Computed, Node, Place, Value, as_sizes
from fatwood._graph.expressions import Expression
from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes
from fatwood.distributed._planning.mesh import Mesh, place_along
from fatwood.distributed._planning.routes import Hop
from fatwood.distributed._planning.step import UPDATE

BOX = "fatwood_comm::box"

# It has no kernel. `place` keeps it from being folded as a constant. With `into`, that is where the
# result goes, and nothing may read it afterwards.
_LIBRARY = torch.library.Library("fatwood_comm", "FRAGMENT")
_LIBRARY.define(
    "box(Tensor self, Tensor? into, int place, int axis, int source, int target) -> Tensor"
)


def hop_of(box: Node) -> Hop:
    return Hop(*box.args[3:])


class Writer:
    def __init__(self, mesh: Mesh, numbers: Iterator[int]) -> None:
        self.mesh, self._numbers = mesh, numbers
        self.nodes: list[Node] = []

    def define(self, like: Value, shape: Sequence[Expression]) -> Value:
        return Value(next(self._numbers), like.dtype, tuple(shape))

    def apply(
        self, op: str, tensor: Value, settings: Sequence[Any], shape: Sequence[Expression]
    ) -> Value:
        result = self.define(tensor, shape)
        self.nodes.append(Node(op, [tensor, *settings], [result]))
        return result

    def reshaped(
        self, tensor: Value, shape: Sequence[Expression], op: str = "aten::reshape"
    ) -> Value:
        is_same = tensor.shape == tuple(shape)
        return tensor if is_same else self.apply(op, tensor, [as_sizes(shape)], shape)

    def share(self, tensor: Value, dim: int, axis: int) -> Value:
        """A view of this rank's."""
        shape = list(tensor.shape)
        start, shape[dim] = self.mesh.start(shape[dim], axis), self.mesh.share(shape[dim], axis)
        run = as_sizes([start, ("+", start, shape[dim])])
        return self.apply("aten::slice.Tensor", tensor, [dim, *run], shape)

    def _locally(self, tensor: Value, hop: Hop, shape: Sequence[Expression]) -> Value:
        if hop.target != PARTIAL:
            result, share = self.define(tensor, shape), self.share(tensor, hop.target, hop.axis)
            options = {"memory_format": torch.contiguous_format}
            self.nodes.append(Node("aten::clone", [share], [result], options))
            return result
        if hop.source == BROADCAST:  # The first rank keeps it, and the others have zeros.
            is_later = Value(next(self._numbers), torch.bool, ())
            place, kind = (
                Computed(place_along(hop.axis)),
                {"dtype": torch.bool, "device": Place.MAIN},
            )
            self.nodes.append(Node("aten::scalar_tensor", [place], [is_later], kind))
            return self.apply("aten::masked_fill.Scalar", tensor, [is_later, 0], shape)
        whole, own = shape[hop.source], tensor.shape[hop.source]
        before = self.mesh.start(whole, hop.axis)
        after = "+", whole, ("*", -1, before), ("*", -1, own)
        pads = [0, 0] * (len(shape) - 1 - hop.source) + as_sizes([before, after])
        return self.apply("aten::constant_pad_nd", tensor, [pads], shape)

    def boxed(
        self,
        tensor: Value,
        whole: Sequence[Expression],
        codes: Codes,
        hops: Sequence[Hop],
        into: Value | None = None,
    ) -> Value:
        """`whole` has a dimension for each factor, and so do the result and `into`."""
        tensor, now = self.reshaped(tensor, self.mesh.piece(whole, codes)), list(codes)
        for count, hop in enumerate(hops, 1):
            now[hop.axis] = hop.target
            shape = self.mesh.piece(whole, tuple(now))
            if hop.collective:
                settings = [into if count == len(hops) else None, Computed(place_along(hop.axis))]
                tensor = self.apply(BOX, tensor, [*settings, *hop], shape)
            else:
                tensor = self._locally(tensor, hop, shape)
        if into and not hops[-1].collective:
            self.nodes.append(Node(UPDATE, [into, tensor], [None]))
        return tensor

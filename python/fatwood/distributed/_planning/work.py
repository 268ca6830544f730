"""Estimates the time that a node computes for."""

import math
import re

import torch
from torch.utils.flop_counter import flop_registry

from fatwood._graph import Node, masks
from fatwood._internals import eager
from fatwood._passes import cross_entropy
from fatwood._passes.memory.sizes import Sizes
from fatwood.distributed._costs import Costs
from fatwood.distributed._patterns import Call
from fatwood.distributed._planning import nodes

_MULTIPLIES = re.compile(r"mm\b|convolution|attention|cross_entropy")
_TOUCHES_NOTHING = re.compile(r"aten::empty|fatwood_comm::")


def flops_of(call: Call) -> float:
    """Of products, convolutions and attention. Other ops are bound by memory."""
    given = call.arguments
    if eager.schema_of(call.op).name.startswith(masks.ATTENTION):
        products = 5 if "grad_out" in given else 2
        return 2.0 * products * math.prod(given["query"].shape) * int(given["key"].shape[2])
    if eager.schema_of(call.op).name == cross_entropy.JOINED:
        products = 1 + sum(map(bool, given["output_mask"][:2]))
        return 2.0 * products * math.prod(given["input"].shape) * int(given["weight"].shape[1])
    library, _, name = eager.schema_of(call.op).name.replace("_for_cpu", "").partition("::")
    formula = flop_registry.get(getattr(torch.ops.aten, name, None)) if library == "aten" else None
    if formula is None:
        return 0.0
    results = tuple(call.results)
    plain = [given[x.name] for x in eager.schema_of(call.op).arguments if not x.kwarg_only]
    return float(formula(*plain, out_val=results[0] if len(results) == 1 else results))


class Work:
    """For one set of sizes."""

    def __init__(self, costs: Costs, sizes: Sizes) -> None:
        self._costs, self._sizes = costs, sizes
        self._flops: dict[str, float] = {}

    def seconds(self, node: Node) -> float:
        costs, sizes = self._costs, self._sizes
        if node.is_view or _TOUCHES_NOTHING.match(node.op):
            return costs.node
        touched = sum(map(sizes.bytes_of, [*node.reads, *node.makes]))
        if node.op == "aten::embedding":  # It reads only the rows that it picks.
            touched = 2 * sizes.bytes_of(node.defines[0])
        if not _MULTIPLIES.search(node.op):
            return costs.node + seconds_for(0, touched, costs)
        if (form := nodes.form_of(node)) not in self._flops:
            self._flops[form] = flops_of(nodes.call_of(node, sizes.symbols))
        return costs.node + seconds_for(self._flops[form], touched, costs)


def seconds_for(flops: float, touched: float, costs: Costs) -> float:
    """A kernel multiplies what it has while it fetches more bytes."""
    return math.hypot(flops / costs.flops, touched / costs.memory_bandwidth)

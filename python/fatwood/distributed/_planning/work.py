"""Estimates the time that a node computes for."""

import math

import torch
from torch.utils.flop_counter import flop_registry

from fatwood._graph import masks
from fatwood._internals import eager
from fatwood.distributed._patterns import Call


def flops_of(call: Call) -> float:
    """Of products, convolutions and attention. Other ops are bound by memory."""
    if eager.schema_of(call.op).name.startswith(masks.ATTENTION):
        query, key = call.arguments["query"], call.arguments["key"]
        products = 5 if "grad_out" in call.arguments else 2
        return 2.0 * products * math.prod(query.shape) * int(key.shape[2])
    library, _, name = eager.schema_of(call.op).name.replace("_for_cpu", "").partition("::")
    formula = flop_registry.get(getattr(torch.ops.aten, name, None)) if library == "aten" else None
    if formula is None:
        return 0.0
    results = tuple(call.results)
    given = [call.arguments[x.name] for x in eager.schema_of(call.op).arguments if not x.kwarg_only]
    return float(formula(*given, out_val=results[0] if len(results) == 1 else results))

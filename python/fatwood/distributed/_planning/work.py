"""Estimates the time that a node computes for."""

import torch
from torch.utils.flop_counter import flop_registry

from fatwood._internals import eager
from fatwood.distributed._patterns import Call


def flops_of(call: Call) -> float:
    """Of products, convolutions and attention. Other ops are bound by memory."""
    library, _, name = eager.schema_of(call.op).name.replace("_for_cpu", "").partition("::")
    formula = flop_registry.get(getattr(torch.ops.aten, name, None)) if library == "aten" else None
    if formula is None:
        return 0.0
    results = tuple(call.results)
    given = [call.arguments[x.name] for x in eager.schema_of(call.op).arguments if not x.kwarg_only]
    return float(formula(*given, out_val=results[0] if len(results) == 1 else results))

"""Runs this rank's part of a boxing."""

import torch

from fatwood.distributed import _boxing, _job
from fatwood.distributed._layout import Layout


def _run(
    local: torch.Tensor, boxing: _boxing.Boxing, source: Layout, target: Layout
) -> torch.Tensor:
    rank, involved = _job.rank(), {*source.placement._flat, *target.placement._flat}
    if boxing.moved and rank in involved:
        _job.agree(f"{local.dtype} {source}, to become {target}", list(involved))
    for call in boxing.calls_of(rank):
        local = getattr(torch.ops.fatwood_comm, call.op)(local, *call.arguments)
    return local


def convert(local: torch.Tensor, source: Layout, target: Layout) -> torch.Tensor:
    """This rank's piece in the new layout, which may be `local` itself."""
    if source == target:
        return local
    device = _job.device_for(target.placement.type)
    if local.is_cpu:  # GPUs have the faster links.
        local = local.to(device)
    return _run(local, _boxing.between(source, target), source, target).to(device)


def equalize(local: torch.Tensor, layout: Layout) -> torch.Tensor:
    """Where ranks ought to hold the same piece, they get that of the first of them."""
    return _run(local, _boxing.from_first_holders(layout), layout, layout)

"""Runs this rank's part of a boxing."""

import functools

import numpy as np
import torch

from fatwood.distributed import _boxing, _job
from fatwood.distributed._layout import Codes, Layout, Placement, Shape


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


def _box(
    local: torch.Tensor,
    shape: list[int],
    ranks: list[int],
    mesh: list[int],
    source: list[int],
    target: list[int],
    equalizes: bool,
) -> torch.Tensor:
    """For a plan's program, whose ranks have agreed on the sizes already."""
    boxing = _planned(
        tuple(shape), tuple(ranks), tuple(mesh), tuple(source), tuple(target), equalizes
    )
    result = local
    for call in boxing.calls_of(_job.rank()):
        result = getattr(torch.ops.fatwood_comm, call.op)(result, *call.arguments)
    return result.clone() if result is local else result


@functools.lru_cache(maxsize=4096)
def _planned(
    shape: Shape, ranks: Shape, mesh: Shape, source: Codes, target: Codes, equalizes: bool
) -> _boxing.Boxing:
    placement = Placement("cpu", np.reshape(ranks, mesh))
    before, after = (Layout(shape, placement, codes) for codes in (source, target))
    return _boxing.from_first_holders(before) if equalizes else _boxing.between(before, after)


_LIBRARY = torch.library.Library("fatwood_comm", "FRAGMENT")
_LIBRARY.define(
    "box(Tensor self, int[] shape, int[] ranks, int[] mesh, int[] source, int[] target, "
    "bool equalizes) -> Tensor"
)
_LIBRARY.impl("box", _box, "CompositeExplicitAutograd")

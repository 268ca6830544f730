"""Between a rank's piece and torch's DTensor, whose uneven splits are not balanced."""

import functools
from typing import Any

import numpy as np
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from fatwood.distributed._layout import BROADCAST, PARTIAL, Layout, Placement, checked


def _placements(codes: tuple[int, ...], partial: Any) -> list[Any]:
    return [{BROADCAST: Replicate(), PARTIAL: partial}.get(code) or Shard(code) for code in codes]


@functools.lru_cache(maxsize=64)
def _mesh(placement: Placement, _world: object) -> DeviceMesh:
    return DeviceMesh(placement.type, np.reshape(sorted(placement._flat), placement.shape).tolist())


def _placement_of(mesh: DeviceMesh) -> Placement:
    placement = checked(Placement(mesh.device_type, mesh.mesh.tolist()))
    if any((np.diff(placement.ranks, axis=axis) < 0).any() for axis in range(mesh.ndim)):
        raise ValueError(
            f"The mesh is {placement.ranks}, and DTensor's collectives take ranks in ascending "
            "order whatever their places. Use a mesh whose ranks ascend along each axis."
        )
    return placement


def mesh_for(layout: Layout, mesh: DeviceMesh | None) -> tuple[DeviceMesh, Layout]:
    """By default one of the layout's ranks. A DTensor on it needs the pieces of the new layout."""
    mesh = _mesh(layout.placement, torch.distributed.group.WORLD) if mesh is None else mesh
    placement = _placement_of(mesh)
    if len(placement.shape) != len(layout.codes):
        raise ValueError(f"The mesh is {placement}, and the tensor is on {layout.placement}.")
    return mesh, Layout(layout.shape, placement, layout.codes, chunked=True)


def from_piece(
    piece: torch.Tensor, mesh: DeviceMesh, layout: Layout, strides: tuple[int, ...]
) -> DTensor:
    placements, shape = _placements(layout.codes, Partial()), torch.Size(layout.shape)
    return DTensor.from_local(piece, mesh, placements, shape=shape, stride=strides)


def piece_of(tensor: DTensor) -> tuple[torch.Tensor, Layout]:
    if not isinstance(tensor, DTensor):
        raise TypeError(f"This is a {type(tensor).__name__}. For a rank's piece, use to_global.")
    mesh, placement = tensor.device_mesh, _placement_of(tensor.device_mesh)
    named: dict[Any, int] = {Replicate(): BROADCAST, Partial(): PARTIAL}
    codes = tuple(
        each.dim if type(each) is Shard else named.get(each, BROADCAST)
        for each in tensor.placements
    )
    tensor = tensor.redistribute(mesh, _placements(codes, Partial()))  # Such as a partial maximum.
    piece = tensor.to_local(grad_placements=_placements(codes, Replicate()))
    return piece, Layout(tuple(tensor.shape), placement, codes, chunked=True)

"""To and from torch's DTensor, whose uneven splits are not balanced."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from fatwood.distributed._layout import BROADCAST, PARTIAL, Layout, Placement
from fatwood.distributed._tensor import GlobalTensor, boxed, wrapped


def _placements(codes: tuple[int, ...], partial: Any) -> list[Any]:
    return [{BROADCAST: Replicate(), PARTIAL: partial}.get(code) or Shard(code) for code in codes]


@functools.lru_cache(maxsize=64)
def _mesh(placement: Placement, _world: object) -> DeviceMesh:
    return DeviceMesh(placement.type, np.reshape(sorted(placement._flat), placement.shape).tolist())


def _placement_of(mesh: DeviceMesh) -> Placement:
    placement = Placement(mesh.device_type, mesh.mesh.tolist())
    if any((np.diff(placement.ranks, axis=axis) < 0).any() for axis in range(mesh.ndim)):
        raise ValueError(
            f"The mesh is {placement.ranks}, and DTensor's collectives take ranks in ascending "
            "order whatever their places. Use a mesh whose ranks ascend along each axis."
        )
    return placement


def to_dtensor(tensor: GlobalTensor, mesh: DeviceMesh | None) -> DTensor:
    mesh = _mesh(tensor.placement, torch.distributed.group.WORLD) if mesh is None else mesh
    placement, codes = _placement_of(mesh), tensor._layout.codes
    if len(placement.shape) != len(codes):
        raise ValueError(f"The mesh is {placement}, and the tensor is on {tensor.placement}.")
    tensor = boxed(tensor, Layout(tensor._layout.shape, placement, codes, chunked=True))
    return DTensor.from_local(
        tensor.to_local(),
        mesh,
        _placements(codes, Partial()),
        shape=tensor.shape,
        stride=tensor.stride(),
    )


def from_dtensor(tensor: DTensor) -> GlobalTensor:
    if not isinstance(tensor, DTensor):
        raise TypeError(f"This is a {type(tensor).__name__}. For a rank's piece, use to_global.")
    mesh, placement = tensor.device_mesh, _placement_of(tensor.device_mesh)
    named: dict[Any, int] = {Replicate(): BROADCAST, Partial(): PARTIAL}
    codes = tuple(
        each.dim if type(each) is Shard else named.get(each, BROADCAST)
        for each in tensor.placements
    )
    tensor = tensor.redistribute(mesh, _placements(codes, Partial()))  # Such as a partial maximum.
    layout = Layout(tuple(tensor.shape), placement, codes)
    local = tensor.to_local(grad_placements=_placements(codes, Replicate()))
    return boxed(wrapped(local, dataclasses.replace(layout, chunked=True)), layout)

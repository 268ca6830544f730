"""The boxing planner, in a simulation of all ranks."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.distributed import tensor as dtensor
from torch.distributed.tensor import _redistribute
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from fatwood.distributed import _boxing, _tensor
from fatwood.distributed._layout import BROADCAST, PARTIAL, Layout, Placement
from tests.distributed import simulation
from tests.distributed.simulation import MESHES, layouts_on

B, P = BROADCAST, PARTIAL


def grid(mesh, ranks=range(8)):
    return np.reshape(list(ranks)[: math.prod(mesh)], mesh).tolist()


def convert(whole, source, target, random):
    """Checks the values, and returns the elements moved."""
    boxing = _boxing.plan(source.pieces(), target.pieces())
    pieces, moved = simulation.run(boxing, simulation.scatter(whole, source, random))
    assert np.array_equal(simulation.gather(pieces, target), whole), (str(source), str(target))
    assert moved == boxing.moved
    assert all(pieces[r].shape == (0,) for r in pieces.keys() - target.pieces().keys())
    return moved


def lacking(source, target, random):
    """The elements that ranks want and do not hold, counted one by one."""
    numbers = np.arange(math.prod(source.shape), dtype=float).reshape(source.shape)
    held, wanted = (simulation.scatter(numbers, each, random) for each in (source, target))
    return sum(len(np.setdiff1d(piece, held.get(rank, []))) for rank, piece in wanted.items())


def check_pairs(sources, targets, random):
    whole = random.integers(-99, 99, sources[0].shape).astype(float)
    for source, target in itertools.product(sources, targets):
        moved = convert(whole, source, target, random)
        if P not in source.codes + target.codes:
            assert moved == lacking(source, target, random), (str(source), str(target))


@pytest.mark.parametrize("mesh", MESHES, ids=str)
def test_every_pair_of_layouts(mesh):
    """A gradient is boxed between two of these too, so this covers each backward pass."""
    random = np.random.default_rng(0)
    sources = layouts_on(grid(mesh), (5, 7))
    for other in MESHES:
        check_pairs(sources, layouts_on(grid(other), (5, 7)), random)


@pytest.mark.parametrize("seed", range(40))
def test_shuffled_and_disjoint_ranks_and_odd_shapes(seed):
    random = np.random.default_rng(seed)
    shape = [(), (3,), (0, 4), (1, 1), (8, 8), (2, 3, 4)][seed % 6]
    first, second = (MESHES[i] for i in random.integers(len(MESHES), size=2))
    shift = 8 * (seed % 4 == 0)
    sources = layouts_on(grid(first, random.permutation(8)), shape)
    check_pairs(sources, layouts_on(grid(second, shift + random.permutation(8)), shape), random)


@pytest.mark.parametrize("meshes", [((4,), (2, 2)), ((2, 3), (5,)), ((2, 2), (2, 2))], ids=str)
def test_gradients_are_those_of_the_whole(meshes):
    """The gradient of a term of a sum is the whole's, and that of a piece is its piece."""
    random = np.random.default_rng(0)
    whole = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad((whole**3).sum(), whole)
    for source, target in itertools.product(*(layouts_on(grid(m), (5, 3)) for m in meshes)):
        pieces = simulation.scatter(whole.detach().numpy(), source, random)
        back, forth = _tensor._of_gradient(source), _tensor._of_gradient(target)
        pieces, _ = simulation.run(_boxing.between(source, target), pieces)
        pieces, _ = simulation.run(_boxing.between(target, forth), pieces)
        gradients = {rank: 3 * piece**2 for rank, piece in pieces.items()}
        gradients, _ = simulation.run(_boxing.between(forth, back), gradients)
        for rank, piece in simulation.scatter(expected.numpy(), back, random).items():
            np.testing.assert_allclose(gradients[rank], piece, atol=1e-9)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (([0, 1, 2, 3], 0), ([0, 1, 2, 3], B), ["all_gather"]),
        (([0, 1, 2, 3], 0), ([0, 1, 2, 3], 1), ["all_to_all"]),
        (([0, 1, 2, 3], P), ([0, 1, 2, 3], B), ["all_reduce"]),
        (([0, 1, 2, 3], P), ([3, 1, 2, 0], 1), ["reduce_scatter"]),
        (([0], B), ([1, 2, 3], B), ["broadcast"]),
        (([[0, 1], [2, 3]], P, P), ([[0, 1], [2, 3]], B, B), ["all_reduce"]),
        (([[0, 1], [2, 3]], P, 1), ([[0, 1], [2, 3]], B, 1), ["all_reduce"]),
        (([[0, 1], [2, 3]], 0, B), ([[0, 1], [2, 3]], B, B), ["all_gather"]),
        (([[0, 1], [2, 3]], 0, 0), ([0, 1, 2, 3], 0), []),
    ],
)
def test_a_native_collective_carries_its_own_pattern(source, target, expected):
    layouts = [Layout((8, 8), Placement("cpu", ranks), (*x,)) for ranks, *x in (source, target)]
    calls = _boxing.between(*layouts).calls_of(0)
    assert [x.op if x.op == "all_reduce" else x.arguments[1] for x in calls] == expected


def moved_by_dtensor(mesh, source, target, uses_graph):
    """By the steps that it plans, each as the best collective, though on a CPU it does worse."""
    named = {B: dtensor.Replicate(), P: dtensor.Partial()}
    meta = TensorMeta(torch.Size(source.shape), (source.shape[1], 1), torch.float32)
    specs = [
        DTensorSpec(mesh, tuple(named.get(c) or dtensor.Shard(c) for c in each.codes), meta)
        for each in (source, target)
    ]
    now, total = list(specs[0].placements), 0
    for step in _redistribute._gen_transform_infos_non_cached(*specs, uses_graph):
        (old, new), count = step.src_dst_placements, mesh.size(step.mesh_dim)
        piece = math.prod(source.shape) / math.prod(
            mesh.size(axis) for axis, each in enumerate(now) if each.is_shard()
        )
        if old.is_partial() and not new.is_partial():
            total += piece * (count - 1) / count * (2 if new.is_replicate() else 1)
        elif old.is_shard() and old != new:
            total += piece * (count - 1) / (count if new.is_shard() else 1)
        now[step.mesh_dim] = new
    return total * mesh.size()


@pytest.mark.parametrize("mesh", [(2,), (4,), (8,), (2, 2), (2, 3), (2, 4), (4, 2)], ids=str)
def test_no_more_moves_than_with_either_of_dtensors_planners(mesh):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group(
        "fake", store=FakeStore(), rank=0, world_size=math.prod(mesh)
    )
    try:
        theirs = dtensor.init_device_mesh("cpu", mesh)
        counts = []
        for source, target in itertools.product(layouts_on(grid(mesh), (24, 48)), repeat=2):
            # DTensor's users cannot make a partial sum.
            if all(a == P for a, b in zip(source.codes, target.codes, strict=True) if b == P):
                ours = _boxing.between(source, target).moved
                for uses_graph in (False, True):
                    counts.append((ours, moved_by_dtensor(theirs, source, target, uses_graph)))
                    assert ours <= counts[-1][1] + 1e-6, (str(source), str(target), uses_graph)
    finally:
        torch.distributed.destroy_process_group()
    assert len(mesh) == 1 or any(ours < theirs for ours, theirs in counts)

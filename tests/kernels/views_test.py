import random

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.kernels.harness import ROWS, KernelError, check, check_refused, run
from tests.kernels.samples import layouts, sample

aten = torch.ops.aten


def random_calls(rng, x):
    """Many of them are wrong."""

    def dim():
        return rng.randint(-x.dim() - 1, x.dim())

    def number():
        return rng.randint(-1, 4)

    def bound():
        return rng.choice([None, 2**63 - 1, -(2**62), *range(-5, 6)])

    shape = [*x.shape, 1]
    at = rng.randrange(len(shape))
    shape[at : at + 2] = rng.choice([[-1], [1, -1], [2, -1], shape[at : at + 2][::-1], [-1, -1]])
    wider = [rng.choice([size, -1, 3]) for size in [1] * rng.randint(0, 2) + [*x.shape]]
    yield from ((op, shape) for op in (aten.view, aten._unsafe_view, aten.reshape))
    yield from ((op,) for op in (aten.alias, aten.detach, aten.lift_fresh, aten.t, aten.squeeze))
    yield aten.transpose.int, dim(), dim()
    yield aten.permute, rng.choice([rng.sample(range(x.dim()), x.dim()), [dim(), dim()]])
    yield aten.expand, wider
    yield aten.slice.Tensor, dim(), bound(), bound(), number()
    yield aten.select.int, dim(), rng.randint(-4, 4)
    yield aten.squeeze.dim, dim()
    yield aten.squeeze.dims, [dim() for _ in range(rng.randint(0, 2))]
    yield aten.unsqueeze, dim()
    yield aten.diagonal, rng.randint(-4, 4), dim(), dim()
    yield aten.unfold, dim(), number(), number()
    yield aten.as_strided, [rng.randint(1, 3), 2], [number(), number()], rng.choice([None, 0, 5])
    yield from ((op.Tensor, number(), dim()) for op in (aten.split, aten.unsafe_split))
    for op in (aten.split_with_sizes, aten.unsafe_split_with_sizes):
        yield op, [number(), number()], dim()
    yield aten.unbind.int, dim()
    yield aten.view.dtype, rng.choice([torch.int32, torch.int16, torch.int64])


def geometry(x):
    return x.dtype, x.shape, x.stride(), x.storage_offset()


@pytest.mark.parametrize("seed", range(4))
def test_views_have_torchs_geometry_or_are_refused(seed):
    rng = random.Random(seed)
    inputs = [sample(), sample(4), sample(3, 0, 2), *layouts(4, 3), *layouts(2, 1, 4, 3)]
    for x in [*inputs, *layouts(1, 4, 1)]:
        for op, *args in random_calls(rng, x):
            op = getattr(op, "default", op)
            try:
                expected = tree_leaves(op(x, *args))
            except (RuntimeError, IndexError):
                with pytest.raises(KernelError):
                    run(op, (x, *args))
                assert not ROWS[op.name()].is_first or run(op, (x, *args), may_decline=True) is None
                continue
            found = run(op, (x, *args), wanted="1" * len(expected))
            assert [*map(geometry, found)] == [*map(geometry, expected)], (op, geometry(x), args)
            assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("dtype", ROWS["aten::reshape"].types, ids=str)
def test_every_type_can_be_viewed_and_copied(dtype):
    x = torch.arange(96, dtype=torch.uint8).remainder(2).view(dtype).view(2, -1)
    for op, view, args in ((aten.t, x, ()), (aten.reshape, x.t(), ([-1],))):
        (found,) = run(op.default, (view, *args))
        assert torch.equal(*(y.reshape(-1).view(torch.uint8) for y in (found, op(view, *args))))


def test_contiguous_copies_only_where_it_must():
    for x in [*layouts(2, 3, 4, 5), *layouts(2, 3, 1, 1), sample(2, 0, 2, 2)]:
        check(aten.contiguous.default, x)
        check(aten.contiguous.default, x, memory_format=torch.channels_last)
    check_refused(aten.contiguous.default, sample(2, 3), memory_format=torch.channels_last)


def test_slow_copies_are_left_to_torch():
    x = sample(4, 5, 6)
    for op, args in ((aten.reshape.default, ([-1],)), (aten.contiguous.default, ())):
        assert run(op, (x.mT, *args), may_decline=True) is None
        assert run(op, (x.transpose(0, 1), *args), may_decline=True) is not None


def test_no_view_leaves_its_memory():
    x = sample(6)
    for args in (([7], [1]), ([2], [1], 5), ([3], [2**62]), ([2], [1], 2**63 - 1), ([2, 2], [1])):
        with pytest.raises(KernelError):
            run(aten.as_strided.default, (x, *args))
    check_refused(aten.view.default, x, [2**62, 4, -1])
    with pytest.raises(KernelError, match="has 6 parts"):
        run(aten.unbind.int, (x,), wanted="11")

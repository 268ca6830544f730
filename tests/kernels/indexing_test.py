import pytest
import torch

from tests.kernels.harness import KernelError, check, check_refused, library, run
from tests.kernels.samples import COMPUTED, layouts, sample

aten = torch.ops.aten
tensor = torch.tensor
NONE = tensor([], dtype=torch.int64)
LISTS = [
    [tensor([2, -3, 1])],
    [None, tensor([[1, 0], [3, 2]]).t()],
    [None, tensor([[0], [3]]), tensor([4, 0, 1], dtype=torch.int32)],
    [tensor([0, 2]), None, tensor(-1)],
    [None, tensor([1]), None, tensor([1, 0])],
    [None, sample(4, 5) > 0],
    [tensor([True, False, True]), None, tensor([1, 2])],
    [None, None, NONE],
]


def indices(limit, *shape):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("listed", LISTS)
def test_lists_of_indices(listed):
    for x in layouts(3, 4, 5, 2)[:4]:
        check(aten.index.Tensor, x, listed)
        values = sample(*aten.index(x, listed).shape, seed=1)
        check(aten.index_put.default, x, listed, values)
        check(aten.index_put_.default, x, listed, tensor(7.0), True)
    check(aten._index_put_impl_.default, x, listed, values, True)


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_repeated_indices_of_each_type(dtype):
    x, values = sample(3, 9, dtype=dtype), sample(4, 9, dtype=dtype, seed=1)
    rows, each = tensor([2, 0, 2, 2]), indices(3, 4, 9)
    close = {"rtol": 0.03, "atol": 0.1} if dtype in COMPUTED[2:4] else {}
    check(aten._unsafe_index.Tensor, x, [rows])
    check(aten._unsafe_index_put.default, x, [rows], values, True, **close)
    check(aten.index_add.default, x, 0, rows, values, **close)
    check(aten.gather.default, x, 0, each)
    check(aten.nonzero.default, x)
    for name in ("sum", "prod", "amax", "amin", *["mean"] * (dtype != torch.bool)):
        check(aten.scatter_reduce.two, x, 0, each, values, name, **close)
        check(aten.scatter_reduce_.two, x, 0, each[:2], values, name, include_self=False, **close)


@pytest.mark.parametrize("suffix", ["", "_"])
def test_changes_along_a_dimension(suffix):
    def op(name):
        return getattr(aten, name + suffix)

    for x in layouts(3, 4, 5)[:4]:
        for dim in (0, 1, -1):
            listed, each = tensor([2, 0]), indices(3, 2, 3, 4)
            slices, source = x.index_select(dim, listed) + 1, sample(3, 3, 6, seed=1)
            check(op("index_add").default, x, dim, listed, slices, alpha=0.5)
            check(op("index_copy").default, x, dim, listed, slices)
            check(op("index_fill").int_Scalar, x, dim, -listed, 2)
            check(op("index_fill").int_Tensor, x, dim, listed[0], tensor(2.0))
            check(op("scatter").src, x, dim, each, source)
            check(op("scatter").value, x, dim, each, 2)
            check(op("scatter").value_reduce, x, dim, each, 2, reduce="multiply")
            check(op("scatter").reduce, x, dim, each, source, reduce="add")
            check(op("scatter_add").default, x, dim, each[..., :1].expand(2, 3, 4), source)
        check(op("masked_scatter").default, x, sample(4, 1) > 0, sample(9, 8).t())
    check(op("scatter").src, sample(), 0, tensor(0), sample(seed=1))
    check(op("scatter").src, sample(2, 2), 0, NONE, sample(3))
    check(op("index_add").default, sample(), 0, tensor([0]), sample(seed=1))


def test_selections():
    for x in layouts(3, 4, 5):
        for dim in (0, 1, -1):
            for listed in (tensor([2, 0, 2]), tensor(1), NONE, tensor([1]).expand(4)):
                check(aten.index_select.default, x, dim, listed)
            check(aten.gather.default, x, dim, indices(3, 4, 3, 2).permute(2, 1, 0))
        check(aten.nonzero.default, x > 0)
        check(aten.masked_select.default, x, sample(2, 1, 4, 1) > 0)
        check(aten.masked_scatter_backward.default, x, x > 0, [7, 9])
    for x in (tensor(1.0), tensor(0.0)):
        check(aten.nonzero.default, x)
        check(aten.masked_select.default, x, x > 0)
        check(aten.index_select.default, x, 0, tensor([0]))
        check(aten.gather.default, x, 0, tensor([0, 0]))


def test_a_large_gather_on_threads():
    library.set_threads(3)
    check(aten.gather.default, sample(7, 50), 1, indices(50, 7, 10_001))
    check(aten.index.Tensor, sample(7, 10_001), [indices(7, 8)])
    library.set_threads(1)


def test_values_may_be_part_of_the_target():
    x = torch.arange(4.0)
    run(aten.index_put_.default, (x, [tensor([1, 2, 3])], x[:3]), wanted="")
    assert x.tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("wrong", [3, -4, 2**63 - 1, -(2**63)])
def test_indices_out_of_range(wrong):
    x, listed = sample(3), tensor([0, wrong])
    for op, args in (
        (aten.index.Tensor, ([listed],)),
        (aten._unsafe_index.Tensor, ([listed],)),
        (aten.index_put_.default, ([listed], sample(2))),
        (aten.index_select.default, (0, listed)),
        (aten.gather.default, (0, listed)),
        (aten.scatter_.value, (0, listed, 1)),
        (aten.index_add_.default, (0, listed, sample(2))),
    ):
        with pytest.raises(KernelError, match=f"index {wrong} is out of range"):
            run(op, (x, *args))
    assert torch.equal(x, sample(3))


def test_wrong_shapes_and_types():
    x, pair = sample(3, 4), tensor([0, 1])
    for listed in ([pair] * 3, [pair, tensor([0, 1, 2])], [pair > 0], [pair.float()]):
        check_refused(aten.index.Tensor, x, listed)
    check_refused(aten.index.Tensor, x[:0], [pair])
    check_refused(aten.index_put.default, x, [pair], sample(3))
    check_refused(aten.index_put.default, x, [pair], sample(4).double())
    check_refused(aten.index_select.default, x, 0, tensor([-1]))
    check_refused(aten.index_select.default, x, 0, pair[None])
    check_refused(aten.index_copy.default, x, 0, pair, x)
    check_refused(aten.gather.default, x, 0, pair)
    check_refused(aten.gather.default, x, 0, indices(3, 1, 5))
    check_refused(aten.scatter.src, x, 0, indices(3, 2, 4), sample(2, 3))
    check_refused(aten.scatter_reduce.two, x, 0, indices(3, 2, 4), x, "median")
    check_refused(aten.masked_scatter.default, x, x == x, sample(11))

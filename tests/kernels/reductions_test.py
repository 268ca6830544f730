import pytest
import torch

from tests.kernels.harness import check, check_refused, run
from tests.kernels.samples import COMPUTED, FLOATS, layouts, sample

aten = torch.ops.aten
INFINITY = float("inf")


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_extremes_and_truths(dtype):
    for x in (layouts(3, 4, 5, dtype=dtype)[1], sample(dtype=dtype)):
        for op in (aten.max, aten.min, aten.any, aten.all):
            check(op.default, x)
            check(op.dim, x, 0, dtype.is_signed)
        for op in (aten.amax.default, aten.amin.default, aten.any.dims, aten.all.dims):
            check(op, x, [0, 2][: x.dim()])
        for op in (aten.argmax, aten.argmin) * (dtype != torch.bool):
            check(op.default, x, None, True)
            check(op.default, x, -1)


def test_the_first_nan_or_extreme_wins():
    x = sample(6, 700).round()
    x[0, [300, 600]] = x[1, 0] = x[2, 699] = float("nan")
    x[3], x[4] = -INFINITY, -0.0
    x[4, 400] = 0
    for op in (aten.max.dim, aten.min.dim):
        check(op, x, 1)
        check(op, x.double(), 1)
    for op in (aten.amax, aten.amin):
        check(op.default, x, [1])


def test_reductions_of_nothing():
    x = sample(0, 3)
    for op in (aten.any.dim, aten.all.dim):
        check(op, x, 0)
    check(aten.amax.default, x, [1])
    check(aten.linalg_vector_norm.default, x, 2, [0])
    check_refused(aten.amax.default, x, [0])
    check_refused(aten.argmin.default, x)
    check_refused(aten.linalg_vector_norm.default, x, INFINITY)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_variances_and_norms(dtype):
    for x in layouts(3, 4, 37, dtype=dtype)[:2]:
        for op in (aten.var, aten.var_mean, aten.std, aten.std_mean):
            check(op.correction, x)
            check(op.correction, x, [0, 2], correction=0.5, keepdim=True)
            check(op.correction, x[:0], correction=-5)
        for order in (2, 1, 0, 3, -1, INFINITY, -INFINITY):
            check(aten.linalg_vector_norm.default, x, order, [-1, 0])
        check(aten.linalg_vector_norm.default, x, 2, None, True, dtype=torch.float64)
        check(aten._foreach_norm.Scalar, [x, x[0, 0, 0], x[:0]])
    check_refused(aten.var.correction, x, [3])


def test_variance_is_precise_far_from_zero():
    x = sample(999) + 1e6
    torch.testing.assert_close(run(aten.var.correction, (x,))[0], x.double().var().float())
    (found,) = run(aten.var.correction, (torch.full((99,), 0.1, dtype=torch.float64),))
    assert found == 0


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_sorting(dtype):
    for x in (*layouts(3, 40, 2, dtype=dtype)[:2], sample(dtype=dtype), sample(0, 2, dtype=dtype)):
        check(aten.sort.stable, x, stable=True, dim=x.dim() // 2, descending=dtype.is_signed)


def test_sorting_special_values_and_picking_a_few():
    nan = float("nan")
    special = torch.tensor([0.0, nan, -0.0, INFINITY, -nan, -INFINITY, 0.0, 1e-40])
    for descending in (False, True):
        check(aten.sort.stable, special, stable=True, descending=descending)
        for x in layouts(3, 40, 2)[:4]:
            check(aten.sort.default, x, 1, descending)
            for count in (0, 3, 30):
                check(aten.topk.default, x, count, 1, descending)
    check_refused(aten.topk.default, sample(3), 4)
    check_refused(aten.topk.default, sample(3), -1)
    check_refused(aten.sort.default, sample(3), 1)

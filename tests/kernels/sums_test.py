import itertools

import pytest
import torch

from tests.kernels.harness import check, check_refused, library, run
from tests.kernels.samples import COMPUTED, layouts, sample

aten = torch.ops.aten
CLOSE = {"rtol": 1e-5, "atol": 1e-4}


def test_sums_over_any_dimensions():
    for x in [*layouts(3, 5, 2, 19), sample(3, 1, 1, 4), sample(3, 0, 2, 2)]:
        for count in range(5):
            for dims in itertools.combinations(range(4), count):
                op = aten.mean.dim if sum(dims) % 2 else aten.sum.dim_IntList
                check(op, x, list(dims), count % 2 == 0, **CLOSE)


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_folds_of_each_type(dtype):
    close = {"rtol": 0.04, "atol": 0.01} if dtype in (torch.float16, torch.bfloat16) else {}
    for x in (sample(4, 3, dtype=dtype).t(), sample(dtype=dtype), sample(0, 2, dtype=dtype)):
        for op in (aten.sum, aten.prod, aten.mean):
            check(op.default, x, dtype=torch.float64)
        check(aten.sum.default, x, **close)
        check(aten.sum.dim_IntList, x, [-1], dtype=dtype, **close)
        check(aten.prod.dim_int, x, 0, True, **close)
        for op in (
            aten.cumsum,
            aten.cumprod,
            *[aten.cumsum_, aten.cumprod_] * (dtype != torch.bool),
        ):
            check(op.default, x, 0, **close)


def test_long_sums_are_precise_at_any_number_of_threads():
    x = sample(2, 300_001) + 100
    for dims in ([1], [0, 1]):
        found = []
        for threads in (3, 1):
            library.set_threads(threads)
            found += run(aten.sum.dim_IntList, (x, dims))
        assert torch.equal(*found)
        torch.testing.assert_close(found[0], x.double().sum(dims).float(), rtol=2e-7, atol=0)
    check(aten.sum.default, x.double())


def test_wrong_sums():
    check_refused(aten.sum.dim_IntList, sample(2, 3), [1, -1])
    check_refused(aten.sum.dim_IntList, sample(2, 3), [2])
    check_refused(aten.mean.default, sample(2, dtype=torch.int64))
    check_refused(aten.cumsum.default, sample(2), 1)
    assert run(aten.sum.dim_IntList, (sample(2, 3), [2]), may_decline=True) is None

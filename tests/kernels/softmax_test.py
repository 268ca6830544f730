import math

import pytest
import torch

from tests.kernels.harness import check_refused, run
from tests.kernels.layer_inputs import FLOATS, agree, check_repeats, exact, layouts, normal

aten = torch.ops.aten
PAIRS = [
    (aten._softmax.default, aten._softmax_backward_data.default),
    (aten._log_softmax.default, aten._log_softmax_backward_data.default),
]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("forward", "backward"), PAIRS, ids=str)
def test_over_every_dimension(forward, backward, dtype):
    for shape in ((), (1,), (2, 5, 131), (3, 0), (0, 3)):
        for x in layouts(normal(*shape, dtype=dtype) * 3):
            for dim in range(-1, len(shape)):
                agree(forward, x, dim, False)
                gradient = normal(*shape, dtype=dtype, seed=1)
                agree(backward, gradient, forward(x, dim, False), dim, dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_masks_and_special_values(dtype):
    x = normal(6, 37, dtype=dtype)
    x[0] = x[1, 3:] = x[2] = -math.inf
    x[2, 5], x[3, 7], x[4, 9], x[5] = -math.nan, math.nan, math.inf, torch.finfo(dtype).min
    for view, dim in ((x, 1), (x.T.contiguous(), 0)):
        agree(aten._softmax.default, view, dim, False)
        agree(aten._log_softmax.default, view, dim, False)
        agree(aten._safe_softmax.default, view, dim)
        agree(aten._safe_softmax.default, view, dim, torch.float64)


@pytest.mark.parametrize(("shape", "dim"), [((3, 49152), 1), ((9000, 130), 0)])
def test_many_classes_lose_no_precision(shape, dim):
    arguments = normal(*shape) * 4, dim, False
    op = aten._log_softmax.default
    torch.testing.assert_close(
        run(op, arguments)[0].double(), exact(op, *arguments)[0], rtol=3e-7, atol=2e-6
    )
    check_repeats(op, *arguments)


@pytest.mark.parametrize(("forward", "backward"), PAIRS, ids=str)
def test_wrong_arguments(forward, backward):
    x = normal(2, 3)
    check_refused(forward, x, 2, False)
    check_refused(forward, x.half(), 1, True)
    check_refused(backward, x, x, -3, torch.float32)
    check_refused(backward, x.double(), x, 1, torch.float32)
    check_refused(aten._safe_softmax.default, x.long(), 1)


def test_leaves_other_forms_to_torch():
    x, op = normal(4, 5), aten._softmax.default
    assert run(op, (x, 1, False), may_decline=True)
    for arguments in ((x, 0, False), (x.T, 1, False), (x.double(), 1, False), (x, 7, False)):
        assert run(op, arguments, may_decline=True) is None

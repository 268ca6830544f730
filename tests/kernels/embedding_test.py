import itertools

import pytest
import torch

from tests.kernels.harness import ROWS, KernelError, check, check_refused, run
from tests.kernels.layer_inputs import (
    FLOATS,
    agree,
    check_repeats,
    integers,
    layouts,
    normal,
    spaced,
)

forward = torch.ops.aten.embedding.default
backward = torch.ops.aten.embedding_dense_backward.default
INDICES = integers(7, 3, 5), spaced(integers(7, 9).int()), integers(7), integers(7, 0, 2)


@pytest.mark.parametrize("dtype", ROWS["aten::embedding"].types, ids=str)
def test_looks_up_rows(dtype):
    table = (normal(7, 19) * 9).to(dtype)
    for weight, indices in itertools.product(
        [*layouts(table), table[:, 2:5], table[:, :0]], INDICES
    ):
        check(forward, weight, indices)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_sums_gradients(dtype):
    for indices, padding, by_frequency in itertools.product(INDICES, (-1, 4), (False, True)):
        for gradient in layouts(normal(*indices.shape, 19, dtype=dtype)):
            agree(backward, gradient, indices, 8, padding, by_frequency)


def test_sums_repeat():
    check_repeats(backward, normal(900, 700), integers(600, 900), 600, -1, True)


def test_wrong_arguments():
    for indices in (torch.tensor([7]), torch.tensor([-1]), torch.tensor([1.0])):
        check_refused(forward, normal(7, 3), indices)
        with pytest.raises(KernelError, match=r"out of range|must be int64"):
            run(backward, (normal(1, 3), indices, 7, -1, False))
    check_refused(forward, normal(7), torch.tensor([1]))
    check_refused(backward, normal(2, 3), torch.tensor([1]), 7, -1, False)
    check_refused(backward, normal(1, 3), torch.tensor([1]), -7, -1, False)

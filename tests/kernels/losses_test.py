import itertools

import pytest
import torch

from tests.kernels.harness import check_refused
from tests.kernels.layer_inputs import FLOATS, agree, integers, layouts, normal, spaced

aten = torch.ops.aten
ROWS = aten.nll_loss_forward.default, aten.nll_loss_backward.default
IMAGES = aten.nll_loss2d_forward.default, aten.nll_loss2d_backward.default


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(5,), (9, 5), (0, 5), (2, 5, 3, 4), (0, 5, 3, 4)], ids=str)
def test_negative_log_likelihood(shape, dtype):
    forward, backward = IMAGES if len(shape) == 4 else ROWS
    target = integers(5, *shape[: len(shape) > 1], *shape[2:])
    weights = None, spaced(normal(5, dtype=dtype).abs() + 1)
    scores = normal(*shape, dtype=dtype)
    forms = (scores, target), (spaced(scores), spaced(target)), (scores, target * 0 + 3)
    for (x, labels), weight, reduction in itertools.product(forms, weights, range(3)):
        arguments = x, labels, weight, reduction, 3
        agree(forward, *arguments)
        loss, total = forward(*arguments)
        agree(backward, normal(*loss.shape, dtype=dtype), *arguments, total)


def test_labels_of_one_byte_and_ignored_labels_outside_the_classes():
    agree(ROWS[0], normal(3, 4), torch.tensor([1, 255, 3], dtype=torch.uint8), None, 1, 255)
    agree(ROWS[0], normal(3, 4), torch.tensor([1, -100, 3]), None, 1, -100)


def test_wrong_labels():
    x, labels, one = normal(3, 4), torch.tensor([0, 1, 2]), torch.tensor(1.0)
    for target, weight in (
        (labels + 2, None),
        (labels - 1, None),
        (labels[:2], None),
        (labels.float(), None),
        (labels, normal(3)),
    ):
        check_refused(ROWS[0], x, target, weight, 1, -100)
        check_refused(ROWS[1], one, x, target, weight, 1, -100, one)
    check_refused(ROWS[1], normal(2), x, labels, None, 0, -100, one)
    check_refused(ROWS[0], one, labels, None, 1, -100)
    check_refused(IMAGES[0], x, labels, None, 1, -100)
    check_refused(IMAGES[0], normal(1, 2, 3, 4), integers(2, 1, 4, 3), None, 1, -100)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reduction", range(3))
def test_squared_error(reduction, dtype):
    for shape in ((), (0, 3), (2, 3, 5, 7)):
        for x in layouts(normal(*shape, dtype=dtype)):
            for target in (normal(*shape, dtype=dtype, seed=1), normal(*shape[-1:], dtype=dtype)):
                agree(aten.mse_loss.default, x, target, reduction)
                gradient = normal(*(() if reduction else shape), dtype=dtype, seed=2)
                agree(aten.mse_loss_backward.default, gradient, x, target, reduction)


def test_squared_error_of_two_types():
    for target in (normal(4, dtype=torch.float64), normal(dtype=torch.float64), integers(3, 4)):
        agree(aten.mse_loss.default, normal(4, seed=1), target, 1)
    check_refused(aten.mse_loss.default, normal(4), normal(3), 1)
    check_refused(aten.mse_loss.default, integers(3, 4), integers(3, 4), 1)
    check_refused(aten.mse_loss_backward.default, normal(3), normal(4), normal(4), 0)

import itertools

import pytest
import torch

from tests.kernels.harness import check_refused, run
from tests.kernels.layer_inputs import FLOATS, agree, check_repeats, layouts, normal, spaced

forward = torch.ops.aten.native_layer_norm.default
backward = torch.ops.aten.native_layer_norm_backward.default


@pytest.mark.parametrize(
    ("dtype", "of_weights"), [*zip(FLOATS, FLOATS, strict=True), (torch.bfloat16, torch.float32)]
)
def test_over_any_last_dimensions(dtype, of_weights):
    for shape, count in (((2, 3, 37), 1), ((2, 3, 7), 2), ((9,), 1), ((0, 5), 1), ((2, 0), 1)):
        last = list(shape[-count:])
        weight, bias = normal(*last, dtype=of_weights), normal(*last, dtype=of_weights, seed=1)
        parameters = (weight, bias), (spaced(weight), None), (None, None)
        for x, (w, b) in itertools.product(layouts(normal(*shape, dtype=dtype)), parameters):
            agree(forward, x, last, w, b, 1e-5)
            _, mean, scale = forward(x, last, w, b, 1e-5)
            gradient, mask = (
                normal(*shape, dtype=dtype, seed=2),
                [True, w is not None, b is not None],
            )
            if x.numel():
                agree(backward, gradient, x, last, mean, scale, w, b, mask)


def test_an_empty_batch_gives_gradients_of_zero():
    x, weight, none = normal(0, 5), normal(5), normal(0, 1)
    agree(backward, x, x, [5], none, none, weight, weight, [True] * 3)


def test_a_constant_row_gives_the_bias():
    x, bias = torch.full((2, 771), 1234.567), normal(771)
    assert run(forward, (x, [771], normal(771), bias, 1e-12))[0].equal(bias.expand(2, -1))


def test_gradients_repeat():
    x, weight = normal(300, 700), normal(700)
    _, mean, scale = forward(x, [700], weight, weight, 1e-5)
    check_repeats(backward, x, x, [700], mean, scale, weight, weight, [True] * 3, wanted="111")


def test_wrong_arguments():
    x = normal(2, 3)
    for shape, weight in (([], None), ([2], None), ([1, 2, 3], None), ([3], normal(4))):
        check_refused(forward, x, shape, weight, None, 1e-5)
        check_refused(backward, x, x, shape, x[:, 0], x[:, 0], weight, None, [True, False, False])
    check_refused(forward, x, [3], normal(3).double(), None, 1e-5)

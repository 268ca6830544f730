import math

import pytest
import torch

from tests.kernels.harness import KernelError, run
from tests.kernels.layer_inputs import FLOATS, agree, channels_last, exact, normal, spaced

forward = torch.ops.aten.native_group_norm.default
backward = torch.ops.aten.native_group_norm_backward.default


@pytest.mark.parametrize(
    ("dtype", "of_weights"), [*zip(FLOATS, FLOATS, strict=True), (torch.bfloat16, torch.float32)]
)
def test_both_passes(dtype, of_weights):
    weight, bias = normal(6, dtype=of_weights), normal(6, dtype=of_weights, seed=1)
    for shape, groups, arrange, (w, b) in (
        ((3, 6), 1, torch.clone, (weight, bias)),
        ((2, 6, 37), 6, torch.clone, (None, None)),
        ((2, 6, 5, 7), 2, torch.clone, (spaced(weight), None)),
        ((2, 6, 5, 7), 3, channels_last, (weight, bias)),
        ((0, 6, 5), 3, torch.clone, (weight, bias)),
    ):
        x, gradient = (arrange(normal(*shape, dtype=dtype, seed=seed)) for seed in (2, 3))
        sizes = len(x), 6, math.prod(shape[2:]), groups
        agree(forward, x, w, b, *sizes, 1e-5)
        _, *saved = forward(x, w, b, *sizes, 1e-5)
        agree(backward, gradient, x, *saved, w, *sizes, [True, w is not None, b is not None])


def test_a_large_mean_loses_no_precision():
    arguments = spaced(normal(2, 4, 3001) + 1e4), normal(4), normal(4), 2, 4, 3001, 2, 1e-5
    result, right = run(forward, arguments)[0], exact(forward, *arguments)[0]
    torch.testing.assert_close(result.double(), right, rtol=1e-6, atol=1e-6)


def test_wrong_arguments():
    x, saved = normal(2, 6, 5), normal(2, 3)
    for sizes in ((2, 6, 5, 4), (2, 6, 5, 0), (2, 6, 6, 3), (-2, 6, -5, 3), (2**62, 6, 2**62, 3)):
        with pytest.raises(KernelError, match="cannot"):
            run(forward, (x, None, None, *sizes, 1e-5))
    with pytest.raises(KernelError, match="need 6 elements"):
        run(forward, (x, normal(5), None, 2, 6, 5, 3, 1e-5))
    with pytest.raises(KernelError, match="are not those"):
        run(backward, (x, x, saved[:1], saved, None, 2, 6, 5, 3, [True] * 3))

import itertools

import pytest
import torch

from tests.kernels.harness import KernelError, run
from tests.kernels.layer_inputs import agree, check_repeats, layouts, normal, spaced

forward = torch.ops.aten._fused_rms_norm.default
backward = torch.ops.aten._fused_rms_norm_backward.default


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_over_any_last_dimensions(dtype):
    for shape, count in (((2, 3, 5, 37), 1), ((2, 3, 7), 2), ((9,), 1), ((3, 1), 1), ((0, 5), 1)):
        last, whole = list(shape[-count:]), normal(*shape, dtype=dtype)
        weight = normal(*last, dtype=dtype, seed=1)
        inputs = [*layouts(whole), *([whole.transpose(1, 2)] if len(shape) == 4 else [])]
        for x, w in itertools.product(inputs, (weight, spaced(weight), None)):
            agree(forward, x, last, w, None, strides=False)
            agree(forward, x, last, w, 1e-3, strides=False)
            leaves = [leaf.detach().requires_grad_() for leaf in (x, w) if leaf is not None]
            y, scale = forward(leaves[0], last, w if w is None else leaves[1], 1e-3)
            gradient, mask = normal(*x.shape, dtype=dtype, seed=2), [True, w is not None]
            arguments = gradient, x, last, scale.detach(), w, mask
            found = run(backward, arguments, wanted="1" * len(leaves))
            torch.testing.assert_close(found, torch.autograd.grad(y, leaves, gradient))


def test_transposed_heads_keep_their_strides():
    x = normal(2, 5, 3, 16).transpose(1, 2)
    assert run(forward, (x, [16], None, 1e-6))[0].stride() == x.stride()


def test_gradients_repeat():
    x, weight = normal(300, 700), normal(700)
    scale = forward(x, [700], weight, 1e-5)[1]
    check_repeats(backward, x, x, [700], scale, weight, [True, True], wanted="11")


def test_wrong_arguments():
    x = normal(2, 3)
    for shape, weight in (([2], None), ([1, 2, 3], None), ([3], normal(4))):
        with pytest.raises(KernelError, match="RMS norm"):
            run(forward, (x, shape, weight, 1e-5))
    with pytest.raises(KernelError, match="are not those of"):
        run(backward, (x, x, [3], x, None, [True, False]))

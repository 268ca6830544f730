import pytest
import torch

from tests.kernels.harness import KernelError, check_refused, run
from tests.kernels.layer_inputs import (
    FLOATS,
    agree,
    channels_last,
    check_repeats,
    exact,
    layouts,
    normal,
    spaced,
)

aten = torch.ops.aten
forward, backward = aten.native_batch_norm.default, aten.native_batch_norm_backward.default


def per_channel(count, dtype=torch.float32):
    """A weight, a bias, a running mean and a running variance."""
    *others, spread = normal(4, count, dtype=dtype, seed=3).unbind()
    return [tensor.clone() for tensor in (*others, spread.abs() + 0.5)]


def check_both_passes(x, weight, bias, mean, variance, training):
    agree(forward, x, weight, bias, mean, variance, training, 0.3, 1e-3)
    _, *saved = forward(x, weight, bias, None, None, True, 0.3, 1e-3)
    gradient, mask = normal(*x.shape, dtype=x.dtype, seed=1), [True, *[weight is not None] * 2]
    # Torch's backward pass misreads running statistics that have gaps.
    mean, variance = (None if kept is None else kept.contiguous() for kept in (mean, variance))
    agree(backward, gradient, x, weight, mean, variance, *saved, training, 1e-3, mask)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(9, 19), (4, 3, 5), (3, 17, 7, 7), (2, 3, 2, 16, 19)], ids=str)
def test_every_rank_and_layout(shape, training):
    x, arguments = normal(*shape), per_channel(shape[1])
    for view in list(layouts(x))[: 3 if len(shape) == 2 else 4]:
        check_both_passes(view, *arguments, training)
    check_both_passes(x, None, None, *map(spaced, arguments[2:]), training)
    check_both_passes(x, *arguments[:2], None, None, True)
    agree(aten._native_batch_norm_legit_no_training.default, x, *arguments, 0.1, 1e-5)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_other_types(dtype, training):
    x = normal(3, 17, 3, 7, dtype=dtype)
    for view in (x, channels_last(x)):
        for of_weights in {dtype, torch.promote_types(dtype, torch.float32)}:
            check_both_passes(view, *per_channel(17, of_weights), training)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("wanted", ["100", "010", "001"])
def test_one_gradient_alone(wanted, training):
    weight, _, mean, spread = per_channel(5)
    for x in (normal(2, 5, 21), normal(9, 5)):
        arguments = x.cos(), x, weight, mean, spread, mean, spread, training, 1e-5
        agree(backward, *arguments, [mark == "1" for mark in wanted])


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_is_as_accurate_as_torch(offset, arrange):
    x = normal(8, 3, 56, 57) + offset
    x[0, 0], x[4, 0, 28], x[7, 0, 55] = (offset + 30,) * 3  # The sampled elements are not typical.
    x, (weight, bias, *_) = arrange(x), per_channel(3)
    first = x, weight, bias, None, None, True, 0.1, 1e-5
    gradient, saved = arrange(normal(*x.shape, seed=1)), forward(*first)[1:]
    second = gradient, x, weight, None, None, *saved, True, 1e-5, [True] * 3
    for op, arguments in ((forward, first), (backward, second)):
        results = run(op, arguments, wanted="111"), op(*arguments), exact(op, *arguments)
        for ours, theirs, right in zip(*results, strict=True):
            floor = 3e-7 * right.abs().max()
            assert (ours - right).abs().max() <= max(1.5 * (theirs - right).abs().max(), floor)


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_a_constant_channel_gives_the_bias(arrange):
    x, (weight, bias, *_) = arrange(torch.full((3, 2, 7, 7), 1234.567)), per_channel(2)
    for eps in (0.0, 1e-12):
        [result] = run(forward, (x, weight, bias, None, None, True, 0.1, eps))
        assert result.equal(bias[:, None, None].expand_as(x))


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_results_repeat(arrange):
    x, (weight, bias, mean, spread) = arrange(normal(4, 37, 30, 31)), per_channel(37)
    check_repeats(forward, x, weight, bias, None, None, True, 0.1, 1e-5, wanted="111")
    arguments = x.cos(), x, weight, None, None, mean, spread, True, 1e-5, [True] * 3
    check_repeats(backward, *arguments, wanted="111")


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 3, 0)], ids=str)
def test_an_empty_input_leaves_the_statistics(shape):
    x, arguments = normal(*shape), per_channel(3)
    result, *saved = run(forward, (x, *arguments, True, 0.1, 1e-5), wanted="111")
    torch.testing.assert_close(arguments, per_channel(3), rtol=0, atol=0)
    given = x, x, arguments[0], *arguments[2:], *saved, True, 1e-5, [True] * 3
    found = run(backward, given, wanted="111")
    torch.testing.assert_close([result, *found], [x, x, torch.zeros(3), torch.zeros(3)])


def test_wrong_arguments():
    x, (weight, bias, mean, variance) = normal(2, 3, 4), per_channel(3)
    check_refused(forward, x[0, 0], weight, bias, mean, variance, True, 0.1, 1e-5)
    check_refused(forward, x, weight.double(), bias, mean, variance, True, 0.1, 1e-5)
    for op, arguments, message in (
        (forward, (x, weight, bias, mean[:2], variance, True, 0.1, 1e-5), r"float32\[2\]"),
        (forward, (x, weight, bias, None, None, False, 0.1, 1e-5), "running mean"),
        (backward, (x, x, weight, mean, variance, None, None, True, 0.0, [True] * 3), "statistics"),
        (backward, (x[:1], x, weight, mean, variance, None, None, False, 0.0, [True] * 3), "1, 3"),
    ):
        with pytest.raises(KernelError, match=message):
            run(op, arguments)

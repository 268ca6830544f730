import math
import random

import pytest
import torch

from tests.kernels.harness import KernelError, check, check_refused, op_named, run
from tests.kernels.layer_inputs import (
    agree,
    channels_last,
    check_repeats,
    exact,
    images,
    integers,
    normal,
)

aten = torch.ops.aten


def windows(rank, seed):
    """Inputs, each with a kernel size, a stride and a padding."""
    chance = random.Random(seed)
    for x in images(rank):
        kernel = [chance.randint(1, min(size, 4)) for size in x.shape[-rank:]]
        stride = chance.choice([[], [chance.randint(1, 3) for _ in kernel], [1], [2]])
        yield chance, x, kernel, stride, [chance.randint(0, size // 2) for size in kernel]


def with_ties(x):
    """Few values, of which some are NaN and many are minus infinity."""
    # With the channels of volumes last, torch gives a window of only that an index outside it.
    least = -9 if x.dim() == 5 and x.stride(1) == 1 else -math.inf
    values = torch.tensor([math.nan, *[least] * 9, *[0, 1, 2] * 3], dtype=x.dtype)
    return torch.empty_like(x).copy_(values[integers(len(values), *x.shape)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rank", [2, 3])
def test_max_pool(rank, seed):
    forward = op_named(f"aten::max_pool{rank}d_with_indices")
    backward = op_named(f"aten::max_pool{rank}d_with_indices_backward")
    for chance, given, kernel, stride, padding in windows(rank, seed):
        x = with_ties(given) if seed else given
        fits = all(size >= 2 * k for size, k in zip(x.shape[-rank:], kernel, strict=True))
        settings = kernel, stride, padding, [chance.randint(1, 1 + fits)], chance.random() < 0.5
        check(forward, x, *settings, rtol=0, atol=0)
        result, indices = forward(x, *settings)
        alone = run(forward, (x, *settings), wanted="10")[0]
        torch.testing.assert_close(alone, result, rtol=0, atol=0, equal_nan=True)
        agree(backward, normal(*result.shape, dtype=x.dtype), x, *settings, indices)


def test_max_pool_with_wide_windows_and_rows():
    for kernel, stride in ((3, 2), (16, 1), (16, 2), (17, 1)):
        x = with_ties(normal(2, 9, 70))
        check(aten.max_pool2d_with_indices.default, x, [2, kernel], [stride], [1, kernel // 2])


def test_a_dilated_window_that_misses_the_input():
    for settings in (([2, 1], [1], [1, 0], [3, 1], False), ([1, 2], [1], [0, 1], [1, 3], False)):
        x = channels_last(normal(1, 3, 2, 2)) if settings[0] == [2, 1] else normal(1, 2, 2)
        result, indices = run(aten.max_pool2d_with_indices.default, (x, *settings), wanted="11")
        assert result.isneginf().all()
        arguments = torch.ones_like(result), x, *settings, indices
        assert not run(aten.max_pool2d_with_indices_backward.default, arguments)[0].any()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("rank", [2, 3])
def test_average_pool(rank, seed):
    forward = op_named(f"aten::avg_pool{rank}d")
    backward = op_named(f"aten::avg_pool{rank}d_backward")
    for chance, x, *sizes in windows(rank, seed):
        if rank == 3 and x.element_size() == 2:
            continue  # Torch has no such kernel.
        settings = *sizes, chance.random() < 0.5, chance.random() < 0.5, chance.choice([None, 5])
        agree(forward, x, *settings)
        agree(backward, normal(*forward(x, *settings).shape, dtype=x.dtype), x, *settings)


@pytest.mark.parametrize("rank", [2, 3])
def test_adaptive_pools(rank):
    chance = random.Random(0)
    average, largest = f"aten::_adaptive_avg_pool{rank}d", f"aten::adaptive_max_pool{rank}d"
    for x in images(rank):
        sizes = [chance.randint(1, 9) for _ in range(rank)]
        gradient = normal(*x.shape[:-rank], *sizes, dtype=x.dtype)
        agree(op_named(average), x, sizes)
        agree(op_named(average + "_backward"), gradient, x)
        check(op_named(largest), with_ties(x), sizes)
        agree(op_named(largest + "_backward"), gradient, x, op_named(largest)(x, sizes)[1])


def test_a_large_window_loses_no_precision():
    op, x = aten._adaptive_avg_pool2d.default, normal(1, 5000, 40) + 100
    [result], [right] = run(op, (x, [1, 1])), exact(op, x, [1, 1])
    torch.testing.assert_close(result.double(), right, rtol=3e-7, atol=0)


def test_results_repeat():
    x = normal(3, 7, 60, 61)
    check_repeats(aten.max_pool2d_with_indices.default, x, [3], [2], [1], wanted="11")
    check_repeats(aten.max_pool2d_with_indices.default, channels_last(x), [3], [2], wanted="11")
    check_repeats(aten.avg_pool2d.default, x, [3], [2], [1])


@pytest.mark.parametrize("op", [aten.max_pool2d_with_indices.default, aten.avg_pool2d.default])
def test_wrong_windows(op):
    x = normal(2, 5, 5)
    for settings in ([[0]], [[6]], [[2, 2, 2]], [[2], [0]], [[2], [1], [2]], [[2], [1], [-1]]):
        check_refused(op, x, *settings)
    check_refused(op, x, [2**62])
    check_refused(op, x[0], [2])
    check_refused(op, x[:, :0], [1])


def test_other_wrong_arguments():
    x, small = normal(2, 4, 4), normal(2, 2, 2)
    check_refused(aten.avg_pool2d.default, x, [2], [], [0], False, True, 0)
    check_refused(aten.avg_pool2d_backward.default, x, x, [2], [], [0], False, True, None)
    check_refused(aten._adaptive_avg_pool2d.default, x, [2, -1])
    check_refused(aten.adaptive_max_pool2d.default, x, [2, 2, 2])
    for indices in (integers(1, 2, 2, 2) + 16, integers(1, 2, 2, 2) - 2, integers(1, 2, 2), small):
        with pytest.raises(KernelError, match=r"outside|cannot take|int64"):
            run(aten.adaptive_max_pool2d_backward.default, (small, x, indices))

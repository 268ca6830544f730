import math
import random

import pytest
import torch

from tests.kernels.harness import ROWS, check, check_refused, op_named, run
from tests.kernels.layer_inputs import agree, channels_last, images, integers, normal

aten = torch.ops.aten
NAMES = [name for name in ROWS if "upsample" in name and not name.endswith("backward")]


@pytest.mark.parametrize("name", NAMES)
def test_both_passes(name):
    chance, rank = random.Random(name), int(name[-2])
    for x in list(images(rank))[:-1]:
        factors = [chance.choice([0.3, 0.6, 1, 1.7, 2, 3.1]) for _ in range(rank)]
        pairs = zip(x.shape[2:], factors, strict=True)
        sizes = [max(1, math.floor(size * factor)) for size, factor in pairs]
        corners = [] if "nearest" in name else [chance.random() < 0.5]
        settings = *corners, *chance.choice([map(float, factors), [None] * rank])
        agree(op_named(name), x, sizes, *settings)
        gradient = op_named(name)(x, sizes, *settings)
        agree(op_named(name + "_backward"), gradient, sizes, list(x.shape), *settings)


@pytest.mark.parametrize("op", [aten.upsample_nearest1d, aten._upsample_nearest_exact1d], ids=str)
def test_the_nearest_pixel_is_torchs(op):
    # Between two pixels, torch's choice depends on whether it fuses a product with a sum.
    has_fma = torch.backends.cpu.get_cpu_capability() != "DEFAULT"
    for length in (2, 6, 14, 26, 46):
        x = torch.arange(length, dtype=torch.uint8).view(1, 1, -1)
        for size in range(1, 100):
            same = run(op.default, (x, [size]))[0] == op(x, [size])
            is_tie = (2 * torch.arange(size) + 1) * length % (2 * size) == 0
            assert (same if has_fma else same | is_tie).all()


@pytest.mark.parametrize("factor", [1.01, 2.01])
def test_a_factor_that_the_size_rounds_away(factor):
    for x in (normal(1, 2, 4, 5), normal(1, 2, 70, 70), channels_last(normal(1, 4, 70, 70))):
        sizes = [int(size * factor) for size in x.shape[2:]]
        check(aten.upsample_nearest2d.default, x, sizes, factor, factor)
        check(aten._upsample_nearest_exact2d.default, x, sizes, factor, factor)
        agree(aten.upsample_bilinear2d.default, x, sizes, False, factor, factor)
        agree(aten.upsample_bicubic2d.default, x, sizes, False, factor, factor)


def test_a_wild_factor_stays_inside_the_input():
    x = integers(1, 1, 1, 4, 4) + 3.0
    for factor in (1e-320, 1e-30, 1e300, math.inf, math.nan, -1.0):
        assert run(aten.upsample_nearest2d.default, (x, [9, 9], factor, factor))[0].eq(3).all()
        [result] = run(aten.upsample_bicubic2d.default, (x, [9, 9], False, factor, factor))
        torch.testing.assert_close(result, torch.full_like(result, 3))


def test_wrong_arguments():
    x = normal(1, 2, 3, 4)
    for given, sizes in ((x, [2]), (x, [2, 0]), (x[0], [2, 2]), (x[:, :, :0], [2, 2])):
        check_refused(aten.upsample_nearest2d.default, given, sizes)
    check_refused(aten.upsample_bilinear2d.default, x, [2**40, 2**40], False)
    for sizes, shape in (([3, 5], [1, 2, 2, 2]), ([3, 4], [1, 3, 2, 2]), ([3, 4], [1, 2, -2, 2])):
        check_refused(aten.upsample_bilinear2d_backward.default, x, sizes, shape, False)

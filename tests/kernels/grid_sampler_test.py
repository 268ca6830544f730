import math

import pytest
import torch

from tests.kernels.harness import check_refused, run
from tests.kernels.layer_inputs import agree, channels_last, exact, normal, spaced

forward = torch.ops.aten.grid_sampler_2d.default
backward = torch.ops.aten.grid_sampler_2d_backward.default


@pytest.mark.parametrize("padding", range(3))
@pytest.mark.parametrize("mode", range(3))
def test_both_passes(mode, padding):
    for x, corners in (
        (normal(2, 3, 5, 7), False),
        (channels_last(normal(2, 3, 5, 7, dtype=torch.float64)), True),
        (normal(2, 1, 1, 2), True),
        (normal(0, 3, 5, 7), False),
    ):
        grid = spaced(normal(len(x), 6, 9, 2, dtype=x.dtype, seed=1) * 1.5)
        agree(forward, x, grid, mode, padding, corners)
        gradient = normal(*x.shape[:2], 6, 9, dtype=x.dtype, seed=2)
        for mask in ([True, True], [False, True]):
            agree(backward, gradient, x, grid, mode, padding, corners, mask)
    ties = torch.cartesian_prod(*[torch.arange(-12, 13) / 8] * 2)[None, None]
    agree(forward, normal(1, 1, 4, 8), ties, mode, padding, False)


def test_sixteen_bits():
    arguments = normal(1, 2, 5, 7).half(), normal(1, 3, 4, 2).half(), 0, 0, False
    torch.testing.assert_close(run(forward, arguments)[0], exact(forward, *arguments)[0].half())


def test_points_that_are_nowhere():
    grid = torch.tensor([[[[math.nan, 0], [0, math.inf], [1e30, -1e30]]]])
    for mode in range(3):
        agree(forward, normal(1, 2, 3, 4), grid, mode, 0, False)


def test_wrong_arguments():
    x, grid = normal(1, 2, 3, 4), normal(1, 5, 6, 2)
    for images, points in ((x[0], grid), (x, grid[..., :1]), (x, grid[:0]), (x[..., :0], grid)):
        check_refused(forward, images, points, 0, 0, False)
    check_refused(forward, x, grid.double(), 0, 0, False)

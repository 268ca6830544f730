"""Layers for images at sizes other than the example's, against eager torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.devices import on_each_device
from tests.layers.checks import ANY, check_gradients, seeded  # noqa: F401


class Warp(nn.Module):
    def __init__(self, rank, align_corners):
        super().__init__()
        self.head, self.rank, self.aligns = nn.Linear(2, rank * (rank + 1)), rank, align_corners

    def forward(self, x):
        theta = self.head(x.flatten(2).mean(2)).unflatten(1, (self.rank, -1))
        grid = functional.affine_grid(theta, x.shape, self.aligns)
        return grid, functional.grid_sample(x, grid, align_corners=self.aligns)


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize(("rank", "align_corners"), [(2, True), (3, False)])
def test_a_spatial_transformer(rank, align_corners, tmp_path):
    sizes = [(2, 2, 3, 4, 5), (3, 2, 6, 4, 5), (1, 2, 1, 4, 5)]
    calls = [(torch.randn(size[: 2 + rank]),) for size in sizes]
    shapes = [{0: ANY, 2: ANY}]
    check_gradients(Warp(rank, align_corners), calls, shapes, tmp_path)


@on_each_device
def test_batch_norm_of_an_empty_batch(device, tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.BatchNorm1d(3, affine=False), nn.BatchNorm1d(3))
    model[2].eval()
    calls = [(torch.randn(batch, 3),) for batch in (4, 0, 3)]
    check_gradients(model, calls, [{0: ANY}], tmp_path, device).assert_weights(model)

import pytest
import torch

from tests.kernels.harness import ROWS, check

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", ROWS["aten::clone"].types, ids=str)
def test_clone(dtype):
    x = (torch.randn(3, 70, 131, generator=torch.Generator().manual_seed(0)) * 9).to(dtype)
    for view in (
        x,
        x.mT,
        x.permute(2, 0, 1),
        x[:, 1::2, :5],
        x[:1].expand(4, -1, -1),
        x[:0],
        x[0, 0, 0],
    ):
        check(aten.clone.default, view, memory_format=torch.contiguous_format)

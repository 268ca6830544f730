import importlib

import pytest
import torch

importlib.import_module("ops")


def test_the_kernel_is_registered() -> None:
    assert torch._C._dispatch_has_kernel_for_dispatch_key("example::count_from", "CUDA")


@pytest.mark.gpu
def test_the_kernel_counts() -> None:
    like = torch.empty(3, device="cuda")
    assert torch.ops.example.count_from(like, 5).tolist() == [5, 6, 7]

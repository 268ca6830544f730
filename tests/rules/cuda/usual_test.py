import importlib
import os

import pytest
import torch

VARIANT = os.environ["TEST_TARGET"].partition(":usual_test_")[2]
importlib.import_module("tests.rules.cuda.usual")


def test_cuda_is_built_and_registered_exactly_when_asked_for():
    built = torch.ops.usual.variant()
    # With --config=cuda_clang on the command line, that is what "cuda" is compiled by.
    assert built == VARIANT or (built, VARIANT) == ("cuda_clang", "cuda")
    registered = torch._C._dispatch_has_kernel_for_dispatch_key("usual::negate", "CUDA")
    assert registered == (VARIANT != "cpu")


if VARIANT != "cpu":

    @pytest.mark.gpu
    def test_the_kernel():
        values = torch.randn(100, device="cuda", dtype=torch.float16)
        assert torch.equal(torch.ops.usual.negate(values), -values)

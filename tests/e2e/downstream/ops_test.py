import os
import re
import sys
from pathlib import Path

import torch

import ops  # noqa: F401


def test_the_operator_runs_on_the_only_torch_of_the_process():
    assert torch.ops.downstream.twice(torch.arange(3)).tolist() == [0, 2, 4]
    maps = Path("/proc/self/maps").read_text()
    assert len(set(re.findall(r"(\d+) +/.*/libc10\.so", maps))) == 1
    assert ("ops_cuda.so" in maps) == ("WITH_CUDA" in os.environ)
    print(f"ran on {sys.executable} with torch {torch.__version__} in {torch.__path__[0]}")

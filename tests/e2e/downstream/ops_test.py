import os
import re
import subprocess
import sys
from pathlib import Path

import torch

import ops


def test_the_operator_runs_on_the_only_torch_of_the_process():
    assert torch.ops.downstream.twice(torch.arange(3)).tolist() == [0, 2, 4]
    maps = Path("/proc/self/maps").read_text()
    assert len(set(re.findall(r"(\d+) +/.*/libc10\.so", maps))) == 1
    assert ("ops_cuda.so" in maps) == ("WITH_CUDA" in os.environ)
    print(f"ran on {sys.executable} with torch {torch.__version__} in {torch.__path__[0]}")


def test_a_child_process_finds_the_same_packages():
    code = "import importlib.util, sys; print(importlib.util.find_spec(sys.argv[1]).origin)"
    for module in (ops, torch):
        found = subprocess.check_output([sys.executable, "-c", code, module.__name__], text=True)
        assert os.path.samefile(found.strip(), module.__file__)

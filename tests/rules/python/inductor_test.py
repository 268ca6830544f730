"""torch.compile builds its kernels in a test, and at the prompt."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import torch

def function(x):
    return (x.sin() * 2 + 1).sum(0)

x = torch.randn(8, 64)
torch.testing.assert_close(torch.compile(function, fullgraph=True)(x), function(x))
"""


@pytest.mark.parametrize("python", [sys.executable, "tests/rules/python/_prompt.interpreter"])
def test_inductor_compiles_a_kernel(python, tmp_path):
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    subprocess.check_call([python, "-W", "error:Can't find", "-c", SCRIPT], env=os.environ | env)
    assert any("kernel(" in source.read_text() for source in tmp_path.rglob("*.cpp"))

import os
import re

import pytest

from tests.elf import Binary

CPU, CUDA, EXTENSION = (Binary(os.environ[n]) for n in ("CPU_LIBRARY", "CUDA_LIBRARY", "EXTENSION"))


@pytest.mark.parametrize("binary", [CPU, CUDA, EXTENSION], ids=lambda binary: binary.path.name)
def test_portable(binary):
    binary.assert_portable()


def test_the_cpu_library_needs_neither_cuda_nor_python():
    foreign = re.compile(r"cuda|nccl|nvtx|python|^_?Py", re.IGNORECASE)
    # libtorch_cpu defines this one: it is how torch's CPU code reaches a device's generators.
    hooks = "_ZN2at6detail12getCUDAHooksEv"
    assert {name for name in CPU.needed + CPU.undefined if foreign.search(name)} <= {hooks}
    assert {"cudaLaunchKernel", "ncclAllReduce"} <= set(CUDA.undefined)


def test_libraries_stay_needed_under_their_names():
    assert (CPU.soname, CUDA.soname) == ("libfatwood.so", "libfatwood_cuda.so")
    assert {CPU.soname, CUDA.soname} <= set(EXTENSION.needed)

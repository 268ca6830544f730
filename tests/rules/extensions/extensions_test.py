"""Extensions of every usual kind."""

import os
import random
import re
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import own_init
import pytest
import torch

from tests.elf import Binary, mapped_files
from tests.rules.extensions import smallest, stable, standard_library, threads

HERE = Path(__file__).parent


def test_pybind():
    assert smallest.__file__.endswith("smallest" + EXTENSION_SUFFIXES[0])
    assert smallest.first(torch.tensor([2.5, 1.0])) == 2.5


def test_import_before_torch():
    code = f"import {smallest.__name__} as module; print(module.ones(2))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "tensor([1., 1.])\n"


def test_load_library_without_an_abi_suffix():
    torch.ops.load_library(HERE / "operators_only.so")
    assert torch.ops.operators_only.twice(torch.ones(1)).item() == 2


def test_a_top_level_abi3_module_with_its_own_init():
    assert own_init.__file__.endswith("/own_init.abi3.so")
    assert own_init.limited_api == 0x030A0000
    assert "libtorch_python.so" not in Binary(own_init.__file__).needed


def test_the_stable_abi():
    matrix = torch.rand(2, 3)
    assert torch.equal(torch.ops.stable.transposed(matrix), matrix.t())
    undefined = Binary(stable.__file__).undefined
    assert any(name.startswith("aoti_torch_") for name in undefined)
    assert not any(name.startswith(("_ZN2at", "_ZN3c10", "_ZN5torch")) for name in undefined)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_both_kinds_of_loop_run_on_torchs_threads(count):
    torch.set_num_threads(count)
    in_parallel_for = set(torch.ops.threads.parallel_for(600, 1))
    assert len(in_parallel_for) == count
    assert set(torch.ops.threads.openmp(600)) == in_parallel_for
    assert len(set(torch.ops.threads.parallel_for(600, 300))) == min(count, 2)
    (runtime,) = (path for path in mapped_files() if re.match("lib[gi]?omp", path.name))
    assert runtime.parent == Path(torch.__file__).resolve().parent / "lib"


def test_parallel_reduce_covers_the_range_and_passes_errors_on():
    rng = random.Random(0)
    for _ in range(300):
        torch.set_num_threads(rng.randint(1, 5))
        begin, end = sorted(rng.randint(-40, 40) for _ in range(2))
        total = torch.ops.threads.parallel_sum(begin, end, rng.randint(0, 9))
        assert total == sum(range(begin, end))
    torch.set_num_threads(2)
    with pytest.raises(RuntimeError, match="failed in a worker"):
        torch.ops.threads.parallel_sum(0, 1200, 1)


def test_new_parts_of_the_standard_library_work():
    assert standard_library.text == "0.1 2.5 1"


@pytest.mark.parametrize("module", [smallest, own_init, stable, standard_library, threads])
def test_portable(module):
    Binary(module.__file__).assert_portable()


def test_every_library_of_torch_and_nvidia_is_the_locked_one():
    assert "LD_LIBRARY_PATH" not in os.environ
    site_packages = Path(torch.__file__).resolve().parents[1]
    prefixes = ("libcu", "libnv", "libnccl", "libtorch", "libc10")
    # libcuda and libnvidia-* are the driver's.
    libraries = [
        path
        for path in mapped_files()
        if path.name.startswith(prefixes) and not path.name.startswith(("libcuda.", "libnvidia"))
    ]
    assert any(path.name.startswith("libcudart") for path in libraries)
    assert all(path.is_relative_to(site_packages) for path in libraries)
    assert [path.name for path in libraries].count("libc10.so") == 1


def test_runfiles_hold_torch_as_one_link_with_bytecode_and_headers():
    package = Path(torch.__file__).parent
    assert package.parent.is_symlink()
    assert Path(torch.__cached__).is_file()
    assert (package / "include/ATen/ATen.h").is_file()  # For torch.compile.

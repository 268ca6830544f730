import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from elftools.elf.elffile import ELFFile

from tests.elf import Binary, cuobjdump
from tests.rules.cuda import caller

HERE = Path(__file__).parent
ALGORITHMS = HERE / "libalgorithms.so"


def registered_kernels(library):
    code = (
        "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL); ctypes.CDLL(sys.argv[2])"
    )
    command = [sys.executable, "-c", code, HERE / "libregistrations.so", library]
    lines = subprocess.check_output(command, text=True).splitlines()
    return {line.split()[0] for line in lines if line.endswith(f" {library}")}


def functions_by_cubin(library, folder):
    cuobjdump("--extract-elf", "all", library, cwd=folder)
    result = {}
    for cubin in folder.glob("*.cubin"):
        with cubin.open("rb") as handle:
            symbols = ELFFile(handle).get_section_by_name(".symtab").iter_symbols()
            result[cubin.name] = {s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF"}
    return result


def test_exactly_the_architectures_asked_for():
    assert re.findall(r"sm_\w+", cuobjdump("--list-elf", ALGORITHMS)) == [
        "sm_80",
        "sm_90a",
        "sm_120",
    ]
    assert re.findall(r"sm_\w+", cuobjdump("--list-ptx", ALGORITHMS)) == ["sm_120"]


def test_each_registered_kernel_is_in_every_cubin(tmp_path):
    kernels = registered_kernels(ALGORITHMS)
    for word in ("internal_kernel", "anonymous_kernel", "DeviceReduce", "thrust"):
        assert any(word in kernel for kernel in kernels), word
    cubins = functions_by_cubin(ALGORITHMS, tmp_path)
    assert len(cubins) == 3
    for name, functions in cubins.items():
        assert kernels - functions == set(), name


def test_line_information_has_relative_paths():
    files = re.findall(r'\.file\s+\d+\s+"([^"]*)"', cuobjdump("--dump-ptx", ALGORITHMS))
    assert any(name.endswith("tests/rules/cuda/algorithms.cu") for name in files)
    assert [name for name in files if name.startswith("/")] == []
    Binary(ALGORITHMS).assert_portable()


@pytest.mark.parametrize("factor", range(2, 6))
def test_one_file_with_different_defines(factor):
    library = HERE / f"libscale_{factor}.so"
    assert ctypes.CDLL(library).scale(None) == factor
    assert re.search(rf"mul\.lo\.s32.* {1000 + factor};", cuobjdump("--dump-ptx", library))


def test_a_device_function_of_another_target_is_linked_in(tmp_path):
    (kernel,) = registered_kernels(caller.__file__)
    cubins = functions_by_cubin(caller.__file__, tmp_path).values()
    assert any({kernel, "_Z6triplei"} <= functions for functions in cubins)


def test_the_toolkits_libraries_are_the_locked_ones():
    function = ctypes.CDLL(HERE / "libtoolkit_libraries.so").versions_match
    function.restype = ctypes.c_bool
    assert function()


@pytest.mark.gpu
def test_the_kernels_run():
    values = torch.zeros(1 << 16, dtype=torch.int32, device="cuda")
    pointer, scratch = (ctypes.c_void_p(part.data_ptr()) for part in (values, values[1024:]))
    assert ctypes.CDLL(ALGORITHMS).fill_and_sum(pointer, scratch, ctypes.c_size_t(1 << 16)) == 0
    ctypes.CDLL(caller.__file__).launch_triple(pointer)
    ctypes.CDLL(HERE / "libscale_2.so").scale(pointer)
    assert values[:33].tolist() == [8 * 3 * 1002] + [8] * 31 + [8 * 32]

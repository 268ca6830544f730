import os

import pytest
import torch

from tests.elf import Binary, cuobjdump, mapped_files
from tests.rules.parts import _library, second

HAS_CUDA = "cuda" in os.environ["TEST_TARGET"]


def library(name):
    (path,) = [path for path in mapped_files() if path.name == name]
    return path


def test_each_file_of_the_variant_registers_once():
    assert _library is not second
    expected = ["base", "left", "right"]
    expected += ["left on CUDA", "right on CUDA", "training"] if HAS_CUDA else []
    assert sorted(torch.ops.parts.loaded()) == sorted(expected)


def test_the_cpu_library_has_the_cpp_and_nothing_of_cuda():
    path = library("libparts.so")
    assert b"left\0" in path.read_bytes()
    assert b"on CUDA" not in path.read_bytes()
    assert [name for name in Binary(path).needed if "cuda" in name] == []


@pytest.mark.skipif(not HAS_CUDA, reason="this variant has no CUDA library")
def test_the_cuda_library_has_device_code_that_is_linked_across_parts():
    path = library("libparts_cuda.so")
    assert "libparts.so" in Binary(path).needed
    symbols = cuobjdump("-symbols", path)
    assert "twice_kernel" in symbols
    assert " U _Z5twicei" not in symbols

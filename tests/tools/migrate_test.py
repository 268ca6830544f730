"""The parts of migration that need no project: options, and writing Starlark."""

import ast
import random

import pytest

from tools.migrate import options, starlark
from tools.migrate.report import Report


def translate(text):
    return options.translate(text.split(), "/project", 20, Report())


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("-O3 -g -std=c++17 -fPIC -Wall", "-Wall"),
        ("-std=gnu++1z", "-std=gnu++20"),
        ("-std c++2b", "-std=c++23"),
        ("-gencode arch=compute_80,code=sm_80 -arch=sm_90 --threads 4 -lineinfo", "-lineinfo"),
        ("-Xptxas -O2 -O2", "-Xptxas -O2"),
        ("--compiler-options -fopenmp -Xcompiler -mavx2", "-Xcompiler=-mavx2"),
        (
            "-D__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF_OPERATORS__",
            "-U__CUDA_NO_HALF_OPERATORS__",
        ),
    ],
)
def test_flags(given, kept):
    assert translate(given).flags == kept.split()


def test_options_that_become_attributes():
    result = translate(
        "-D A=1 -I inc -isystem /abs -lz -rdc=true -DPy_LIMITED_API=0x030A0000 "
        "-DTORCH_TARGET_VERSION=0x020a000000000000"
    )
    assert (result.flags, result.defines, result.libraries) == ([], ["A=1"], ["z"])
    assert result.include_dirs == ["/project/inc", "/abs"]
    assert result.attributes == {
        "rdc": True,
        "py_limited_api": "3.10",
        "torch_target_version": "2.10",
    }


@pytest.mark.parametrize("seed", range(30))
def test_any_text_stays_text(seed):
    chance = random.Random(seed)
    words = ["".join(chance.choices("a\"'\\\n\r\t\x00 é)#{}$", k=8)) for _ in range(3)]
    value = {words[0]: words}
    assert ast.literal_eval(starlark.render(value)) == value


@pytest.mark.parametrize("seed", range(30))
def test_a_select_gives_each_device_its_options_in_order(seed):
    chance = random.Random(seed)
    cpu, cuda = (chance.choices(["-a", "-b", "-c"], k=chance.randrange(4)) for _ in range(2))
    code = starlark.render(starlark.by_device(cpu, cuda))
    for index, expected in enumerate([cuda, cpu]):
        assert eval(code, {"select": lambda d, i=index: list(d.values())[i]}) == expected

"""A workspace whose lock has a CUDA 12 torch passes the tests of the CUDA rules."""

import shutil

import pytest

from tests.e2e.workspace import CHECKOUT, LOAD, Workspace

BUILD = """
torch_extension(name = "powers", srcs = ["powers.cu"], archs = "7.0;9.0+PTX", pch = "none")
torch_py_test(
    name = "powers_test",
    srcs = ["powers_test.py"],
    variants = ["cuda", "cuda_clang"],
    deps = [":powers", "//tests:elf"],
)
"""
TESTS_BUILD = """
load("@rules_python//python:py_library.bzl", "py_library")
py_library(
    name = "elf",
    srcs = ["elf.py"],
    visibility = ["//visibility:public"],
    deps = ["@fatwood//libs:py_extra"],
)
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    files = {"BUILD.bazel": LOAD + BUILD, "tests/BUILD.bazel": TESTS_BUILD}
    files |= {
        name: (CHECKOUT / name).read_text() for name in ("tests/elf.py", "tests/settings.bzl")
    }
    with Workspace.downstream(tmp_path_factory.mktemp("cuda12"), files) as workspace:
        shutil.copytree(CHECKOUT / "tests/e2e/cuda12", workspace.root, dirs_exist_ok=True)
        shutil.copytree(CHECKOUT / "tests/rules/cuda", workspace.root / "tests/rules/cuda")
        for label in ('"//:', '"//libs:'):
            workspace.replace("tests/rules/cuda/BUILD.bazel", label, '"@fatwood' + label[1:])
        workspace.use_torch('lock(name = "cuda12", file = "//:lock.json")')
        yield workspace


def test_both_compilers_build_kernels_that_load_with_the_locks_libraries(workspace):
    assert "2 tests pass" in workspace.run("test", "//:powers_test")


def test_cub_relocatable_code_and_torchs_headers_compile_too(workspace):
    tests = ("//tests/rules/cuda:cuda_test", "//tests/rules/cuda:usual_test")
    assert "5 tests pass" in workspace.run("test", "--keep_going", *tests)

"""`fatwood.cpp_extension`, against eager torch and against torch's own signatures."""

import inspect
import os
import shutil
import subprocess

import pytest
import torch
from torch.utils import cpp_extension as torchs

from fatwood import cpp_extension
from tools.fetch import store

AFFINE = """at::Tensor affine(at::Tensor x, double b) {
  TORCH_CHECK(b > 0, "b is ", b);
  return x.sin() * %d + b;
}"""


@pytest.fixture(scope="module", autouse=True)
def fresh_workspace():
    """The test starts its own Bazel, and stops it."""
    folder = store.cache_folder() / "inline"
    before = set(folder.glob("*"))
    yield
    launcher = cpp_extension._rules() / "tools/bazel"
    for path in set(folder.glob("*/.bazelignore")):
        if path.parent not in before:
            variables = {
                k: v for k, v in os.environ.items() if not k.startswith(("TEST_", "PYTHON"))
            }
            subprocess.check_call([launcher, "clean", "--expunge"], cwd=path.parent, env=variables)
            shutil.rmtree(path.parent)


@pytest.mark.parametrize("name", ["load", "load_inline"])
def test_it_takes_torchs_arguments(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (cpp_extension, torchs))
    pairs = [(key, parameter.default) for key, parameter in theirs.items()]
    assert [(key, parameter.default) for key, parameter in ours.items()][: len(pairs)] == pairs


def test_inline_sources_and_a_change_to_them():
    x, doc = torch.randn(5), 'Says "é\\n"\n'
    first = cpp_extension.load_inline("affine", AFFINE % 2, functions={"affine": doc})
    second = cpp_extension.load_inline("affine", [AFFINE % 3], functions="affine")
    torch.testing.assert_close(first.affine(x, 1), 2 * x.sin() + 1)
    torch.testing.assert_close(second.affine(x, 1), 3 * x.sin() + 1)
    assert doc in first.affine.__doc__
    assert cpp_extension.load_inline("affine", AFFINE % 2, functions={"affine": doc}) is first
    with pytest.raises(RuntimeError, match="b is -1"):
        first.affine(x, -1)


def test_files_with_headers_and_options(tmp_path):
    files = {
        "my src/op.cpp": """#include <torch/library.h>
#include "../near.h"
#include <far.h>
#ifdef NDEBUG
#error torch leaves assertions on
#endif
TORCH_LIBRARY(NAME, m) { m.def("number", []() -> int64_t { return NEAR * FAR * ONE * TWO; }); }
""",
        "near.h": "#define NEAR 5",
        "include/far.h": "#define FAR 7",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def load(name):
        return cpp_extension.load(
            "from_files",
            tmp_path / "my src/op.cpp",
            extra_cflags=["-O3 -DONE=1", "-DTWO=2", f"-DNAME={name}"],
            extra_include_paths=[tmp_path / "include", *torchs.include_paths()],
            build_directory=tmp_path / "build",
            is_python_module=False,
        )

    assert load("first").endswith("from_files.so")
    (tmp_path / "near.h").write_text("#define NEAR 3")
    load("second")
    assert (torch.ops.first.number(), torch.ops.second.number()) == (70, 42)
    assert (tmp_path / "build/from_files.so").is_file()


def test_errors_name_the_cause(tmp_path):
    (tmp_path / "bad.cpp").write_text("int f() { return 1 }")
    with pytest.raises(RuntimeError, match=f"{tmp_path}/bad.cpp:1:.*expected ';'"):
        cpp_extension.load("bad", [tmp_path / "bad.cpp"])
    with pytest.raises(RuntimeError, match=r"lost\.cpp does not exist"):
        cpp_extension.load("bad", [tmp_path / "lost.cpp"])
    with pytest.raises(RuntimeError, match="no library for -lnowhere"):
        cpp_extension.load_inline("bad", "", extra_ldflags=["-lnowhere"])
    with pytest.raises(ValueError, match="cannot name an extension"):
        cpp_extension.load_inline('a", "b', "")


def test_cuda_sources(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    kernel = """__global__ void fill(float* x) { x[threadIdx.x] = 1; }
int64_t run(at::Tensor x) {
  if (x.is_cuda()) fill<<<1, 1>>>(x.data_ptr<float>());
  return __CUDA_ARCH_LIST__;
}"""
    module = cpp_extension.load_inline(
        "filler", "int64_t run(at::Tensor);", kernel, functions="run"
    )
    assert module.run(torch.zeros(1)) == 860

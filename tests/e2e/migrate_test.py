"""Migrates a project with many of setup.py's habits, and works in the result."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.e2e.installs import write_wheel
from tests.e2e.workspace import CHECKOUT, Workspace
from tools.fetch import support

SETUP = r"""
import pathlib, torch
from setuptools import find_packages, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

here = pathlib.Path(__file__).resolve().parent
(here / "src/demo/_generated.py").write_text("ANSWER = 42\n")
cuda = torch.cuda.is_available() and CUDA_HOME is not None
flags = ["-O2", "-std=c++14", "-D_GLIBCXX_USE_CXX11_ABI=0", "-fopenmp", "-fno-gnu-unique"]
archs = cuda and ["-gencode", "arch=compute_%d%d,code=sm_80" % torch.cuda.get_device_capability()]
modules = [
    (CUDAExtension if cuda else CppExtension)(
        "demo._C",
        ["csrc/ops.cpp"] + (["csrc/gpu/kernel.cu", "csrc/gpu/launch.cpp"] if cuda else []),
        include_dirs=[here / "third_party/tiny/include", "/nowhere/include"],
        define_macros=[("TEXT", '"$(HOME) \\"a b\\""')] + ([("WITH_CUDA", None)] if cuda else []),
        extra_compile_args={"cxx": flags, "nvcc": [*(archs or []), "-lineinfo", "-DON_DEVICE=1"]},
    )
]
if cuda:
    modules.append(CUDAExtension("only_cuda", ["csrc/gpu/blas.cpp"]))
setup(ext_modules=modules, packages=find_packages("src"), package_dir={"": "src"},
      package_data={"demo": ["*.json"]}, cmdclass={"build_ext": BuildExtension})
"""
PROJECT = {
    "setup.py": SETUP,
    "pyproject.toml": '\ufeff[project]\r\nname = "Demo.Ops"\r\nversion = "1.2"\r\n'
    'dependencies = ["torch<2", "Tiny_Dep>=1", "not-anywhere", "pywin32; os_name == \'nt\'"]\r\n',
    "csrc/ops.cpp": """#include <ATen/core/Tensor.h>
#include <torch/library.h>
#include "tiny.h"
#include "table.def"
#ifdef WITH_CUDA
int launches();
#else
int launches() { return 0; }
#endif
TORCH_LIBRARY(demo, m) {
  m.def("scale", [](const at::Tensor& t) { return t.mul(TINY * ENTRY); });
  m.def("text", [] { return std::string(TEXT); });
  m.def("launches", []() -> int64_t { return launches(); });
}
""",
    "csrc/table.def": "#define ENTRY 2",
    "csrc/gpu/kernel.cu": "__global__ void k(int* x) { x[threadIdx.x] = ON_DEVICE; }\n"
    "void run(int* x) { k<<<1, 1>>>(x); }\nint count() { return ON_DEVICE; }",
    "csrc/gpu/launch.cpp": "#include <cuda_runtime.h>\nint count();\n"
    "int launches() { return count(); }",
    "csrc/gpu/blas.cpp": "#include <cublas_v2.h>\nvoid f(cublasHandle_t* h) { cublasCreate(h); }",
    "third_party/tiny/BUILD": "not ours",
    "third_party/tiny/include/tiny.h": "#define TINY 3",
    "third_party/tiny/tests/test_theirs.py": "raise SystemExit",
    "src/demo/__init__.py": "import importlib.metadata, tiny_dep\nfrom . import _C, _generated\n"
    "__version__ = importlib.metadata.version('demo.ops')\n",
    "src/demo/table.json": "[]",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef six(): return 6.0",
    "tests/test_ops.py": """import importlib.util, os, demo, torch
def test(six):
    assert torch.ops.demo.scale(torch.ones(1)).item() == six
    assert torch.ops.demo.text() == '$(HOME) "a b"'
    assert (demo.__version__, demo._generated.ANSWER) == ("1.2", 42)
    assert os.path.isfile(demo.__path__[0] + "/table.json")
    cuda = "CUDA" in os.environ
    assert torch.ops.demo.launches() == cuda == bool(importlib.util.find_spec("only_cuda"))
""",
}


def migrate(workspace, env, *options):
    command = [
        "python3",
        "-I",
        "-B",
        CHECKOUT / "tools/run.py",
        "migrate",
        workspace.root,
        *options,
    ]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated")
    write_wheel(folder, "tiny_dep", "1", {"tiny_dep.py": ""})
    support.make_importable("parsers")  # Fetches the tool's own wheels while it can.
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
    workspace = Workspace(folder, own_launcher=True)
    workspace.write(PROJECT)
    result = migrate(workspace, env)
    assert result.returncode == 0, result.stderr
    with workspace:
        yield workspace, env, result


def test_it_says_what_it_did_and_edits_nothing(migrated):
    workspace, _, result = migrated
    assert "running the setup.py" in result.stderr
    changed, _, rest = result.stdout.partition("Dropped:")
    dropped, _, untranslated = rest.partition("Not translated:")
    for section, subjects in {
        changed: ["-std=c++14", "torch<2", "src/demo/_generated.py", "third_party/tiny"],
        dropped: ["_GLIBCXX_USE_CXX11_ABI", "-fopenmp", "-fno-gnu-unique", "arch=compute_80"],
        untranslated: ["/nowhere/include", "not-anywhere"],
    }.items():
        assert [subject for subject in subjects if subject not in section] == []
    assert "pywin32" not in result.stdout
    assert {name: (workspace.root / name).read_bytes().decode() for name in PROJECT} == PROJECT
    assert not list(workspace.root.glob("src/*.egg-info"))


def test_the_files_are_as_buildifier_would_write_them(migrated):
    files = [migrated[0].root / name for name in ("BUILD.bazel", "MODULE.bazel")]
    subprocess.check_call(
        [f"{os.environ['LINTERS']}/bin/buildifier", "-mode=diff", "-lint=warn", *files]
    )
    assert 'pch = "tensor"' in files[0].read_text()


def test_it_overwrites_only_when_told_to(migrated):
    workspace, env, _ = migrated
    before = (workspace.root / "BUILD.bazel").read_text()
    workspace.write({"BUILD.bazel": "# mine"})
    assert "--force replaces them" in migrate(workspace, env).stderr
    assert (workspace.root / "BUILD.bazel").read_text() == "# mine"
    assert migrate(workspace, env, "--force").returncode == 0
    assert (workspace.root / "BUILD.bazel").read_text() == before


@pytest.mark.parametrize("options", [[], ["--config=cuda", "--test_env=CUDA=1"]])
def test_the_projects_tests_pass(migrated, options):
    assert "1 test passes" in migrated[0].run("test", *options, "//...")


def test_the_wheel_has_the_projects_files_and_requirements(migrated):
    migrated[0].run("build", "--config=cuda", "//:wheel")
    with zipfile.ZipFile(
        next(migrated[0].root.glob("bazel-bin/wheel/demo_ops-1.2-*.whl"))
    ) as wheel:
        names = {name.replace(".cpython-311-x86_64-linux-gnu", "") for name in wheel.namelist()}
        assert {"demo/_C.so", "demo/table.json", "only_cuda.so"} < names
        metadata = wheel.read("demo_ops-1.2.dist-info/METADATA").decode()
    assert "torch==2.16.*" in metadata
    assert "Tiny_Dep>=1" in metadata
    assert "torch<2" not in metadata


def test_python_takes_the_built_package_even_beside_its_source(migrated):
    code = "import os; os.chdir('src'); import demo; print(demo._C.__name__, 'imported')"
    assert "demo._C imported" in migrated[0].run("run", "//:python", "--", "-c", code)


def test_clangd_accepts_every_source(migrated):
    workspace = migrated[0]
    workspace.run("run", "--config=cuda", "//:compile_commands")
    files = [
        entry["file"]
        for entry in json.loads((workspace.root / "compile_commands.json").read_text())
    ]
    assert files == sorted(name for name in PROJECT if name.endswith((".cpp", ".cu")))
    clangd = Path(os.environ["CLANGD"], "bin/clangd").absolute()
    for file in files:
        command = [clangd, f"--check={file}", "--check-locations=0", "--enable-config=0"]
        result = subprocess.run(
            command, cwd=workspace.root, capture_output=True, text=True, check=False
        )
        assert "Compile command from CDB" in result.stderr
        assert "All checks completed, 0 errors" in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no setup.py or pyproject.toml"),
        ({"setup.py": "import missing_module"}, "No module named 'missing_module'"),
        ({"setup.py": "from setuptools import setup; setup(name='pure')"}, "lists no ext_modules"),
        ({"pyproject.toml": "[build-system]\nbuild-backend = 'mesonpy'"}, "builds with mesonpy"),
        ({"pyproject.toml": "[project"}, "cannot read pyproject.toml"),
    ],
)
def test_a_project_that_cannot_be_migrated_is_left_as_it_was(tmp_path, files, message):
    workspace = Workspace(tmp_path)
    workspace.write(files)
    result = migrate(workspace, {})
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert sorted(os.listdir(workspace.root)) == sorted(files)

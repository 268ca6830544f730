"""Migrates two projects, and compares each result with the project's own build.

One has many of setup.py's habits, and includes no header of torch's. The other is someone else's.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.e2e import migrating
from tests.e2e.installs import write_wheel
from tests.e2e.own_build import wheel_contents
from tools.fetch import support

SETUP = r"""
import os, pathlib, subprocess, torch, build_helper
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

here = pathlib.Path(__file__).resolve().parent
cuda = torch.cuda.is_available() and CUDA_HOME is not None
(here / "src/demo/_generated.py").write_text("ANSWER = 42\n")
(here / "src/demo/_device.py").write_text(f"CUDA = {cuda}\n")
(here / "csrc/config.h").write_text(f"#define CONFIGURED {int(cuda)}\n")
os.symlink(here / "configs", here / "src/demo/configs")

class Build(BuildExtension):
    def build_extensions(self):
        self.extensions[0].define_macros.append(("LATE", "5"))
        super().build_extensions()

flags = ["-O2", "-std=c++14", "-D_GLIBCXX_USE_CXX11_ABI=0", "-fno-gnu-unique", "-DON_HOST"]
macros = [("TEXT", '"$(HOME) \\"a b\\""')]
if cuda:
    macros += [("WITH_CUDA", None), ("MAJOR", torch.cuda.get_device_capability()[0])]
modules = [
    (CUDAExtension if cuda else CppExtension)(
        "demo._C",
        ["csrc/ops.cpp"] + (["csrc/gpu/kernel.cu", "csrc/gpu/launch.cpp"] if cuda else []),
        include_dirs=[here / "third_party/tiny/include", "/nowhere/include"],
        define_macros=macros,
        extra_compile_args={"cxx": flags, "nvcc": ["-lineinfo", "-DON_DEVICE=1"]},
    ),
    CppExtension("threads", ["csrc/threads.cpp"], extra_compile_args=["-fopenmp"]),
]
if cuda and "9.0" in os.environ.get("TORCH_CUDA_ARCH_LIST", ""):
    hopper = {"cxx": [], "nvcc": ["-gencode", "arch=compute_90a,code=sm_90a"]}
    modules.append(CUDAExtension("demo.hopper", ["csrc/gpu/blas.cu"], extra_compile_args=hopper))
setup(
    version=subprocess.getoutput("git describe --tags --dirty")[1:],
    ext_modules=modules,
    packages=["demo", "demo.layers", "demo.layers.deep"],
    package_dir={"": "src", "demo.layers": "contrib/layers"},
    py_modules=["single"],
    package_data={"demo": ["*.json", "configs/*.yaml"]},
    scripts=["bin/demo-tool"],
    data_files=[("share/demo", ["configs/a.yaml", "LICENSE"])],
    cmdclass={"build_ext": Build},
)
"""
PYPROJECT = """
[build-system]
requires = ["setuptools", "torch", "build-helper"]
build-backend = "setuptools.build_meta"

[project]
name = "Demo.Ops"
dynamic = ["version"]
description = "Ops, \\"quoted\\""
readme = "README.md"
requires-python = ">=3.9"
license = "MIT"
license-files = ["LICENSE", "third_party/tiny/COPYING"]
authors = [{name = "Zoë", email = "zoe@example.com"}]
keywords = ["one", "two"]
classifiers = ["Programming Language :: C++", "Typing :: Typed"]
urls = {Source = "https://example.com/demo"}
dependencies = ["torch<2", "Tiny_Dep>=1", "not-anywhere", "pywin32; os_name == 'nt'"]
optional-dependencies = {viz = ["a>1; os_name == 'posix' or os_name == 'nt'", "b[c]"], none = []}
scripts = {demo = "demo.layers:main"}
entry-points."demo.plugins" = {First = "single"}
"""
OPENMP = """
#ifdef _OPENMP
extern "C" int openmp() { return 1; }
#else
extern "C" int openmp() { return 0; }
#endif
"""
PROJECT = {
    "setup.py": SETUP,
    "pyproject.toml": PYPROJECT.replace("\n", "\r\n"),
    "setup.cfg": "[build_ext]\ndefine = FROM_CFG\n",
    ".gitignore": "locks/\n_generated.py\n.bazel*",
    "README.md": "# Demo\n\nIt is ünusual.\n",
    "LICENSE": "Ours",
    "bin/demo-tool": "#!/usr/bin/env python3\nimport demo\n",
    "configs/a.yaml": "a: 1",
    "configs/not_shipped.txt": "",
    "contrib/layers/__init__.py": "",
    "contrib/layers/deep/__init__.py": "DEPTH = 2",
    "contrib/layers/scraps/__init__.py": "",
    "csrc/ops.cpp": """#include "config.h"
#include "table.def"
#include "tiny.h"
#ifdef WITH_CUDA
int launches();
#else
int launches() { return 0; }
#endif
extern "C" int product() { return TINY * ENTRY * LATE * FROM_CFG; }
extern "C" const char* text() { return TEXT; }
extern "C" int on_cuda() { return launches() + CONFIGURED; }
"""
    + OPENMP,
    "csrc/threads.cpp": OPENMP,
    "csrc/table.def": "#define ENTRY 2",
    "csrc/gpu/kernel.cu": "#if defined(ON_HOST) || defined(NDEBUG)\n#error\n#endif\n"
    "__global__ void k(int* x) { x[threadIdx.x] = MAJOR; }\n"
    "void run(int* x) { k<<<1, 1>>>(x); }\nint count() { return ON_DEVICE; }",
    "csrc/gpu/launch.cpp": "#include <cuda_runtime_api.h>\nint count();\n"
    "int launches() { return count(); }",
    "csrc/gpu/blas.cu": 'extern "C" int cublasGetCudartVersion();\n'
    "int version() { return cublasGetCudartVersion(); }",
    "third_party/tiny/BUILD": "not ours",
    "third_party/tiny/COPYING": "Theirs",
    "third_party/tiny/include/tiny.h": "#define TINY 3",
    "third_party/tiny/tests/test_theirs.py": "raise SystemExit",
    "src/single.py": "",
    "src/demo/__init__.py": "import importlib.metadata, tiny_dep\n"
    "from . import _device, _generated\n"
    "__version__ = importlib.metadata.version('demo.ops')\n",
    "src/demo/table.json": "[]",
    "src/demo/scratch/notes.py": "",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef thirty(): return 30",
    "tests/test_ops.py": """import ctypes, importlib.metadata, importlib.util
import demo._C, demo.layers.deep, threads
def test(thirty):
    ops, cuda = ctypes.CDLL(demo._C.__file__), bool(importlib.util.find_spec("demo.hopper"))
    ops.text.restype = ctypes.c_char_p
    assert (ops.product(), ops.text()) == (thirty, b'$(HOME) "a b"')
    assert (ops.on_cuda(), demo._device.CUDA) == (2 * cuda, cuda)
    assert (ops.openmp(), ctypes.CDLL(threads.__file__).openmp()) == (0, 1)
    assert (demo.__version__, demo._generated.ANSWER, demo.layers.deep.DEPTH) == ("1.2", 42, 2)
    assert open(demo.__path__[0] + "/configs/a.yaml").read() == "a: 1"
    assert importlib.metadata.entry_points(group="demo.plugins").names == {"First"}
""",
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with migrating.bench(tmp_path_factory.mktemp("migrated")) as bench:
        yield bench


@pytest.fixture(scope="module")
def report(bench):
    """Migrates PROJECT, which stays on the bench until torch-spline-conv takes its place."""
    for name in ("tiny_dep", "build_helper"):
        write_wheel(bench.folder, name, "1", {f"{name}.py": ""})
    (bench.environment.site_packages / "build_helper.py").touch()
    support.make_importable("parsers")  # Fetches the tool's own wheels while it can.
    bench.start(PROJECT)
    return bench.migrate(env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(bench.folder)})


def test_it_says_what_it_did_and_edits_no_source(bench, report):
    changed, _, rest = report.partition("Dropped:")
    dropped, _, untranslated = rest.partition("Not translated:")
    for section, subjects in {
        changed: ["-std=c++14", "torch<2", "_generated.py", "third_party/tiny", "locks/torch"],
        dropped: ["_GLIBCXX_USE_CXX11_ABI", "-fno-gnu-unique"],
        untranslated: ["/nowhere/include", "not-anywhere"],
    }.items():
        assert [subject for subject in subjects if subject not in section] == []
    assert "pywin32" not in report
    status = migrating.git(bench.after, "status", "--short", "--ignored").splitlines()
    assert [line for line in status if not line.startswith("A ")] == ["M  .gitignore"]
    assert [line for line in status if "configs" in line] == []


def test_the_files_are_as_buildifier_would_write_them(bench, report):
    files = [bench.after / name for name in ("BUILD.bazel", "MODULE.bazel")]
    buildifier = f"{os.environ['LINTERS']}/bin/buildifier"
    subprocess.check_call([buildifier, "-mode=diff", "-lint=warn", *files])


def test_it_overwrites_only_when_told_to(bench, report):
    assert "--force replaces them" in migrating.migrate(bench.after).stderr


@pytest.mark.parametrize("archs", [None, "8.0;9.0+PTX"])
def test_the_compiles_the_wheel_and_the_tests(bench, report, archs):
    ours, theirs = bench.compiles(archs)
    assert ours == theirs
    path = bench.build_wheel(archs)
    assert wheel_contents(path) == wheel_contents(bench.own(archs)[0])
    assert path.name.startswith("demo_ops-1.2-0cu1" if archs else "demo_ops-1.2-cp3")
    options = migrating.device_options(archs)
    assert "1 test passes" in bench.workspace.run("test", *options, "//:pytest")

    # Python takes the built package, even beside its source.
    code = "import os; os.chdir('src'); import demo.layers; print(demo.layers.__name__, 'is in')"
    assert "demo.layers is in" in bench.workspace.run(
        "run", *options, "//:python", "--", "-c", code
    )


def test_clangd_accepts_every_source(bench, report):
    root = bench.workspace.root
    bench.workspace.run("run", *migrating.device_options("8.0;9.0+PTX"), "//:compile_commands")
    files = [entry["file"] for entry in json.loads((root / "compile_commands.json").read_text())]
    assert files == sorted(name for name in PROJECT if name.endswith((".cpp", ".cu")))
    clangd = Path(os.environ["CLANGD"], "bin/clangd").absolute()
    for file in ("csrc/ops.cpp", "csrc/gpu/kernel.cu"):
        command = [clangd, f"--check={file}", "--check-locations=0", "--enable-config=0"]
        result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
        assert "Compile command from CDB" in result.stderr
        assert "All checks completed, 0 errors" in result.stderr, result.stderr


def test_defines_follow_the_architectures_or_the_build_says_that_they_cannot(bench, report):
    ours, theirs = bench.compiles("12.0")
    assert ours == theirs
    options = migrating.device_options("7.5;12.0")
    output = bench.workspace.run("build", "--nobuild", *options, "//:wheel", succeeds=False)
    assert "migrate again with --force --cuda_archs=LIST" in output


def test_torch_spline_conv(bench):
    bench.start(Path(os.environ["OUTSIDE_PROJECT"]).resolve().parent)
    for name in ("BUILD.bazel", "WORKSPACE", "REPO.bazel"):
        (bench.before / name).unlink(missing_ok=True)
    # Its source release has no tests, and its Python uses a decorator that torch 2.16 has dropped.
    tests = Path("tests/projects/torch_spline_conv_test.py").read_text()
    shim = "import torch\ntorch.jit.script = lambda function: function\n"
    (bench.before / "test_ops.py").write_text(shim + tests)
    assert "Not translated" not in bench.migrate()
    assert "1 test passes" in bench.workspace.run("test", "//:pytest")
    ours, theirs = bench.wheels()
    assert ours == theirs
    ours, theirs = bench.compiles("8.0+PTX")
    assert ours == theirs


def test_a_failure_of_setup_py_is_shown_and_leaves_the_project_as_it_was(tmp_path):
    (tmp_path / "setup.py").write_text("print('dep is empty: fetch it')\nraise SystemExit(1)")
    result = migrating.migrate(tmp_path)
    assert (result.returncode, os.listdir(tmp_path)) == (1, ["setup.py"])
    assert "setup.py failed:\n    dep is empty: fetch it\n" in result.stderr

"""What another repository sees when it builds with the rules."""

import itertools
import json
import re
import shutil
from datetime import datetime

import pytest

from tests.e2e.installs import write_wheel
from tests.e2e.workspace import CHECKOUT, LOAD, Workspace, compiled

FILES = {
    "errors/BUILD": LOAD
    + """
torch_extension(name = "undefined", srcs = ["undefined.cpp"], pch = "none")
torch_cpu_library(name = "undefined_library", srcs = ["undefined.cpp"], pch = "none")
torch_cpu_library(name = "uses_python", srcs = ["other_name.c"])
torch_extension(name = "misnamed", srcs = ["other_name.c"])
torch_cpu_library(name = "undeclared", srcs = ["undeclared.c"])
torch_cuda_library(name = "undeclared_cuda", srcs = ["undeclared.cu"], pch = "none")
torch_cpu_library(name = "typo", srcs = ["typo.cpp"], pch = "none")
torch_cc_test(name = "overflow", srcs = ["overflow.c"])
torch_extension(name = "_overflow", srcs = ["overflow.c"], local_defines = ["main=overflow"])
torch_py_test(name = "overflow_py", srcs = ["overflow_test.py"], deps = [":_overflow"])
""",
    "errors/undefined.cpp": "int nowhere(); int call() { return nowhere(); }",
    "errors/other_name.c": "#include <Python.h>\n"
    "PyMODINIT_FUNC PyInit_other(void) { return PyLong_FromLong(1); }",
    "errors/undeclared.c": '#include "secret.h"',
    "errors/undeclared.cu": '#include "secret.h"',
    "errors/secret.h": "",
    "errors/typo.cpp": "int length; int get() { return lenght; }",
    "errors/overflow.c": "#include <stdlib.h>\n"
    "int main(void) { volatile char* p = malloc(1); p[1] = 1; return 0; }",
    "errors/overflow_test.py": "import ctypes\nfrom errors import _overflow\n"
    "def test(): ctypes.CDLL(_overflow.__file__).overflow()",
    "edits/BUILD": LOAD
    + """
torch_cuda_library(
    name = "kernels", srcs = ["a.cu", "b.cu"], hdrs = ["outer.cuh", "inner.cuh"], pch = "none")
""",
    "edits/a.cu": '#include "outer.cuh"\n__global__ void a(int* x) { *x = VALUE; }',
    "edits/b.cu": "__global__ void b(int* x) { *x = 0; }",
    "edits/outer.cuh": '#include "inner.cuh"',
    "edits/inner.cuh": "#define VALUE 1",
    "matrix/BUILD": LOAD
    + """
add_torch_libs(
    name = "ops",
    srcs = ["module.c"],
    cpu_srcs = ["core.c", "train.c"],
    cuda_srcs = ["kernel.cu"],
    nccl_srcs = ["nccl.c"],
    training_srcs = ["train.c"],
)
torch_cpu_library(
    name = "selects",
    srcs = ["selects.c"],
    local_defines = select(
        {"@fatwood//config:nccl_enabled": ["N=1"], "//conditions:default": ["N=0"]}),
)
torch_cc_test(
    name = "test",
    srcs = ["test.c"],
    data = [":_ops"],
    deps = [":ops", ":selects"],
    variants = ["cpu", "cuda+inference", "nccl"],
)
""",
    **{f"matrix/{name}.c": f"int {name};" for name in ("module", "core", "train", "nccl")},
    "matrix/kernel.cu": "__global__ void kernel() {}",
    "matrix/selects.c": "int with_nccl = N;",
    "matrix/test.c": "#include <string.h>\nextern int with_nccl;\n"
    'int main(int c, char** v) { return with_nccl != (strstr(v[0], "/test_nccl") != 0); }',
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace.downstream(tmp_path_factory.mktemp("downstream"), FILES) as workspace:
        yield workspace


@pytest.fixture(scope="module", params=["cuda", "cuda_clang"])
def config(request):
    """Groups the tests by config, since each change of it repeats the analysis."""
    return request.param


def test_each_build_fails_and_says_why(workspace):
    messages = {
        "undefined": "undefined symbol: nowhere()",
        "undefined_library": "undefined symbol: nowhere()",
        "uses_python": "uses Python, but is no extension",
        "misnamed": "builds the module misnamed, but its sources define other",
        "undeclared": "'secret.h' file not found",
        "typo": "did you mean 'length'",
    }
    labels = [f"//errors:{target}" for target in messages]
    output = workspace.run("build", "--keep_going", *labels, succeeds=False)
    lines, reports = FILES["errors/BUILD"].splitlines(), dict.fromkeys(messages, "")
    for line, report in re.findall(r"^ERROR: \S+/BUILD:(\d+):(.*?)(?=^ERROR)", output, re.M | re.S):
        reports[lines[int(line) - 1].split('"')[1]] += report
    assert [target for target in messages if messages[target] not in reports[target]] == [], output


def test_a_cuda_target_says_what_config_it_needs(workspace):
    assert "needs_config_cuda" in workspace.run("build", "//errors:undeclared_cuda", succeeds=False)


def test_an_undeclared_include_fails_without_a_sandbox_too(workspace, config):
    arguments = [f"--config={config}", "--spawn_strategy=local", "//errors:undeclared_cuda"]
    output = workspace.run("build", *arguments, succeeds=False)
    assert "includes errors/secret.h, which the target does not declare" in output


def test_editing_a_header_rebuilds_only_its_users(workspace, config):
    workspace.run("build", f"--config={config}", "//edits:kernels")
    workspace.write({"edits/inner.cuh": f"#define VALUE {len(config)}"})
    spawns = workspace.spawns("build", f"--config={config}", "//edits:kernels")
    assert compiled(spawns) == ["edits/a.cu", "edits/a.cu 80"]


def test_little_memory_holds_cuda_actions_back(workspace, config):
    megabytes = {"cuda": 3500, "cuda_clang": 1500}[config]
    limits = ["--jobs=16", "--local_resources=cpu=16", f"--local_resources=memory={megabytes}"]
    arguments = [f"--config={config}", "--cuda_archs=8.6;8.9", "--disk_cache=", *limits]
    metrics = [
        spawn["metrics"]
        for spawn in workspace.spawns("build", *arguments, "//edits:kernels")
        if spawn["mnemonic"] == "CudaDeviceCompile"
    ]
    runs = sorted(
        (datetime.fromisoformat(m["startTime"]).timestamp(), float(m["executionWallTime"][:-1]))
        for m in metrics
    )
    assert len(runs) == 4
    for (start, length), (following, _) in itertools.pairwise(runs):
        assert start + length <= following + 0.01


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="needs a machine with no GPU")
def test_native_without_a_gpu(workspace):
    arguments = ["--config=cuda", "--cuda_archs=native", "//edits:kernels"]
    assert "nvidia-smi finds none" in workspace.run("build", *arguments, succeeds=False)


def test_configs_and_the_test_matrix_compile_each_source_once(workspace):
    spawns = workspace.spawns("test", "//matrix:test")
    for config in ("inference", "cuda", "nccl"):
        spawns += workspace.spawns("build", f"--config={config}", "//matrix:_ops")
    ours = [name.removeprefix("matrix/") for name in compiled(spawns) if name.startswith("matrix")]
    once = ["core.c", "kernel.cu", "kernel.cu 80", "module.c", "nccl.c", "test.c", "train.c"]
    # The file whose defines follow the variant is compiled once for each value.
    assert ours == sorted([*once, "selects.c", "selects.c"])
    assert "Executed 0 out of 3 tests" in workspace.run("test", "//matrix:test")


def test_a_lock_of_ones_own_with_an_awkward_wheel(workspace, tmp_path):
    names = ["odd/__init__.py", "odd/BUILD.bazel", "odd/sub/BUILD", "odd/sub/a b (1).txt"]
    sha256 = write_wheel(tmp_path, "odd", "1", dict.fromkeys(names, ""))
    lock = json.loads((CHECKOUT / "locks/torch-2.16.0.json").read_text())
    groups = lock["platforms"]["linux-x86_64"]
    groups["wheels"]["extra"]["packages"] = [{"name": "odd", "version": "1", "sha256": sha256}]
    workspace.use_torch('lock(name = "2.16.0", file = "//odd_wheel:lock.json")')
    workspace.write(
        {
            "odd_wheel/lock.json": json.dumps(lock),
            "odd_wheel/BUILD": LOAD
            + 'torch_py_test(name = "test", srcs = ["t.py"], deps = ["@fatwood//libs:py_extra"])',
            "odd_wheel/t.py": "import odd, os\ndef test():\n"
            f"    assert all(os.path.isfile(odd.__path__[0] + '/../' + n) for n in {names})",
        }
    )
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    assert "1 test passes" in workspace.run("test", "//odd_wheel:test", env=env)
    output = workspace.run("build", "--torch=other", "//odd_wheel:test", succeeds=False)
    assert "There are: 2.16.0, 2.14.1, 2.11.0, installed" in output


def test_the_launcher_hands_over_to_bazelisk_and_checks_its_variable(workspace):
    assert workspace.run("a  b", env={"BAZEL_REAL": "echo"}).endswith(" a  b\n")
    output = workspace.run("info", env={"FATWOOD_MODULES": "apt"}, succeeds=False)
    assert output.startswith("fatwood: FATWOOD_MODULES is 'apt'")


def test_asan_finds_an_overflow(workspace):
    targets = ("overflow", "overflow_py")
    labels = [f"//errors:{target}" for target in targets]
    workspace.run("test", "--config=asan", *labels, succeeds=False)
    for target in targets:
        log = workspace.root / f"bazel-testlogs/errors/{target}/test.log"
        assert "AddressSanitizer: heap-buffer-overflow" in log.read_text()

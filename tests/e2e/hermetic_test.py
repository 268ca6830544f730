"""Nothing of the host, and nothing of where the checkout is, gets into a build."""

import os

import pytest

from tests.e2e.workspace import LOAD, Workspace, hide_host_tools

FILES = {
    "BUILD": LOAD
    + """
add_torch_libs(
    name = "ops",
    srcs = ["module.cpp"],
    cpu_srcs = ["openmp.cpp"],
    cuda_srcs = ["kernel.cu"],
    copts = ["-g"],
    cuda_copts = ["-lineinfo"],
    pch = "tensor",
    rdc = True,
)
torch_cuda_library(name = "whole", srcs = ["kernel.cu"], copts = ["-lineinfo"], pch = "tensor")
torch_py_test(name = "test", srcs = ["test.py"], deps = [":_ops"])
""",
    "module.cpp": "#include <ATen/core/Tensor.h>\n"
    "long size(at::Tensor t) { TORCH_CHECK(t.defined(), __DATE__, __TIME__); return t.numel(); }",
    "openmp.cpp": '#include <omp.h>\nextern "C" int threads() { return omp_get_max_threads(); }',
    "kernel.cu": "#include <cassert>\n"
    "namespace { __global__ void kernel(int* x) { assert(x); *x = 1; } }\n"
    "void launch(int* x) { kernel<<<1, 1>>>(x); }",
    "test.py": "import ctypes, _ops, torch\n"
    "def test():\n"
    "    torch.set_num_threads(3)\n"
    "    assert ctypes.CDLL(_ops.__file__).threads() == 3",
}
TARGETS = ["//:ops", "//:ops_cuda", "//:_ops", "//:whole"]
CONFIGS = ["cuda", "cuda_clang"]


def outputs(workspace):
    libraries = sorted((workspace.root / "bazel-bin").glob("*.so"))
    assert len(libraries) == len(TARGETS)
    return {path.name: path.read_bytes() for path in libraries}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Builds from nothing, with the host's tools out of reach. Gives its cache and its outputs."""
    folder = tmp_path_factory.mktemp("first")
    options = [f"--disk_cache={folder}/cache", *hide_host_tools()]
    with Workspace.downstream(folder, FILES) as workspace:
        workspace.run("test", *options, "//:test")
        fetched = [path.name for path in (workspace.output_base / "external").iterdir()]
        built = {}
        for config in CONFIGS:
            workspace.run("build", f"--config={config}", *options, *TARGETS)
            built[config] = outputs(workspace)
    return {"cache": options[0], "fetched": fetched, "built": built}


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    with Workspace.downstream(tmp_path_factory.mktemp("somewhere_else"), FILES) as workspace:
        yield workspace


def test_a_cpu_build_fetches_no_cuda_compiler(first):
    assert any(name.endswith("_torch") for name in first["fetched"])
    assert not any("nvcc" in name or "cuda" in name for name in first["fetched"])


def test_another_folder_and_environment_take_everything_from_the_cache(first, second, tmp_path):
    for tool in ("nvcc", "gcc", "g++", "cc", "clang", "as", "ld", "python"):
        (tmp_path / tool).write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / tool).chmod(0o755)
    env = {name: str(tmp_path) for name in ("CUDA_HOME", "PYTHONPATH", "CPATH", "LD_LIBRARY_PATH")}
    env |= {"CC": str(tmp_path / "cc"), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    spawns = second.spawns("test", first["cache"], "//:test", env=env)
    for config in CONFIGS:
        spawns += second.spawns("build", f"--config={config}", first["cache"], *TARGETS, env=env)
    assert {"TestRunner", "TorchPrecompile", "CudaDeviceLink"} <= {s["mnemonic"] for s in spawns}
    assert [spawn["listedOutputs"] for spawn in spawns if not spawn["cacheHit"]] == []


@pytest.mark.parametrize("config", CONFIGS)
def test_an_uncached_build_elsewhere_gives_the_same_bytes(first, second, config):
    second.run("clean")
    second.run("build", f"--config={config}", "--disk_cache=", *TARGETS)
    built = outputs(second)
    assert [name for name in built if built[name] != first["built"][config][name]] == []


def test_workspace_mode_with_debug_information(second):
    assert "1 test passes" in second.run("test", "--config=workspace", "--config=debug", "//:test")

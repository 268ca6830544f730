"""The packaging rules in another repository: their errors, their tags, and equal bytes."""

import random
import zipfile

import pytest

from tests.e2e.workspace import LOAD, Workspace

FILES = {
    "BUILD": LOAD
    + """
load("@fatwood//:torch_libs.bzl", "torch_archive", "torch_release", "torch_stubs",
     "torch_test_bundle", "torch_wheel")
load("@rules_python//python:py_library.bzl", "py_library")

add_torch_libs(
    name = "core", srcs = ["module.c"], cpu_srcs = ["core.c"], cuda_srcs = ["kernel.cu"],
    extension = "_C", module_name = "demo._C", copts = ["-g"],
    py_limited_api = "3.10", torch_target_version = "2.11")
torch_stubs(name = "stubs", extension = ":_C")
py_library(name = "demo", srcs = ["demo/__init__.py"], deps = [":_C"])
py_library(name = "large", data = ["demo/noise.txt"])
[
    torch_wheel(name = name, distribution = "De.mo", version = version, packages = [package],
                deps = [":demo"] + deps, requires = requires, stubs = [":stubs"], max_size_mb = 1,
                extras = {"Plot": ["a>1; os_name == 'posix' or os_name == 'nt'"]})
    for name, version, package, deps, requires in [
        ("wheel", "1.0", "demo", [], ["numpy"]),
        ("misspelt", "1.0", "dmeo", [], []),
        ("too_large", "1.0", "demo", [":large"], []),
        ("odd_version", "1.0.RC1", "demo", [], []),
        ("two_lines", "1.0", "demo", [], ["a\\nRequires-Dist: b"]),
    ]
]
[
    torch_archive(name = name, product = "demo", version = "1.0", libraries = [":core"],
                  gpu_libraries = [":core_cuda"], hdrs = hdrs, files = files, variant = "cuda")
    for name, hdrs, files in [
        ("archive", ["core.h"], {"same/core.h": "include/"}),
        ("clash", ["core.h"], {"other/core.h": "include/"}),
        ("no_headers", glob(["*.hpp"], allow_empty = True), {}),
    ]
]
torch_test_bundle(name = "bundle", wheel = ":wheel", srcs = ["demo/__init__.py"])
torch_release(name = "release", packages = [":archive", ":bundle", ":wheel"])
""",
    "module.c": "int core(void); int call(void) { return core(); }",
    "core.c": "int core(void) { return 1; }",
    "kernel.cu": "__global__ void kernel() {}",
    "core.h": "int core(void);",
    "same/core.h": "int core(void);",
    "other/core.h": "long core(void);",
    "demo/__init__.py": "",
    "demo/noise.txt": random.Random(0).randbytes(1_200_000).hex(),
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace.downstream(tmp_path_factory.mktemp("packages"), FILES) as workspace:
        yield workspace


def released(workspace):
    workspace.run("build", "--disk_cache=", "//:release")
    return {
        path.name: path.read_bytes() for path in (workspace.root / "bazel-bin/release").iterdir()
    }


def test_two_uncached_builds_in_different_folders_give_the_same_packages(workspace, tmp_path):
    with Workspace.downstream(tmp_path, FILES) as other:
        first, second = released(workspace), released(other)
    assert len(first) == 8
    assert [name for name in first if first[name] != second[name]] == []


def test_the_stable_abis_widen_the_tag_and_the_requirement(workspace):
    released(workspace)
    path = workspace.root / "bazel-bin/release/de_mo-1.0-cp310-abi3-manylinux_2_28_x86_64.whl"
    with zipfile.ZipFile(path) as wheel:
        assert {"demo/_C.abi3.so", "demo/_C.pyi", "de_mo.libs/libdownstream.core.so"} < set(
            wheel.namelist()
        )
        metadata = wheel.read("de_mo-1.0.dist-info/METADATA").decode().splitlines()
    assert {"Requires-Dist: torch>=2.11", "Requires-Python: >=3.10", "Provides-Extra: plot"} < set(
        metadata
    )
    assert (
        'Requires-Dist: a>1 ; (os_name == "posix" or os_name == "nt") and extra == "plot"'
        in metadata
    )


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("misspelt", 'packages has "dmeo", which matches no file'),
        ("too_large", " MB  demo/noise.txt"),
        ("odd_version", "in normal form, as 1.0rc1"),
        ("two_lines", "is no requirement"),
        ("clash", "core.h and other/core.h both go to include/core.h, and differ"),
        ("no_headers", "hdrs matches no file"),
    ],
)
def test_the_build_fails_and_says_why(workspace, target, message):
    assert message in workspace.run("build", f"//:{target}", succeeds=False)

"""The workspace in downstream/ imports Fatwood in each way, and with toolchains of its own."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.e2e.workspace import CHECKOUT, Workspace, commit_all, compiled, copy_checkout

DEVELOPMENT = re.compile("benchmarks|cache_server|clangd|clients|inspection|linters|mypy|scatter")


@pytest.fixture
def workspace(tmp_path):
    with Workspace.example(tmp_path) as workspace:
        yield workspace


def fetched(workspace):
    return [path.name for path in (workspace.output_base / "external").iterdir() if path.is_dir()]


@pytest.mark.parametrize("mode", ["--noenable_workspace", "--noenable_bzlmod"])
def test_from_a_local_path(workspace, mode):
    spawns = workspace.spawns("test", mode, "--@fatwood//config:cuda", "//:ops_test")
    assert compiled(spawns).count("kernel.cu") == 1
    assert not any("csrc/" in name for name in compiled(spawns))
    workspace.run("build", mode, "--nobuild", "//...")  # recompiling_test builds the runtime.
    assert [name for name in fetched(workspace) if DEVELOPMENT.search(name)] == []


def test_from_a_git_url(workspace, tmp_path):
    remote = copy_checkout(tmp_path / "remote")
    commit = commit_all(remote)
    workspace.replace("MODULE.bazel", "local_path_override", "git_override")
    where = f'remote = "{remote.as_uri()}", commit = "{commit}"'
    workspace.replace("MODULE.bazel", f"path = {json.dumps(str(CHECKOUT))}", where)
    assert "1 test passes" in workspace.run("test", "--noenable_workspace", "//:ops_test")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs the machine's g++")
def test_with_the_machines_compiler_and_a_python_toolchain_of_its_own(workspace):
    python = Path(sys.executable).resolve()
    toolchain = f"""
load("@rules_python//python:defs.bzl", "py_runtime", "py_runtime_pair")
py_runtime(name = "runtime", interpreter_path = "{python}", python_version = "PY3")
py_runtime_pair(name = "pair", py3_runtime = "runtime")
toolchain(name = "own", toolchain = "pair",
          toolchain_type = "@bazel_tools//tools/python:toolchain_type")
"""
    workspace.write({"own/BUILD": toolchain})
    workspace.replace("MODULE.bazel", "@fatwood//toolchains:all", "//own")
    options = ["--noenable_workspace", "--test_output=all", "--test_arg=-s"]
    options += [f"--sandbox_add_mount_pair={python.parents[1]}", "--@fatwood//config:cuda"]
    assert f"ran on {python} " in workspace.run("test", *options, "//:ops_test")
    assert not any("compilers" in name for name in fetched(workspace))

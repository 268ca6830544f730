"""Uses of the runtime that compile it again, which takes minutes each."""

import re

import pytest

from tests.e2e.installs import INSTALL, QUICKSTART, venv_with_torch
from tests.e2e.workspace import Workspace, commit_all, compiled, copy_checkout


def test_another_workspace_tests_its_clients_of_the_runtime(tmp_path):
    with Workspace.example(tmp_path) as workspace:
        assert "3 tests pass" in workspace.run("test", "--noenable_workspace", "//...")


def test_pip_builds_a_git_url_against_the_installed_torch(tmp_path):
    clone = copy_checkout(tmp_path / "clone")
    commit_all(clone)
    with venv_with_torch("front_ends", "digits") as venv:
        assert "for the torch `installed`" in venv.run(*INSTALL, "-v", f"git+{clone.as_uri()}")
        assert "cuda: False" in venv.run(QUICKSTART)


@pytest.fixture
def checkouts(tmp_path):
    for name in ("first", "second"):
        copy_checkout(tmp_path / name / "source")
    with (
        Workspace(tmp_path / "first", own_launcher=True) as first,
        Workspace(tmp_path / "second", own_launcher=True) as second,
    ):
        yield first, second


def test_an_edit_to_a_header_costs_its_users_here_and_its_part_elsewhere(checkouts, tmp_path):
    def compiles(workspace):
        spawns = workspace.spawns("build", "//:_C")
        return compiled([spawn for spawn in spawns if not spawn["cacheHit"]])

    first, second = checkouts
    compiles(first)
    header = "csrc/profiler/protobuf.h"
    edit = f"// {tmp_path.stat().st_ctime_ns}\n#pragma once"
    for workspace in checkouts:
        workspace.replace(header, "#pragma once", edit)
    folder = first.root / "csrc/profiler"
    users = {f"csrc/profiler/{p.name}" for p in folder.glob("*.cpp") if header in p.read_text()}
    assert users
    assert set(compiles(first)) == users

    (traces,) = re.findall(r'name = "traces",.*?\]', (folder / "BUILD.bazel").read_text(), re.S)
    part = {f"csrc/profiler/{name}" for name in re.findall(r"\w+\.cpp", traces)}
    assert set(compiles(second)) == part - users

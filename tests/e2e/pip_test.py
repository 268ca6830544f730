"""pip and build drive Bazel through the PEP 517 back end."""

import subprocess
import tarfile

import pytest

from tests.e2e.installs import INSTALL, QUICKSTART, venv_with_torch
from tests.e2e.workspace import commit_all, copy_checkout


@pytest.fixture(scope="module")
def venv():
    with venv_with_torch("front_ends", "digits") as venv:
        yield venv


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = copy_checkout(tmp_path_factory.mktemp("pip") / "clone")
    commit_all(folder)
    return folder


def test_a_folder_with_config_settings(venv, clone):
    venv.run(*INSTALL, "-C", "config=nccl", "-C", "torch=default", ".", cwd=clone)
    assert "nccl: True" in venv.run(QUICKSTART)
    assert subprocess.check_output(["git", "status", "--short"], cwd=clone) == b""
    assert not list(clone.glob("bazel-*"))
    assert "There are: config" in venv.run(*INSTALL, "-C", "cuda=1", ".", cwd=clone, succeeds=False)


def test_a_source_distribution_builds_a_wheel(venv, clone, tmp_path):
    settings = ["-C", "torch=default", "-C", "config=inference"]
    venv.run("-m", "build", "--no-isolation", *settings, f"--outdir={tmp_path}", clone)
    with tarfile.open(tmp_path / "fatwood-0.1.0.tar.gz") as archive:
        assert b"Version: 0.1.0" in archive.extractfile("fatwood-0.1.0/PKG-INFO").read()
    venv.run(*INSTALL, *tmp_path.glob("*.whl"))
    assert "'training': 'off'" in venv.run("-c", "import fatwood; print(fatwood.build_info())")

"""A project from `//tools:new`, with its tests, pip, a debugger and a matrix of wheels."""

import dataclasses
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.e2e.installs import INSTALL, venv_with_torch
from tests.e2e.workspace import CHECKOUT, Workspace, compiled
from tools.fetch import interpreter as interpreters
from tools.fetch import lockfile, pip, store, support
from tools.migrate.environment import Environment
from tools.new.main import main as new
from tools.update_locks import solve

KERNEL = "csrc/scale_add.cpp"
SUM = "left[i] + right[i];"
CALL = (
    "import torch, my_ops; print('got', my_ops.scale_add(torch.ones(1), torch.ones(1), 5).item())"
)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("new"), own_launcher=True) as workspace:
        assert new([str(workspace.root), "--name", "My-Ops"]) == 0
        yield workspace


@pytest.fixture
def project(started):
    """Each test gets the files as they were written."""
    files = {name: (started.root / name).read_text() for name in (KERNEL, "BUILD.bazel")}
    yield started
    started.write(files)


def test_its_tests_pass_and_its_files_are_tidy(project):
    assert "3 passed, 3 skipped" in project.run("test", "--test_output=all", "//:pytest")
    programs = Path(os.environ["LINTERS"], "bin").absolute()
    for command in (
        ["buildifier", "-mode=diff", "-lint=warn", "BUILD.bazel", "MODULE.bazel"],
        ["actionlint", "-shellcheck=", ".github/workflows/ci.yml"],
    ):
        subprocess.check_call([programs / command[0], *command[1:]], cwd=project.root)


def test_its_cuda_kernel_is_registered(project):
    code = "import torch, my_ops; print(torch._C._dispatch_dump('my_ops::scale_add'))"
    assert "CUDA: registered at" in project.run(
        "run", "--config=cuda", "//:python", "--", "-c", code
    )


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
@pytest.mark.parametrize("target", [["//:python", "--", "-c", CALL], ["//:pytest"]])
def test_gdb_stops_at_a_line_and_shows_it(project, target):
    lines = (project.root / KERNEL).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if SUM in line)
    commands = [
        "set breakpoint pending on",
        f"break scale_add.cpp:{number}",
        "run",
        "print scale + 0",
    ]
    gdb = " ".join(["gdb -batch -nx", *(f"-ex '{command}'" for command in commands), "--args"])
    output = project.run("run", "--config=debug", f"--run_under={gdb}", *target)
    assert f"{number}\t{lines[number - 1]}" in output
    assert ("$1 = 5" if CALL in target else "$1 = 2.5") in output


def test_asan_names_the_line(project):
    project.replace(KERNEL, SUM, "left[i + 1] + right[i];")
    options = ["--config=asan", "--test_filter=test_gradients", "//:pytest"]
    output = project.run("test", *options, succeeds=False)
    assert "heap-buffer-overflow" in output
    assert "scale_add.cpp:" in output


def test_an_editable_install_follows_edits(project):
    with venv_with_torch("front_ends") as venv:
        venv.run(*INSTALL, "-e", ".", cwd=project.root)
        settings = (venv.site_packages / "_my_ops_editable.json").read_text()
        try:
            assert "got 6.0" in venv.run("-c", CALL, cwd=project.root / "src")
            assert "Bazel" not in venv.run("-c", CALL)
            project.replace(KERNEL, SUM, "left[i] - right[i];")
            assert "got 6.0" in venv.run("-c", CALL, env={"FATWOOD_REBUILD": "0"})
            assert "got 4.0" in venv.run("-c", CALL)
            project.write({"src/my_ops/later.py": "print('a later file')"})
            assert "a later file" in venv.run("-c", "import my_ops.later")
            project.replace(KERNEL, "right[i];", "wrong[i];")
            for _ in range(2):
                assert "'wrong'" in venv.run("-c", CALL, succeeds=False)
            assert "Version: 0.1.0" in venv.run("-m", "pip", "show", "my-ops")
        finally:
            start = json.loads(settings)["command"][:2]
            subprocess.check_call(
                [*start, "clean", "--expunge"], cwd=project.root, env=venv.variables
            )


def test_pip_installs_it(project):
    with venv_with_torch("front_ends") as venv:
        venv.run(*INSTALL, ".", cwd=project.root)
        assert "got 6.0" in venv.run("-c", CALL)


def lock_for(torch, python):
    """That torch and what it needs, as wheels for that Python."""
    lock, own = lockfile.read(CHECKOUT / f"locks/torch-{torch}.json"), support.python(python)
    group = lock.wheels["torch"]
    if not interpreters.release(lock).startswith(python):
        found = solve.wheels([f"torch=={torch}"], interpreters.fetch(own), [])
        group = dataclasses.replace(group, packages=found)
    return lockfile.Lock(lock.path, own.conda, {"torch": group})


@pytest.mark.parametrize(
    "torches", [["2.16.0"], ["2.16.0", "2.14.1", "2.11.0"]], ids=["one", "three"]
)
def test_a_matrix_of_wheels(project, torches):
    """Each is installed into a new environment that has only its torch, and runs there."""
    project.write(
        {"csrc/version.cpp": '#include <Python.h>\nextern "C" int minor = PY_MINOR_VERSION;'}
    )
    axes = f'torch = {torches}, python = ["3.11", "3.12"], devices = ["cpu"]'
    project.replace(
        "BUILD.bazel",
        "torch_compile_commands(",
        f'torch_wheel_index(name = "matrix", wheels = [":wheel"], {axes})\ntorch_compile_commands(',
    )
    spawns = project.spawns("build", "//:matrix")
    (project.root / "csrc/version.cpp").unlink()
    fresh = [s for s in spawns if not any(w.startswith("--earlier_") for w in s["commandArgs"])]
    assert compiled(fresh).count(KERNEL) <= len(torches)

    index = (project.root / "bazel-bin/matrix").resolve()
    for torch in torches:
        channel = "torch" + torch.rpartition(".")[0]
        for python in ("3.11", "3.12"):
            with tempfile.TemporaryDirectory(dir=store.cache_folder()) as folder:
                lock = lock_for(torch, python)
                base = interpreters.fetch(lock).executable
                subprocess.check_call([base, "-B", "-m", "venv", "--without-pip", folder], env={})
                (site,) = Path(folder).glob("lib/*/site-packages")
                Environment(lock, [], site.parent)
                command = ["install", f"--index-url={(index / channel / 'cpu').as_uri()}", "my-ops"]
                # The test chooses the torch, whatever this machine's pip would prefer.
                pip.run(
                    command, "my-ops", Path(folder, "bin/python"), {"PIP_CONSTRAINT": os.devnull}
                )
                assert (site / f"my_ops-0.1.0+{channel}.cpu.dist-info").is_dir()
                (library,) = site.glob(f"my_ops/_C.cpython-{python.replace('.', '')}-*.so")
                minor = f"ctypes.c_int.in_dll(ctypes.CDLL({str(library)!r}), 'minor').value"
                code = f"{CALL}; import ctypes; print({minor}, torch.__version__.split('+')[0])"
                output = subprocess.check_output(
                    [f"{folder}/bin/python", "-Bc", code], env={}, text=True
                )
                assert output.split()[-3:] == ["6.0", python[2:], torch]

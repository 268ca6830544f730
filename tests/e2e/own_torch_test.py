"""A workspace brings its torch: as a requirements file, for each device, or in an interpreter."""

import json

import pytest

from tests.e2e.installs import LOCK, tiny_cpu_torch, venv_with_torch
from tests.e2e.workspace import LOAD, Workspace
from tools.fetch import store

TEST = ["test", "--noenable_workspace", "--test_output=all", "--test_arg=-s", "//:ops_test"]
CUDA = "--@fatwood//config:cuda"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with Workspace.example(tmp_path_factory.mktemp("own_torch")) as workspace:
        yield workspace


@pytest.fixture
def using(example):
    def choose(tag, files=None):
        example.use_torch(tag)
        example.write(files or {})
        return example

    return choose


def requirements(packages):
    lines = [
        f"{p.name.title().replace('-', '_')}=={p.version} ; sys_platform == 'linux' \\\r\n"
        f"    --hash=sha256:{'0' * 64} \\\r\n    --hash=sha256:{p.sha256}\r\n    # via torch\r\n"
        for p in packages
    ]
    return "\ufeff" + "".join(lines) + f"never-fetched==1 --hash=sha256:{'0' * 64}\r\n"


def test_a_requirements_file_borrows_pytest_and_nvcc(using):
    files = {"requirements.txt": requirements(LOCK.wheel_packages("torch"))}
    tag = 'lock(name = "2.16.0", file = "//:requirements.txt", python_version = "3.11")'
    assert "with torch 2.16.0" in using(tag, files).run(*TEST, CUDA)
    workspace = using('lock(name = "mine", file = "//:requirements.txt")')
    assert "Set python_version" in workspace.run(*TEST, succeeds=False)


@pytest.fixture
def cpu_only(tmp_path):
    return {"cpu.txt": tiny_cpu_torch(tmp_path)}, {"PIP_FIND_LINKS": str(tmp_path)}


def inputs(workspace, *arguments, env):
    """The repositories of the lock `mine` that actions take files from."""
    graph = workspace.run("aquery", "--noenable_workspace", *arguments, env=env)
    return {name for name in ("mine_torch", "mine.cuda_torch", "nvidia") if f"{name}/" in graph}


def test_a_cpu_only_torch_needs_nothing_of_nvidias_and_refuses_cuda(using, cpu_only):
    files, env = cpu_only
    workspace = using('lock(name = "mine", file = "//:cpu.txt", python_version = "3.11")', files)
    assert inputs(workspace, "deps(//:ops_test)", env=env) == {"mine_torch"}
    output = workspace.run("build", "--noenable_workspace", CUDA, "//:ops", env=env, succeeds=False)
    assert "without --config=cuda" in output
    assert "cuda_file" in output


def test_the_cuda_flag_and_a_tests_variant_choose_between_two_locks(using, cpu_only):
    files, env = cpu_only
    files["cuda.json"] = LOCK.path.read_text()
    files["matrix/BUILD"] = LOAD + (
        'torch_extension(name = "e", srcs = ["e.cpp", "k.cu"])\n'
        'torch_py_test(name = "t", srcs = ["t.py"], deps = ["e"], variants = ["cpu", "nccl"])'
    )
    locks = 'file = "//:cpu.txt", cuda_file = "//:cuda.json"'
    tag = f'lock(name = "mine", {locks}, python_version = "3.11")'
    workspace = using(tag, files)
    cpu, cuda = {"mine_torch"}, {"mine.cuda_torch", "nvidia"}
    assert inputs(workspace, "deps(//:ops)", env=env) == cpu
    assert inputs(workspace, CUDA, "deps(//:ops)", env=env) == cuda
    assert inputs(workspace, "deps(//matrix:t_nccl)", env=env) == cuda
    assert inputs(workspace, CUDA, "deps(//matrix:t_cpu)", env=env) == cpu


@pytest.fixture
def venv():
    """An interpreter with torch, and with neither pytest nor nvcc."""
    with venv_with_torch() as venv:
        yield venv.folder


def test_the_torch_of_an_interpreter_is_used_in_place_and_followed(using, venv):
    workspace = using(f'installed(name = "system", python = {json.dumps(f"{venv}/bin/python")})')
    test = [*TEST, CUDA, f"--sandbox_add_mount_pair={store.cache_folder()}"]
    assert f"ran on {venv}/bin/python " in workspace.run(*test)
    assert "(cached) PASSED" in workspace.run(*test)
    (venv / "lib/python3.11/site-packages/another-1.dist-info").mkdir()
    assert "Executed 1 out of 1" in workspace.run(*test)

    site = venv / "lib/python3.11/site-packages"
    (site / "torch").rename(site / "gone")
    assert "has no torch. Install it" in workspace.run(*test, succeeds=False)

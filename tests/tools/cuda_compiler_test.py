"""Which compiler a lock gets for its torch's CUDA."""

from pathlib import Path

import pytest

from tools.errors import UserError
from tools.fetch import cuda_compiler, cuda_toolkit, cuda_versions, support
from tools.fetch.kinds import KINDS
from tools.fetch.lockfile import Group, Lock, Package
from tools.update_locks import main as lock_tool


def lock_with(runtime):
    packages = [Package(*pin.split(), "0" * 64) for pin in ("torch 2.10.0", runtime)]
    return Lock(Path("mine.json"), {}, {"torch": Group(["torch"], packages)})


def versions(lock, group):
    return {package.name: package.version for package in cuda_compiler.packages(lock, group)}


@pytest.mark.parametrize(
    ("runtime", "nvcc", "cuda"),
    [
        ("nvidia-cuda-runtime-cu12 12.8.90", "cuda-nvcc-tools", "12.8."),
        ("nvidia-cuda-runtime-cu12 12.9.79", "cuda-nvcc-tools", "12.9."),
        ("nvidia-cuda-runtime 13.0.96", "nvidia-cuda-nvcc", "13.0."),
    ],
)
def test_a_lock_without_a_compiler_borrows_that_of_its_own_cuda(runtime, nvcc, cuda):
    lock = cuda_compiler.borrow(lock_with(runtime))
    cuda_versions.check(lock)
    assert versions(lock, "nvcc")[nvcc].startswith(cuda)
    (cccl,) = (number for name, number in versions(lock, "cuda_headers").items() if "cccl" in name)
    assert cccl.startswith(cuda)


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        ("nvidia-cuda-runtime-cu11 11.8.89", "CUDA 11.8. Use a torch for CUDA 12"),
        ("nvidia-cuda-runtime-cu12 12.1.105", "CUDA 12.1. Run .*tools:lock.*no wheel has it"),
        ("nvidia-cuda-runtime 13.99.1", r"add cuda-toolkit\[cccl,crt,nvcc,nvvm\]==13.99"),
        ("numpy 2.0", "without --config=cuda"),
    ],
)
def test_with_nothing_to_borrow_the_way_on_is_named(runtime, message, tmp_path):
    with pytest.raises(UserError, match=message):
        KINDS["nvcc"](cuda_compiler.borrow(lock_with(runtime)), tmp_path, [])


def test_a_compiler_for_another_cuda_is_kept_and_refused():
    lock = lock_with("nvidia-cuda-runtime-cu12 12.8.90")
    lock.conda = support.cuda_compiler("12.9").conda
    with pytest.raises(UserError, match=r"torch for CUDA 12\.8, and conda\.\w+ for CUDA 12\.9"):
        cuda_versions.check(cuda_compiler.borrow(lock))


@pytest.mark.parametrize(
    ("runtime", "pins"),
    [
        ("nvidia-cuda-runtime-cu12 12.8.90", ["cuda-version 12.8.*"] * 2),
        ("nvidia-cuda-runtime 13.0.96", []),
    ],
)
def test_the_lock_tool_follows_torch_to_another_cuda(runtime, pins, monkeypatch):
    lock = cuda_compiler.borrow(lock_with("nvidia-cuda-runtime-cu12 12.9.79"))
    lock.conda["python"] = Group(["python"])
    solved = lock_with(runtime).wheel_packages("torch")
    monkeypatch.setattr(lock_tool.interpreter, "on_host", lambda _: None)
    monkeypatch.setattr(lock_tool.solve, "wheels", lambda *_: solved)
    monkeypatch.setattr(lock_tool.solve, "conda_packages", lambda *_: [])
    lock_tool.update(lock)
    assert [group.requires[0] for group in lock.conda.values()] == ["python", *pins]


def test_headers_of_wheels_and_of_conda_become_one_folder(tmp_path):
    files = ("wheel/include/cuda/cuda.h", "conda/targets/any/include/crt/host_config.h")
    for name in (*files, "conda/include/not_cudas.h"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    parts = cuda_toolkit.Parts.of_store([tmp_path / "wheel"])
    parts += cuda_toolkit.Parts.of_conda([tmp_path / "conda"])
    cuda_toolkit.lay_out_headers(parts, out := tmp_path / "out")
    assert {str(p.relative_to(out)) for p in out.rglob("*.h")} == {"cuda.h", "crt/host_config.h"}

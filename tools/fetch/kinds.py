"""The kinds of repository. Each fills a folder, and returns what its BUILD file needs to know."""

import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import (
    compilers,
    conda,
    cuda_versions,
    interpreter,
    source_releases,
    store,
    torch_facts,
    torch_headers,
    wheels,
)
from tools.fetch.lockfile import UPDATE, Lock, Package

Facts = dict[str, object]

# The groups of wheels that some kind reads without being told to by its arguments.
FIXED_GROUPS = ("torch", "cuda_headers", "nvcc", "programs")


def _wheels(lock: Lock, *groups: str) -> list[Path]:
    cuda_versions.check(lock)
    python = interpreter.fetch(lock)
    packages = [package for group in groups for package in lock.wheel_packages(group)]
    return wheels.fetch(packages, python.version, python.executable)


def _compilers(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    compilers.lay_out(lock, target)
    return {}


def _action_python(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    interpreter.lay_out_compact(interpreter.fetch(lock), target / "python")
    return {}


def _python(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    python = interpreter.fetch(lock)
    store.link_tree(python.root, target)
    store.link_file(python.executable, target / "python/bin/python")
    symbols = interpreter.api_symbols(python)
    (target / "python_api.c").write_text("".join(f"char {name};\n" for name in symbols))
    return {"version": python.version}


def _torch(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    if not any(package.name == "torch" for package in lock.wheel_packages("torch")):
        raise UserError(f"{lock.path} has no torch in wheels.torch. Add it, and run {UPDATE}.")
    trees = _wheels(lock, "torch")
    wheels.merge(trees, "site-packages", target / "site-packages")
    wheels.merge(trees, "include/torch", target / "include/torch")
    torch_headers.prepare(target / "include")
    return torch_facts.read(target / "site-packages")


def _site_packages(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    (group,) = arguments
    # A lock need not have the optional groups.
    trees = _wheels(lock, group) if group in lock.wheels and lock.wheels[group].packages else []
    wheels.merge(trees, "site-packages", target / "site-packages")
    return {}


def _require_cuda(lock: Lock) -> None:
    if "nvcc" not in lock.wheels:
        raise UserError(
            f"{lock.path} has a torch without a CUDA 13 toolkit, so CUDA cannot be built. Build "
            "without --config=cuda, or lock a CUDA 13 build of torch."
        )


def _cuda_headers(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    _require_cuda(lock)
    wheels.merge(_wheels(lock, "torch", "cuda_headers"), "include/cuda", target / "include")
    return {}


def _nvcc(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    _require_cuda(lock)
    toolkit = target / "toolkit"
    for tree in _wheels(lock, "nvcc"):
        for part in tree.glob("site-packages/nvidia/*/*"):
            if part.name in ("bin", "nvvm"):
                store.link_tree(part, toolkit / part.name)
        wheels.merge([tree], "include/cuda", toolkit / "include")
    # The device link needs the first, and clang reads the toolkit's version from the second.
    needed = {"lib": "site-packages/nvidia/*/lib/libcudadevrt.a", "include": "include/cuda/cuda.h"}
    for tree in _wheels(lock, "torch"):
        for folder, pattern in needed.items():
            for path in tree.glob(pattern):
                (toolkit / folder).mkdir(exist_ok=True)
                store.link_file(path, toolkit / folder / path.name)
    codes = subprocess.check_output([toolkit / "bin/nvcc", "--list-gpu-code"], text=True, env={})
    return {"archs": sorted(int(code.removeprefix("sm_")) for code in codes.split())}


def _programs(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    places = {r"bin/[^/]+|lib/[^/]+\.so\.[\d.]+": r"prefix/\g<0>"}
    conda.select(lock.conda_packages("programs"), places, target)
    wheels.merge(_wheels(lock, "programs"), "scripts", target / "prefix/bin")
    return {}


def _source_release(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    store.link_tree(source_releases.fetch(Package(*arguments), lock), target)
    return {}


KINDS: dict[str, Callable[[Lock, Path, Sequence[str]], Facts]] = {
    "action_python": _action_python,
    "compilers": _compilers,
    "cuda_headers": _cuda_headers,
    "nvcc": _nvcc,
    "programs": _programs,
    "python": _python,
    "site_packages": _site_packages,
    "source_release": _source_release,
    "torch": _torch,
}

"""The kinds of repository. Each fills a folder, and returns what its BUILD file needs to know."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from tools import platforms
from tools.errors import UserError
from tools.fetch import (
    compilers,
    conda,
    cuda_compiler,
    cuda_toolkit,
    cuda_versions,
    interpreter,
    libraries,
    runners,
    source_releases,
    store,
    torch_facts,
    torch_headers,
    wheels,
)
from tools.fetch.lockfile import UPDATE, Lock, Package
from tools.platforms import PLATFORMS

Facts = dict[str, object]

# The groups of wheels that some kind reads without being told to by its arguments.
FIXED_GROUPS = ("torch", "cuda_headers", "nvcc")


def _wheels(lock: Lock, *groups: str) -> list[Path]:
    """Of a package that is in several groups, the last group's."""
    cuda_versions.check(lock)
    python = interpreter.on_host(lock)
    packages = {p.name: p for group in groups for p in lock.wheel_packages(group)}
    return wheels.fetch(list(packages.values()), python.version, python.executable, lock.platform)


def _compilers(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    platform = PLATFORMS[arguments[0]] if arguments else lock.platform
    compilers.lay_out(lock, platform, target)
    return {"platform": platform.name}


def _runner(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    return {"missing": runners.lay_out(lock, PLATFORMS[arguments[0]], target)}


def _action_python(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    interpreter.lay_out_compact(lock, target / "python")
    return {}


def _python(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    python = interpreter.fetch(lock)
    store.link_tree(python.root, target)
    store.link_file(python.executable, target / "python/bin/python")
    symbols = interpreter.api_symbols(interpreter.on_host(lock))
    (target / "python_api.c").write_text("".join(f"char {name};\n" for name in symbols))
    return {"platform": lock.platform.name, "version": python.version}


def _torch(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    if not any(package.name == "torch" for package in lock.wheel_packages("torch")):
        raise UserError(f"{lock.path} has no torch in wheels.torch. Add it, and run {UPDATE}.")
    trees = _wheels(lock, "torch")
    wheels.install(trees, target / "site-packages")
    wheels.merge(trees, "include/torch", target / "include/torch")
    torch_headers.prepare(target / "include")
    torch_headers.add_numpy([target / "site-packages"], target / "include")
    return torch_facts.read(target / "site-packages/torch", target)


def _site_packages(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    (group,) = arguments
    # A lock need not have the optional groups.
    trees = _wheels(lock, group) if group in lock.wheels and lock.wheels[group].packages else []
    wheels.install(trees, target / "site-packages")
    return {}


def _toolkit(lock: Lock, group: str) -> cuda_toolkit.Parts:
    if not cuda_compiler.is_in(lock):
        if version := cuda_versions.of_torch(lock):
            advice = cuda_compiler.how_to_add(version)
            raise UserError(f"{lock.path} has no compiler for CUDA {version}. {advice}")
        raise UserError(
            f"{lock.path} has a torch without NVIDIA's wheels, so CUDA cannot be built. Build "
            "without --config=cuda, or give a CUDA build of torch as the lock's cuda_file."
        )
    # NVSHMEM may bring any CCCL into torch's group, and compiles need the toolkit's own.
    has_own = any(
        "cccl" in package.name for package in cuda_compiler.packages(lock, "cuda_headers")
    )
    packages = [p for p in lock.wheel_packages("torch") if not (has_own and "cccl" in p.name)]
    cuda_versions.check(lock)
    python = interpreter.on_host(lock)
    trees = wheels.fetch(packages, python.version, python.executable, lock.platform)
    return cuda_toolkit.Parts.of_store(trees) + cuda_compiler.fetch(lock, group, python.version)


def _cuda_headers(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    cuda_toolkit.lay_out_headers(_toolkit(lock, "cuda_headers"), target / "include")
    return {}


def _nvcc(lock: Lock, target: Path, _: Sequence[str]) -> Facts:
    """Its programs run on this machine, and its library is linked for the lock's platform."""
    parts = _toolkit(lock, "nvcc")
    if lock.platform != platforms.HOST:
        own = cuda_compiler.fetch(cuda_compiler.on_host(lock), "nvcc", interpreter.release(lock))
        parts = dataclasses.replace(parts, programs=own.roots)
    return {"archs": cuda_toolkit.lay_out_compiler(parts, target / "toolkit")}


def _programs(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    (group,) = arguments
    places = {
        r"bin/[^/]+|lib/[^/]+\.so\.[\d.]+|lib/clang/\d+/include/.*|share/cmake.*": r"prefix/\g<0>",
        r"(?:Library/)?(lib/jvm/(?:bin|conf|lib)/(?!src\.zip).*)": r"prefix/\1",
        r"(?:lib/)?((?:dotnet|zig)/.*)": r"prefix/lib/\1",
    }
    conda.select(lock.conda_packages(group), places, target)
    if group in lock.wheels:
        wheels.merge(_wheels(lock, group), "scripts", target / "prefix/bin")
    return {}


def _headers(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    (group,) = arguments
    conda.select(lock.conda_packages(group), {r"include/.*": r"\g<0>"}, target)
    with_headers = [p for p in lock.conda_packages(group) if p.name in lock.conda[group].requires]
    conda.copy_licences(with_headers, target / "licences")
    return {}


def _source_release(lock: Lock, target: Path, arguments: Sequence[str]) -> Facts:
    store.link_tree(source_releases.fetch(Package(*arguments), lock), target)
    return {}


KINDS: dict[str, Callable[[Lock, Path, Sequence[str]], Facts]] = {
    "action_python": _action_python,
    "compilers": _compilers,
    "cuda_headers": _cuda_headers,
    "headers": _headers,
    "libraries": lambda lock, target, _: libraries.lay_out(lock, target),
    "nvcc": _nvcc,
    "programs": _programs,
    "python": _python,
    "runner": _runner,
    "site_packages": _site_packages,
    "source_release": _source_release,
    "torch": _torch,
}

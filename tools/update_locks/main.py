"""Solves each lock's requirements for each platform that it lists, and rewrites its packages."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import cuda_compiler, cuda_versions, interpreter, lockfile, store
from tools.fetch.lockfile import Group, Lock
from tools.fetch.support import TOOLKIT_GROUPS
from tools.platforms import PLATFORMS, Platform
from tools.update_locks import solve

TOOLCHAIN_LOCK = Path(__file__).parents[2] / "locks/toolchain.json"


def update(lock: Lock) -> None:
    # The groups of CUDA's compiler follow from torch, which is solved last.
    lock.conda = {name: group for name, group in lock.conda.items() if name not in TOOLKIT_GROUPS}
    _solve_conda(lock, {name: group.requires for name, group in lock.conda.items()})
    if lock.wheels:
        _update_wheels(lock)
    if cuda_compiler.is_from_conda(version := cuda_versions.of_torch(lock)):
        _solve_conda(lock, cuda_compiler.conda_requirements(version, lock.platform))
    cuda_versions.check(lock)


def _solve_conda(lock: Lock, requested: dict[str, list[str]]) -> None:
    for name, requires in requested.items():
        store.progress(f"{lock.path.name}, {lock.platform.name}: solving conda.{name}")
        lock.conda[name] = Group(requires, solve.conda_packages(requires, lock.platform))


def _update_wheels(lock: Lock) -> None:
    with_python = lock if "python" in lock.conda else lockfile.read(TOOLCHAIN_LOCK)
    python = interpreter.on_host(with_python)
    requested = {name: g.requires for name, g in lock.wheels.items() if name not in TOOLKIT_GROUPS}
    lock.wheels = {}

    def add(name: str, requires: list[str]) -> None:
        store.progress(f"{lock.path.name}, {lock.platform.name}: solving wheels.{name}")
        # Any group may be used without the others, apart from torch's and the toolkit's.
        bases = ("torch", "cuda_headers") if name == "nvcc" else ("torch",)
        pinned = [p for base in bases if base in lock.wheels for p in lock.wheels[base].packages]
        if name in TOOLKIT_GROUPS:
            # NVSHMEM brings any CCCL into torch's group, and compiles need the toolkit's own.
            pinned = [package for package in pinned if package.name != "nvidia-cuda-cccl"]
        lock.wheels[name] = Group(requires, solve.wheels(requires, python, pinned, lock.platform))

    for name in sorted(requested, key=lambda name: name != "torch"):
        add(name, requested[name])
    for package in lock.wheels.get("torch", Group([])).packages:
        # Before CUDA 13, NVIDIA's wheels have no nvcc.
        if package.name == "cuda-toolkit" and int(package.version.split(".")[0]) >= 13:
            for name, extras in TOOLKIT_GROUPS.items():
                add(name, [f"cuda-toolkit[{extras}]=={package.version}"])


def add_platform(path: Path, platform: Platform) -> Lock:
    """Pins for that platform the groups which only the lock's first has, and changes no other."""
    listed = lockfile.read_all(path)
    names = [name for name, row in PLATFORMS.items() if name in listed and row.markers]
    if not (others := [name for name in names if name != platform.name]):
        raise UserError(f"{path} has no other platform, whose requirements could be copied.")
    model, source = listed[others[0]], PLATFORMS[others[0]]
    had = listed.pop(platform.name, {"conda": {}, "wheels": {}})
    wanted = {
        section: {
            name: Group([r.replace(source.conda_folder, platform.conda_folder) for r in g.requires])
            for name, g in groups.items()
            # Tools for other platforms are named after those.
            if not name.endswith(tuple(PLATFORMS)) and name not in had[section]
        }
        for section, groups in model.items()
    }
    lock = Lock(path, had["conda"], had["wheels"], platform, listed)
    _solve_conda(lock, {name: group.requires for name, group in wanted["conda"].items()})
    if wanted["wheels"]:
        kept = lock.wheels
        lock.wheels = kept | wanted["wheels"]
        _update_wheels(lock)
        lock.wheels |= kept
    cuda_versions.check(lock)
    return lock


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="lock", description=__doc__)
    parser.add_argument("locks", nargs="*", type=Path, help="default: the workspace's locks/*.json")
    parser.add_argument(
        "--convert",
        action="store_true",
        help="only rewrite in the newest format, with the same pins",
    )
    parser.add_argument(
        "--add_platform",
        choices=[name for name, row in PLATFORMS.items() if row.markers],
        help="only pin what the lock lacks for that platform, from another's requirements",
    )
    options = parser.parse_args(argv)
    here = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    workspace = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", "."))
    paths = [here / path for path in options.locks]
    paths = paths or sorted(workspace.glob("locks/*.json"))
    if not paths:
        raise UserError(f"there is no locks/*.json in {workspace}. Name the lock to update.")
    for path, listed in [(path, lockfile.read_all(path)) for path in paths]:
        if options.add_platform:
            lockfile.write(add_platform(path, PLATFORMS[options.add_platform]))
            continue
        if not (known := [row for name, row in PLATFORMS.items() if name in listed]):
            raise UserError(f'{path} has none of {", ".join(PLATFORMS)} under "platforms".')
        lock = lockfile.read(path, known[0])
        for platform in [] if options.convert else known:
            lock = lock.on(platform) or lock
            update(lock)
        lockfile.write(lock)
    return 0

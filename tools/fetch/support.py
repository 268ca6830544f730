"""What Fatwood's own locks lend to a torch that comes without one of them."""

import sys
from pathlib import Path

from tools import platforms
from tools.errors import UserError
from tools.fetch import cuda_versions, lockfile, wheels
from tools.fetch.lockfile import Lock
from tools.platforms import Platform

_LOCKS = Path(__file__).parents[2] / "locks"
TOOLKIT_GROUPS = {"cuda_headers": "cccl,crt", "nvcc": "nvcc,nvvm"}  # Extras of cuda-toolkit.


def lock(platform: Platform = platforms.HOST) -> Lock:
    return lockfile.read(_LOCKS / "support.json", platform)


def make_importable(group: str) -> None:
    """Puts a group of pure Python wheels on this program's own path."""
    trees = wheels.fetch(lock().wheel_packages(group), "3.10", None)
    sys.path[:0] = [str(tree / "site-packages") for tree in trees]


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def python(version: str, platform: Platform = platforms.HOST) -> Lock:
    """A lock with only that minor version of Python."""
    own = lock(platform)
    groups = {
        _minor(package.version): group
        for group in own.conda.values()
        for package in group.packages
        if package.name == "python"
    }
    if _minor(version) not in groups:
        raise UserError(f"Python {version} is not supported. Use one of {', '.join(groups)}.")
    return Lock(own.path, {"python": groups[_minor(version)]}, {}, platform)


def cuda_compiler(version: str, platform: Platform = platforms.HOST) -> Lock:
    """A lock with only the groups of the compiler for that CUDA version. It may have none."""
    own, minor = lock(platform), _minor(version)
    if f"nvcc{minor}" in own.conda:
        return Lock(own.path, {g: own.conda[g + minor] for g in TOOLKIT_GROUPS}, {}, platform)
    for path in sorted(_LOCKS.glob("torch-*.json"), reverse=True):
        other = lockfile.read(path, platforms.FIRST).on(platform)
        if other and cuda_versions.of_torch(other) == minor:
            return Lock(path, {}, {g: other.wheels[g] for g in TOOLKIT_GROUPS}, platform)
    return Lock(own.path, {}, {}, platform)


def toolkit_requirement(version: str) -> str:
    return f"cuda-toolkit[{','.join(TOOLKIT_GROUPS.values())}]=={_minor(version)}.*"

"""What Fatwood's own locks lend to a torch that comes without one of them."""

import sys
from pathlib import Path

from tools import platforms
from tools.errors import UserError
from tools.fetch import lockfile, wheels
from tools.fetch.lockfile import Group, Lock
from tools.platforms import Platform

_LOCKS = Path(__file__).parents[2] / "locks"
TOOLKIT_GROUPS = {"cuda_headers": "cccl,crt", "nvcc": "nvcc,nvvm"}  # Extras of cuda-toolkit.


def lock(platform: Platform = platforms.DEFAULT) -> Lock:
    return lockfile.read(_LOCKS / "support.json", platform)


def make_importable(group: str) -> None:
    """Puts a group of pure Python wheels on this program's own path."""
    host = platforms.host()
    trees = wheels.fetch(lock(host).wheel_packages(group), "3.10", None, host)
    sys.path[:0] = [str(tree / "site-packages") for tree in trees]


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def python(version: str, platform: Platform = platforms.DEFAULT) -> Lock:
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


def cuda_compiler(version: str) -> dict[str, Group]:
    """The groups with the compiler for that CUDA version, or none."""
    for path in sorted(_LOCKS.glob("torch-*.json"), reverse=True):
        own = lockfile.read(path)
        versions = [p.version for p in own.wheel_packages("nvcc") if p.name == "nvidia-cuda-nvcc"]
        if _minor(versions[0]) == _minor(version):
            return {name: own.wheels[name] for name in TOOLKIT_GROUPS}
    return {}


def toolkit_requirement(version: str) -> str:
    return f"cuda-toolkit[{','.join(TOOLKIT_GROUPS.values())}]=={_minor(version)}.*"

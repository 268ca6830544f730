"""Which packages hold the compiler for torch's CUDA, and the headers that come with it.

From CUDA 13 they are wheels. CUDA 12's wheels have no nvcc, so its compiler is conda-forge's.
Either way a lock has them in the groups `cuda_headers` and `nvcc`.
"""

import dataclasses

from tools import platforms
from tools.errors import UserError
from tools.fetch import conda, cuda_versions, support, wheels
from tools.fetch.cuda_toolkit import Parts
from tools.fetch.lockfile import UPDATE, Lock, Package
from tools.platforms import Platform

OLDEST_MAJOR = 12


def is_from_conda(version: str) -> bool:
    return version.split(".")[0] == "12"


def conda_requirements(version: str, platform: Platform) -> dict[str, list[str]]:
    """By group. The packages named after a platform need no C++ compiler of conda's."""
    folder, pin = platform.conda_folder, f"cuda-version {version}.*"
    return {
        "cuda_headers": [pin, f"cuda-cccl_{folder}", f"cuda-nvcc-dev_{folder}"],
        "nvcc": [pin, "cuda-nvcc-tools", "cuda-nvvm-tools", f"cuda-cudart-static_{folder}"],
    }


def is_in(lock: Lock) -> bool:
    return "nvcc" in lock.conda or "nvcc" in lock.wheels


def borrow(lock: Lock) -> Lock:
    """Adds Fatwood's own compiler for the lock's CUDA, if the lock has none and Fatwood has."""
    if is_in(lock) or not (version := cuda_versions.of_torch(lock)):
        return lock
    lent = support.cuda_compiler(version, lock.platform)
    return dataclasses.replace(
        lock, conda=lock.conda | lent.conda, wheels=lock.wheels | lent.wheels
    )


def on_host(lock: Lock) -> Lock:
    """A lock with this machine's compiler for the CUDA of another platform's lock."""
    version, own = cuda_versions.of_torch(lock), lock.on(platforms.HOST)
    if own and is_in(own) and cuda_versions.of_torch(own) == version:
        return own
    if is_in(lent := support.cuda_compiler(version)):
        return lent
    raise UserError(
        f"{lock.path} has no compiler for CUDA {version} that runs on {platforms.HOST.title}. Give "
        f"it the same torch under {platforms.HOST.name}, and run {UPDATE}."
    )


def packages(lock: Lock, group: str) -> list[Package]:
    return lock.conda_packages(group) if "nvcc" in lock.conda else lock.wheel_packages(group)


def fetch(lock: Lock, group: str, python_version: str) -> Parts:
    """The compiler's own share of a toolkit: the rest is in torch's wheels."""
    if "nvcc" in lock.conda:
        # nvcc's programs need one of the headers, which conda-forge packs with the others.
        both = dict.fromkeys([*packages(lock, "cuda_headers"), *packages(lock, group)])
        return Parts.of_conda(conda.fetch(list(both)))
    return Parts.of_store(wheels.fetch(packages(lock, group), python_version, None, lock.platform))


def how_to_add(version: str) -> str:
    """Advice for a lock whose torch is for that CUDA, and to which nothing could be lent."""
    if int(version.split(".")[0]) < OLDEST_MAJOR:
        return f"Use a torch for CUDA {OLDEST_MAJOR} or later."
    advice = f"Run {UPDATE} on a .json lock, which adds it."
    if is_from_conda(version):
        return advice + " A requirements file cannot, since no wheel has it."
    return advice + f" In a requirements file, add {support.toolkit_requirement(version)}."

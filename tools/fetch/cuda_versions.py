"""Reads a lock's version of CUDA, and refuses packages that do not belong together."""

import re

from tools.errors import UserError
from tools.fetch.lockfile import UPDATE, Lock, Package

# What torch loads. Other wheels of NVIDIA's, such as CUTLASS's, bring their own CUDA with them.
_LIBRARIES = (
    r"nvidia-(?:cuda-\w+|cu(?:blas|dnn|fft|file|rand|solver|sparse|sparselt)|nccl"
    r"|nv(?:jitlink|shmem|tx))"
)
# Wheels that carry the version of the toolkit release that they are part of.
_TOOLKIT = r"nvidia-(?:cuda-(?:runtime|nvcc|crt|nvrtc)|nvvm)"
# Parts of the compiler, which only work at one and the same version.
_COMPILER = ("nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm")


def of_torch(lock: Lock) -> str:
    """Such as 12.8, or empty if torch comes without NVIDIA's wheels."""
    for package in lock.wheels["torch"].packages if "torch" in lock.wheels else []:
        if re.fullmatch(r"nvidia-cuda-runtime(?:-cu\d+)?", package.name):
            return ".".join(package.version.split(".")[:2])
    return ""


def check(lock: Lock) -> None:
    packages = [package for group in lock.wheels.values() for package in group.packages]
    majors = {major: package for package in packages if (major := _cuda_major(package))}
    _require_one(lock, majors, "wheels of different CUDA versions")
    compiler = {package.version: package for package in packages if package.name in _COMPILER}
    _require_one(lock, compiler, "parts of different CUDA compilers")
    _check_conda_compiler(lock)


def _check_conda_compiler(lock: Lock) -> None:
    wanted = of_torch(lock)
    for name in ("cuda_headers", "nvcc"):
        for package in lock.conda[name].packages if wanted and name in lock.conda else []:
            if package.name == "cuda-version" and package.version != wanted:
                raise UserError(
                    f"{lock.path} has a torch for CUDA {wanted}, and conda.{name} for CUDA "
                    f"{package.version}. Run {UPDATE} on it."
                )


def _cuda_major(package: Package) -> str | None:
    if suffix := re.fullmatch(rf"{_LIBRARIES}-cu(\d+)", package.name):
        return suffix[1]
    return package.version.split(".")[0] if re.fullmatch(_TOOLKIT, package.name) else None


def _require_one(lock: Lock, by_version: dict[str, Package], what: str) -> None:
    if len(by_version) > 1:
        names = " and ".join(f"{p.name} {p.version}" for p in by_version.values())
        raise UserError(
            f"{lock.path} mixes {what}: {names}. Remove the requirement that does not match "
            f"torch, and run {UPDATE}."
        )

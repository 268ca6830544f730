"""What a packaging rule tells its action. rules/package/action.bzl writes it as JSON."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Spec:
    label: str
    outputs: list[str]  # The package, in each of its formats.
    symbols: str  # Where its debug symbols go, if it has any.
    sizes: str  # Where its entry for the report of sizes goes.
    max_size_mb: int
    variant: str
    files: dict[str, list[str]]  # Path in the package: every file that claims it.
    libraries: dict[str, list[str]]  # The build's shared libraries, by file name.
    # File name: its folder in site-packages, or nothing if torch loads it from a CUDA toolkit.
    torch_libraries: dict[str, str]
    torch: dict[str, Any]  # version, cuda_version, cxx11_abi, cxx_standard. Empty if standalone.
    platform: str  # Its name in rules/platforms.bzl.
    manylinux: bool
    objcopy: str
    objdump: str
    patchelf: str
    own: dict[str, Any]  # What is peculiar to the kind of package.

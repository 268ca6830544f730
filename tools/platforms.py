"""Python's view of rules/platforms.bzl, which explains the fields."""

import platform
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.errors import UserError


@dataclass(frozen=True)
class Platform:
    name: str
    title: str
    artifact: str
    constraints: list[str]
    bazel_cpu: str
    triple: str
    gcc_triple: str
    sysroot: str
    libc: str
    loader: str
    asan_library: str
    conda_folder: str
    conda_system: dict[str, str]
    debian_architecture: str
    image: dict[str, str]
    markers: dict[str, str]
    wheel_tags: list[str]
    unchecked_wheel_tag: str
    endings: dict[str, str]
    test_runner: list[str]

    def extension_ending(self, python_version: str) -> str:
        return self.endings["extension"].format(python_version.replace(".", ""))


_TABLE = runpy.run_path(str(Path(__file__).parents[1] / "rules/platforms.bzl"))
PLATFORMS = {name: Platform(name, **row) for name, row in _TABLE["PLATFORMS"].items()}
DEFAULT = PLATFORMS[_TABLE["DEFAULT_PLATFORM"]]


def host() -> Platform:
    """The platform of this machine."""
    here = {"sys_platform": sys.platform, "platform_machine": platform.machine()}
    for row in PLATFORMS.values():
        if here.items() <= row.markers.items():
            return row
    titles = " or ".join(row.title for row in PLATFORMS.values())
    raise UserError(f"only {titles} is supported, and this is {platform.platform()}.")

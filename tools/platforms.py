"""Python's view of rules/platforms.bzl, which explains the fields."""

import platform
import runpy
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tools.errors import UserError


@dataclass(frozen=True)
class Platform:
    name: str
    title: str
    artifact: str
    constraints: list[str]
    bazel_cpu: str
    jvm: str
    triple: str
    gcc_triple: str
    sysroot: str
    libc: str
    conda_folder: str
    conda_system: dict[str, str]
    debian_architecture: str
    endings: dict[str, str]
    runner: dict[str, str]
    loader: str = ""
    asan_library: str = ""
    image: dict[str, str] = field(default_factory=dict)
    markers: dict[str, str] = field(default_factory=dict)
    wheel_tags: list[str] = field(default_factory=list)
    unchecked_wheel_tag: str = ""

    @property
    def is_windows(self) -> bool:
        return "@platforms//os:windows" in self.constraints

    def extension_ending(self, python_version: str) -> str:
        return self.endings["extension"].format(python_version.replace(".", ""))


_TABLE = runpy.run_path(str(Path(__file__).parents[1] / "rules/platforms.bzl"))
PLATFORMS = {name: Platform(name, **row) for name, row in _TABLE["PLATFORMS"].items()}
FIRST = PLATFORMS[_TABLE["FIRST_PLATFORM"]]


def _find_host() -> Platform:
    here = {"sys_platform": sys.platform, "platform_machine": platform.machine()}
    for row in PLATFORMS.values():
        if here.items() <= row.markers.items():
            return row
    titles = " or ".join(row.title for row in PLATFORMS.values() if row.markers)
    raise UserError(f"Fatwood builds on {titles}, and this is {platform.platform()}.")


HOST = _find_host()  # This machine's.

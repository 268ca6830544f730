"""The work that is measured: source releases, unchanged."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tools.fetch import lockfile, source_releases

CHECKOUT = Path(__file__).resolve().parents[1]
TORCH_LOCK = lockfile.read(CHECKOUT / "locks/torch-2.16.0.json")


@dataclass(frozen=True)
class Project:
    name: str
    optimisation: str  # The level that its setup.py asks for.
    edited: tuple[str, ...]  # One file of autograd bindings, and one of kernels.
    release: tuple[str, ...] = ()  # Its version and checksum, unless the tests have those.

    def unpack(self, folder: Path) -> None:
        pins = (CHECKOUT / "rules/repositories/development.bzl").read_text()
        pin = re.search(rf'"{self.name}": \("(.*)", "(.*)"\)', pins)
        version, sha256 = pin.groups() if pin else self.release
        release = lockfile.Package(self.name.replace("_", "-"), version, sha256)
        shutil.copytree(source_releases.fetch(release, TORCH_LOCK), folder, dirs_exist_ok=True)


PROJECTS = [
    Project("torch_scatter", "-O3", ("csrc/scatter.cpp", "csrc/cpu/scatter_cpu.cpp")),
    Project("torch_spline_conv", "-O2", ("csrc/basis.cpp", "csrc/cpu/basis_cpu.cpp")),
]
# A dozen extensions. Its BUILD file is the one that migration writes.
LARGE = Project(
    "torch_sparse",
    "-O3",
    ("csrc/spmm.cpp", "csrc/cpu/sample_cpu.cpp"),
    ("0.6.18", "2f14c510a6e93f404c6ea357210615b3c15a71731f9dbd86f25434e34fb5a741"),
)


def edit(path: Path) -> None:
    """Adds a function, so that the file has to be compiled and its library linked again."""
    text = path.read_text()
    name = re.sub(r"\W", "_", path.name)
    path.write_text(f"{text}\nint edit_{name}_{len(text)}() {{ return {len(text)}; }}\n")

"""Fills a Bazel repository from a torch that is on disk already, and prints facts about it as JSON.

That torch is installed in an interpreter, or is in the repositories of a `pip.parse` hub.
"""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.existing.probe import probe
from tools.fetch import cuda_compiler, cuda_toolkit, store, support, torch_facts, torch_headers
from tools.fetch.cuda_toolkit import Parts
from tools.fetch.kinds import KINDS, Facts


class Existing:
    def __init__(self, options: argparse.Namespace) -> None:
        self._target: Path = options.target
        self._cuda_home: Path | None = options.cuda_home
        self._installation = probe(options.python) if options.python else None
        self.folders: list[Path] = options.site_packages
        self._python_version: str = options.python_version
        if self._installation:
            self.folders = [self._installation.site_packages]
            self._python_version = self._installation.version
        self._torch = self.folders[0] / "torch"

    def python(self) -> Facts:
        # Headers are the same throughout a minor version, and many images have none.
        facts = KINDS["python"](support.python(self._python_version), self._target, [])
        return facts | (
            {"interpreter": self._installation.executable} if self._installation else {}
        )

    def pytest(self) -> Facts:
        if self._installation and self._installation.has_pytest:
            (self._target / "site-packages").mkdir()
            return {}
        lock = support.python(self._python_version)
        lock.wheels = support.lock().wheels
        return KINDS["site_packages"](lock, self._target, ["pytest"])

    def extra(self) -> Facts:
        (self._target / "site-packages").mkdir()
        return {}

    def torch(self) -> Facts:
        target, site = self._target, self._target / "site-packages"
        if not (self._torch / "include/pybind11").is_dir():
            raise UserError(f"{self._torch} has no include/pybind11. Install a wheel of torch.")
        store.link_resolved(self._torch / "include", target / "include/torch")
        torch_headers.prepare(target / "include")
        torch_headers.add_numpy(self.folders, target / "include")

        outside = {"cuda_home": self._cuda_home} if self._cuda_home else {}
        if self._installation:
            outside["site-packages"] = self.folders[0]
            names = sorted(path.name for path in self.folders[0].glob("*.*-info"))
            (target / "packages.txt").write_text("\n".join([*names, ""]))
        else:
            # A hub has a folder for each wheel, and libtorch looks for NVIDIA's beside itself.
            for folder in self.folders:
                for file in (*folder.glob("torch/lib/*.so*"), *folder.glob("nvidia/*/lib/*.so*")):
                    link = site / file.relative_to(folder)
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(file)
        for name, folder in outside.items():
            (target / name).symlink_to(folder)
        facts = torch_facts.read(self._torch, target)
        return facts | {"outside": {name: str(folder) for name, folder in outside.items()}}

    def cuda_headers(self) -> Facts:
        cuda_toolkit.lay_out_headers(self._toolkit("cuda_headers"), self._target / "include")
        return {}

    def nvcc(self) -> Facts:
        return {
            "archs": cuda_toolkit.lay_out_compiler(self._toolkit("nvcc"), self._target / "toolkit")
        }

    def _toolkit(self, group: str) -> Parts:
        version = torch_facts.cuda_version(self._torch)
        if not version:
            raise UserError(
                f"{self._torch} is a CPU-only torch. Build without --config=cuda, or install a "
                "CUDA build of torch."
            )
        roots = [root for folder in self.folders for root in sorted(folder.glob("nvidia/*"))]
        if self._cuda_home:
            self._check_cuda_home(self._cuda_home, version)
            return Parts.of_roots([*roots, self._cuda_home])
        if any((root / "bin/nvcc").exists() for root in roots):
            return Parts.of_roots(roots)
        lent = support.cuda_compiler(version)
        if not (cuda_compiler.is_in(lent) and roots):
            wheel = f", or install '{support.toolkit_requirement(version)}'"
            raise UserError(
                f"{self._torch} is built for CUDA {version}, and has no compiler beside it. "
                f"Set cuda_home{'' if cuda_compiler.is_from_conda(version) else wheel}."
            )
        return Parts.of_roots(roots) + cuda_compiler.fetch(lent, group, self._python_version)

    def _check_cuda_home(self, home: Path, version: str) -> None:
        header = home / "include/cuda.h"
        number = header.is_file() and re.search(r"#define CUDA_VERSION (\d+)", header.read_text())
        if not number:
            raise UserError(f"cuda_home is {home}, which has no include/cuda.h. Name a toolkit.")
        if str(major := int(number[1]) // 1000) != version.split(".")[0]:
            raise UserError(
                f"{home} is CUDA {major}, and {self._torch} is built for CUDA {version}. Set "
                "cuda_home to a toolkit of torch's major version."
            )


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", choices=["cuda_headers", "extra", "nvcc", "pytest", "python", "torch"]
    )
    parser.add_argument("target", type=Path)
    parser.add_argument("--python", help="the interpreter that has torch")
    parser.add_argument("--site_packages", type=Path, nargs="+", help="a hub's, torch's first")
    parser.add_argument("--python_version", help="a hub's")
    parser.add_argument("--cuda_home", type=Path)
    options = parser.parse_args(argv)
    existing = Existing(options)
    facts = getattr(existing, options.part)()
    print(json.dumps({"facts": facts, "folders": [str(folder) for folder in existing.folders]}))
    return 0

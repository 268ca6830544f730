"""A lock's wheels as pip would install them, for running a setup.py."""

import functools
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tools.compile.pch import TierTable
from tools.fetch import (
    cuda_compiler,
    cuda_toolkit,
    interpreter,
    support,
    torch_facts,
    torch_headers,
    wheels,
)
from tools.fetch.lockfile import Lock, Package


class Environment:
    def __init__(self, lock: Lock, more: Sequence[Package], folder: Path) -> None:
        python = interpreter.fetch(lock)
        groups = ["torch", *(name for name in support.TOOLKIT_GROUPS if name in lock.wheels)]
        packages = {p.name: p for group in groups for p in lock.wheel_packages(group)}
        packages |= {package.name: package for package in more}
        trees = wheels.fetch(list(packages.values()), python.version, python.executable)

        self.folder, self.site_packages = folder, folder / "site-packages"
        self.python, self.python_root = python.executable, python.root
        places = {"site-packages": self.site_packages, "scripts": folder / "bin"}
        places["include/torch"] = self.site_packages / "torch/include"
        for part, place in places.items():
            wheels.merge(trees, part, place)
        self.cuda: Path | None = None  # A whole toolkit, if the lock has a compiler.
        for runtime in sorted(self.site_packages.glob("nvidia/*/lib/libcudart.so.*")):
            wheels.merge(trees, "include/cuda", runtime.parents[1] / "include")
            # A linker, and CMake's search for the toolkit, take these names.
            for library in sorted(runtime.parent.glob("lib*.so.*")):
                plain = library.with_name(library.name.partition(".so")[0] + ".so")
                if not plain.exists():
                    plain.symlink_to(library.name)
            (runtime.parents[1] / "lib64").symlink_to("lib")
            self.cuda = runtime.parents[1] if "nvcc" in groups else None
            if "nvcc" in lock.conda:
                self.cuda = runtime.parents[1]
                compiler = cuda_compiler.fetch(lock, "nvcc", python.version)
                cuda_toolkit.lay_out_headers(compiler, self.cuda / "include")
                cuda_toolkit.lay_out_compiler(compiler, self.cuda)
        self.variables = {
            "PATH": os.pathsep.join(
                [str(folder / "bin"), str(python.executable.parent), os.defpath]
            ),
            "PYTHONPATH": str(self.site_packages),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONNOUSERSITE": "1",
        }

    @property
    def cxx_standard(self) -> int:
        return torch_facts.cxx_standard(self.site_packages / "torch")

    @functools.cached_property
    def torch_archs(self) -> str:
        """What `--cuda_archs=torch` stands for."""
        return str(torch_facts.read(self.site_packages / "torch", self.folder)["cuda_archs"])

    @functools.cached_property
    def supported_archs(self) -> list[int]:
        """The numbers that nvcc accepts, such as 80."""
        codes = subprocess.check_output([f"{self.cuda}/bin/nvcc", "--list-gpu-code"], text=True)
        return sorted(int(code.removeprefix("sm_")) for code in codes.split())

    def tier_table(self) -> TierTable:
        return torch_headers.tier_table(self.site_packages / "torch/include")

    def supplies(self, path: str) -> bool:
        """Whether the rules have `path`, as part of torch, pybind11, numpy, CUDA or Python."""
        folders = [self.site_packages / name for name in ("torch", "pybind11", "nvidia", "numpy")]
        return any(
            Path(path).is_relative_to(f)
            for f in (*folders, self.python_root, Path("/usr/local/cuda"))
        )

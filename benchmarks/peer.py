"""The peer: a project's own setup.py, with ninja and the machine's g++."""

import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.measure import Cost, measure
from benchmarks.projects import CHECKOUT, TORCH_LOCK, Project
from tools.fetch import interpreter, lockfile, wheels

# Both projects turn ninja off, which would leave the peer with one job.
_WITH_NINJA = """
import runpy, sys
from torch.utils.cpp_extension import BuildExtension
original = BuildExtension.with_options
BuildExtension.with_options = lambda **options: original(**{**options, "use_ninja": True})
sys.argv = ["setup.py", "build_ext", "--inplace"]
runpy.run_path("setup.py", run_name="__main__")
"""


class Environment:
    """The locked wheels, laid out as pip would install them."""

    def __init__(self, folder: Path) -> None:
        python = interpreter.fetch(TORCH_LOCK)
        groups = ("torch", "cuda_headers", "nvcc")
        packages = [package for group in groups for package in TORCH_LOCK.wheel_packages(group)]
        for group in ("benchmarks", "inspection"):
            packages += lockfile.read(CHECKOUT / "locks/development.json").wheel_packages(group)
        trees = wheels.fetch(packages, python.version, python.executable)
        site = folder / "site-packages"
        self.cuda = site / "nvidia/cu13"
        places = {
            "site-packages": site,
            "include/torch": site / "torch/include",
            "include/cuda": self.cuda / "include",
            "scripts": folder / "bin",
        }
        for part, place in places.items():
            wheels.merge(trees, part, place)
        (self.cuda / "lib/libcudart.so").symlink_to("libcudart.so.13")

        self.python = python.executable
        flags = f"-DNDEBUG -g0 -I{python.root / 'include'}"
        self.variables = {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.defpath}",
            "PYTHONPATH": str(site),
            "PYTHONDONTWRITEBYTECODE": "1",
            "CUDA_HOME": str(self.cuda),
            "NVCC_FLAGS": f"-DNDEBUG -I{python.root / 'include'}",
            **dict.fromkeys(("CC", "CXX"), "g++"),
            **dict.fromkeys(("CFLAGS", "CXXFLAGS"), flags),
            **dict.fromkeys(("LDSHARED", "LDCXXSHARED"), "g++ -shared"),
        }


class Peer:
    def __init__(self, project: Project, folder: Path, environment: Environment, jobs: int) -> None:
        self.root = folder
        self._environment = environment
        self._jobs = jobs
        project.unpack(folder)

    def clean(self) -> None:
        shutil.rmtree(self.root / "build", ignore_errors=True)

    def build(self, archs: str | None = None) -> Cost:
        env = self._environment.variables | {"MAX_JOBS": str(self._jobs)}
        env |= {"FORCE_ONLY_CUDA": "1", "TORCH_CUDA_ARCH_LIST": archs} if archs else {}

        def work() -> None:
            command = [str(self._environment.python), "-c", _WITH_NINJA]
            result = subprocess.run(
                command, cwd=self.root, env=env, capture_output=True, text=True, check=False
            )
            if result.returncode or not any(self.root.glob("build/*/.ninja_log")):
                raise RuntimeError(
                    f"setup.py did not build with ninja:\n{result.stdout}{result.stderr}"
                )

        return measure(work)

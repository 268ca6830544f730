"""The peer: a project's own setup.py, with ninja and the machine's g++."""

import shutil
import subprocess
from pathlib import Path

from benchmarks.measure import Cost, measure
from benchmarks.projects import CHECKOUT, TORCH_LOCK, Project
from tools.fetch import lockfile
from tools.migrate.environment import Environment

# Both projects turn ninja off, which would leave the peer with one job.
_WITH_NINJA = """
import runpy, sys
from torch.utils.cpp_extension import BuildExtension
original = BuildExtension.with_options
BuildExtension.with_options = lambda **options: original(**{**options, "use_ninja": True})
sys.argv = ["setup.py", "build_ext", "--inplace"]
runpy.run_path("setup.py", run_name="__main__")
"""


def environment(folder: Path) -> Environment:
    """The locked wheels with ninja, and the variables that give setup.py our compiler flags."""
    development = lockfile.read(CHECKOUT / "locks/development.json")
    more = [*development.wheel_packages("benchmarks"), *development.wheel_packages("inspection")]
    result = Environment(TORCH_LOCK, more, folder)
    flags = f"-DNDEBUG -I{result.python_root / 'include'}"
    result.variables |= {
        "CUDA_HOME": str(result.cuda),
        "NVCC_FLAGS": flags,
        **dict.fromkeys(("CC", "CXX"), "g++"),
        **dict.fromkeys(("CFLAGS", "CXXFLAGS"), f"{flags} -g0"),
        **dict.fromkeys(("LDSHARED", "LDCXXSHARED"), "g++ -shared"),
    }
    return result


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

"""Our side: the same project in a workspace, with a BUILD file from examples/ or migration."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import Cost, measure
from benchmarks.projects import CHECKOUT, Project, edit
from tests.e2e.workspace import Workspace


class Rules:
    def __init__(self, project: Project, folder: Path, jobs: int) -> None:
        example = CHECKOUT / "examples" / project.name / "project.BUILD"
        project.unpack(folder / "source")
        if example.exists():
            self.workspace = Workspace.downstream(folder, {"BUILD": example.read_text()})
        else:
            self.workspace = Workspace(folder)
            migrate = [sys.executable, "-I", str(CHECKOUT / "tools/run.py"), "migrate"]
            subprocess.run([*migrate, self.workspace.root], stdout=subprocess.DEVNULL, check=True)
        self._target = "//:package" if example.exists() else f"//:{project.name}"
        self.root: Path = self.workspace.root
        self._project = project
        self._cache = folder / "cache"
        self._options = [f"--jobs={jobs}", f"--copt={project.optimisation}"]
        self._options.append(f"--disk_cache={self._cache}")

    def forget(self, *options: str) -> None:
        """Leaves the downloads, and neither outputs, caches nor a running server."""
        self.workspace.run("build", "--nobuild", *options, self._target)
        self.workspace.run("clean")
        self.workspace.run("shutdown")
        shutil.rmtree(self._cache, ignore_errors=True)

    def edit_every_source(self) -> None:
        for path in self.root.glob("csrc/**/*.c[pu]*"):
            if path.suffix != ".cuh":
                edit(path)

    def build(self, *options: str) -> Cost:
        return measure(
            lambda: self.workspace.run("build", *self._options, *options, self._target),
            self.workspace.output_base / "server/server.pid.txt",
        )

    def libraries(self) -> list[Path]:
        return sorted((self.root / "bazel-bin" / self._project.name).glob("*.so"))

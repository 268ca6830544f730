"""Imports an editable install's packages from Bazel's build, and first brings that up to date.

The back end installs this file with a `.json` of the same name, and a `.pth` that imports it as
Python starts. So it imports little, and nothing of Fatwood's.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

# An edit to one of these needs a build. Python's files are links, so only a new one does.
_BUILT_FROM = (
    *(".bazel", ".bazelrc", ".bzl", "BUILD", "torch.json", ".pxd", ".pxi", ".pyx"),
    *(".C", ".c", ".c++", ".cc", ".cpp", ".cu", ".cxx", ".cuh", ".def"),
    *(".h", ".h++", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".tpp"),
)


def _state(project: str, tree: str) -> str:
    """A digest of all that could make the build in `tree` stale."""
    import hashlib

    digest = hashlib.sha256(str(os.path.isdir(tree)).encode())
    for folder, children, names in os.walk(project):
        is_environment = folder != project and "pyvenv.cfg" in names
        children[:] = sorted(c for c in children if not (is_environment or c.startswith(".")))
        for name in sorted(names):
            path = os.path.join(folder, name)
            if name.endswith(_BUILT_FROM) and os.path.exists(path):
                status = os.stat(path)
                digest.update(os.fsencode(f"{path} {status.st_ctime_ns} {status.st_size}\0"))
            elif name.endswith(".py"):
                digest.update(os.fsencode(f"{path}\0"))
    return digest.hexdigest()


class _Finder:
    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._roots: list[str] = []

    def find_spec(self, name: str, path: object = None, _: object = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        self._roots = self._roots or self._build(name)
        return PathFinder.find_spec(name, self._roots)

    @staticmethod
    def _build(name: str) -> list[str]:
        """Returns the folders to import from."""
        import fcntl
        import json
        import subprocess

        with open(__file__.removesuffix(".py") + ".json") as handle:
            settings = json.load(handle)
        project, program = settings["project"], settings["program"]
        if not os.path.isdir(project):
            raise ImportError(
                f"{name} was installed from {project}, which is gone. Install it again."
            )
        if os.environ.get("FATWOOD_REBUILD") != "0":
            os.makedirs(os.path.dirname(settings["stamp"]), exist_ok=True)
            # Ranks that start together wait for the first one's build.
            with open(settings["stamp"], "a+") as stamp:
                fcntl.flock(stamp, fcntl.LOCK_EX)
                stamp.seek(0)
                if stamp.read() != (state := _state(project, f"{program}.runfiles")):
                    print(f"Bringing {name} up to date with Bazel.", file=sys.stderr)
                    stamp.truncate(0)
                    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
                    result = subprocess.run(
                        settings["command"],
                        cwd=project,
                        env=variables | {"FATWOOD_REBUILD": "0"},
                        capture_output=True,
                        text=True,
                        errors="replace",
                        check=False,
                    )
                    if result.returncode:
                        raise ImportError(f"{name} does not build:\n{result.stderr}")
                    stamp.write(state)
        with open(program) as handle:
            return [f"{program}.runfiles/{root}" for root in json.load(handle)["roots"]]


def install(names: list[str]) -> None:
    """Goes before the path, on which the project's own folder would offer a package unbuilt."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(names))

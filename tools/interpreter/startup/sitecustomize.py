"""Imports a package from the build where it has built files, and not from its source folder.

Python and pytest put the current folder first on the path, and no such file is there.
"""

import glob
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

_SOURCE = os.path.realpath(os.environ.get("BUILD_WORKSPACE_DIRECTORY", os.devnull))
_BUILT = os.environ.get("FATWOOD_BUILT_TREE", os.devnull)


def _has_built_files(twin: str, source: str) -> bool:
    return any(
        os.path.realpath(path) != os.path.realpath(source + path.removeprefix(twin))
        for path in glob.iglob(f"{glob.escape(twin)}/**", recursive=True)
        if os.path.isfile(path) and "__pycache__" not in path
    )


class _PreferBuilt:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, _: object = None
    ) -> ModuleSpec | None:
        spec = None if path else PathFinder.find_spec(name)
        if spec and spec.origin and spec.submodule_search_locations:
            folder = os.path.realpath(spec.submodule_search_locations[0])
            if folder.startswith(_SOURCE + os.sep):
                twin = _BUILT + folder.removeprefix(_SOURCE)
                if _has_built_files(twin, folder):
                    return PathFinder.find_spec(name, [os.path.dirname(twin)])
        return spec


sys.meta_path.insert(sys.meta_path.index(PathFinder), _PreferBuilt)

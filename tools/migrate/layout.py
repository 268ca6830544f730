"""Gives each file that the build needs a label, wherever setup.py took it from or made it."""

import os
from collections.abc import Mapping

from tools.migrate import workspace
from tools.migrate.builds import CPU, Origin
from tools.migrate.project import Project
from tools.migrate.report import Report


class Layout:
    def __init__(self, project: Project, report: Report) -> None:
        self._project, self._report = project, report
        self.generated: dict[str, bytes] = {}  # Files to add to the project.
        self.placed: dict[
            str, dict[str, str]
        ] = {}  # A path that a rule fills: its file by variant.
        self.used: set[str] = set()  # The project's own files that the build reads.

    def labels(self, path: str, origins: Mapping[str, Origin]) -> dict[str, str]:
        """Files with those contents, by variant. `path` names any that has to be added."""
        contents = [origin for origin in origins.values() if isinstance(origin, bytes)]
        firsts: dict[bytes, str] = {}
        result, name = {}, path.removeprefix(".").removeprefix(f"{workspace.GENERATED}/")
        for variant, origin in origins.items():
            if isinstance(origin, str):
                self.used.add(origin)
                result[variant] = origin
                continue
            first = firsts.setdefault(origin, variant)
            device = CPU if first == CPU else "cuda" if len(firsts) == 1 else f"cuda_{len(firsts)}"
            folder = workspace.GENERATED + (f"/{device}" if len(set(contents)) > 1 else "")
            result[variant] = self._add(f"{folder}/{name}", origin)
        return result

    def _add(self, name: str, data: bytes) -> str:
        self.generated[name] = data
        self._report.changed(name, "setup.py generates this. It is now a file of the project.")
        return name

    def provide(self, path: str, origins: Mapping[str, Origin]) -> None:
        """Makes `path` the label of a file with those contents."""
        first, *others = origins.values()
        is_written = any(path in build.written for build in self._project.builds.values())
        is_free = not os.path.lexists(self._project.copy.original / path)
        is_free |= path.startswith(f"{workspace.GENERATED}/")
        if isinstance(first, bytes) and is_written and is_free and set(others) <= {first}:
            self._add(path, first)
        elif set((files := self.labels(path, origins)).values()) != {path}:
            self.placed[path] = files

    def provide_source(self, path: str) -> None:
        """The same for a file that compiles read, which has that path in the project's copy."""
        copy = self._project.copy
        real = copy.relative(os.path.realpath(copy.root / path)) or path
        own = copy.original / real
        origins: dict[str, Origin] = {}
        for variant, build in self._project.builds.items():
            kept = build.written.get(real)
            if kept and kept.is_file():
                same = own.is_file() and own.read_bytes() == kept.read_bytes()
                origins[variant] = real if same else kept.read_bytes()
            elif own.is_file():
                origins[variant] = real
        self.provide(path, origins or {self._project.default: (copy.root / path).read_bytes()})

"""A copy of the project for its build to run in, which is put back as it was after each run."""

import codecs
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from tools.fetch import store
from tools.migrate import git, workspace

# Left by earlier builds. An .egg-info stays: in a source release, it lists the package's data.
_STALE = re.compile(r"(?:.*/)?(?:__pycache__|\.[tn]ox|build/(?:bdist|lib|scripts|temp)[.-][^/]+)")
_PARSED_BY_SETUPTOOLS = ("pyproject.toml", "setup.cfg")


class ScratchCopy:
    def __init__(self, original: Path, scratch: Path) -> None:
        self.original, self._scratch = original, scratch
        self.root = git.borrow_history(original, scratch / "project")
        self._copy(".")
        git.hide_differences(original, scratch / "project")
        self._pristine = dict(self._states(self.root))
        self._by_name: dict[str, list[str]] = {}
        for name in sorted(self._pristine, key=len):
            if (original / name).is_file():
                self._by_name.setdefault(os.path.basename(name), []).append(name)

    def relative(self, path: str | Path) -> str | None:
        """The path from the root, or None for one that is outside."""
        result = os.path.relpath(path, self.root)
        return None if result.split("/")[0] == ".." else result

    def find(self, ending: str, data: bytes) -> str | None:
        """The project's file with those contents whose path has that ending."""
        for name in self._by_name.get(os.path.basename(ending), ()):
            if f"/{name}".endswith(f"/{ending}") and (self.original / name).read_bytes() == data:
                return name
        return None

    def _is_left_out(self, name: str) -> bool:
        path = self.original / name
        return bool(
            _STALE.fullmatch(name)
            or name in (*workspace.FILES, workspace.GENERATED)
            or (name == ".git" and not path.is_dir())
            or (path.is_symlink() and path.name.startswith("bazel-"))
            or (path / "pyvenv.cfg").exists()
            or path in (store.cache_folder().resolve(), self._scratch)
        )

    def _copy(self, name: str) -> None:
        source, target = self.original / name, self.root / name
        if source.is_symlink():
            # A link that setup.py writes through must not lead back to the project.
            end = source.resolve()
            inside = end.is_relative_to(self.original)
            end = self.root / end.relative_to(self.original) if inside else end
            target.symlink_to(os.path.relpath(end, target.parent) if inside else end)
        elif source.is_dir():
            target.mkdir(parents=True, exist_ok=True)
            for child in (os.path.normpath(f"{name}/{child}") for child in os.listdir(source)):
                if not self._is_left_out(child):
                    self._copy(child)
        elif source.is_file():
            shutil.copy2(source, target)
            target.chmod(target.stat().st_mode | 0o200)
            if source.name in _PARSED_BY_SETUPTOOLS:  # It refuses a byte order mark.
                target.write_bytes(source.read_bytes().removeprefix(codecs.BOM_UTF8))

    def _states(self, folder: Path) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Each folder before its contents, and each file with what changes if it is written."""
        for item in os.scandir(folder):
            name = item.path.removeprefix(f"{self.root}/")
            if not item.is_dir(follow_symlinks=False):
                status = item.stat(follow_symlinks=False)
                yield name, (status.st_ino, status.st_mtime_ns, status.st_size)
            elif item.name != ".git":
                yield name, ()
                yield from self._states(Path(item.path))

    def take_changes(self, folder: Path) -> dict[str, Path]:
        """Undoes what a build did. Returns the files and links that it wrote, now in `folder`."""
        states, written = dict(self._states(self.root)), {}
        for name, state in reversed(states.items()):
            if state == self._pristine.get(name):
                continue
            if state:
                written[name] = folder / name
                written[name].parent.mkdir(parents=True, exist_ok=True)
                (self.root / name).rename(written[name])
            else:
                shutil.rmtree(self.root / name)
        for name, state in self._pristine.items():
            if not os.path.lexists(self.root / name):
                self._copy(name) if state else (self.root / name).mkdir()
        self._pristine = dict(self._states(self.root))
        return written

    def overlay(self, written: Mapping[str, Path]) -> None:
        """Brings back what `take_changes` took, for good."""
        for name, path in written.items():
            target = self.root / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_dir() and not target.is_symlink():
                shutil.rmtree(target)
            store.link_file(path, target)

"""Finds a project's Python: its packages, its tests, and the modules that they import."""

import ast
import fnmatch
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tools.migrate import metadata
from tools.migrate.builds import Origin
from tools.migrate.layout import Layout
from tools.migrate.project import Project
from tools.migrate.report import Report

TEST_PATTERNS = ("*_test.py", "conftest.py", "test_*.py")
_TEST_FOLDERS = ("test", "tests", "testing", "unittests")
_NOT_OURS = re.compile(
    r"\..*|build|dist|third.?party|3rdparty|extern(?:al)?|vendor|submodules|deps", re.I
)
_READS_METADATA = re.compile(rb"importlib[._]metadata|importlib import .*metadata|pkg_resources")
_PYTEST_SETTINGS = (
    "conftest.py",
    "pyproject.toml",
    "pytest.ini",
    "pytest.toml",
    "setup.cfg",
    "tox.ini",
)


@dataclass
class PythonFiles:
    """All paths are from the project's root."""

    roots: dict[str, str]  # Top-level package or module: the folder that it is imported from.
    packaged: dict[str, list[str]]  # By variant, the files of those.
    tops: dict[str, set[str]]  # By variant, their names.
    loose: dict[str, dict[str, Origin]]  # The wheel's other files, by their place and variant.
    tests: list[str]
    test_folders: list[str]
    test_settings: list[str]
    imported: set[str]  # The modules that some file imports unconditionally.
    reads_metadata: bool  # Whether it asks for the version of its installed distribution.


def _imports(text: bytes) -> Iterable[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            yield statement.module


def _is_for_pytest(path: Path) -> bool:
    return path.is_file() and ("test" in path.name or "pytest" in path.read_text(errors="replace"))


def _tests(project: Project) -> tuple[list[str], list[str]]:
    """The test files, and the folders that hold them."""
    files, folders = [], set()
    for folder, children, names in os.walk(project.root):
        children[:] = sorted(name for name in children if not _NOT_OURS.fullmatch(name))
        if "setup.py" in names and not project.folder.is_relative_to(folder):
            children.clear()  # Another project, whose package is not built here.
            continue
        parts = Path(folder).relative_to(project.root).parts
        top = next((i + 1 for i, part in enumerate(parts) if part in _TEST_FOLDERS), 0)
        found = [n for n in sorted(names) if any(fnmatch.fnmatch(n, p) for p in TEST_PATTERNS)]
        if set(found) - {"conftest.py"} and (top or Path(folder) == project.folder):
            files += [os.path.join(*parts, name) for name in found if top or name != "conftest.py"]
            folders |= {os.path.join(*parts[:top])} if top else set()
    return files, sorted(folders)


def _top(place: str) -> str:
    """The package or module that a file of the wheel belongs to, if any."""
    match = re.match(r"(\w+)(?:/|\.pyi?$)", place)
    return match[1] if match else ""


def _roots(project: Project) -> dict[str, str]:
    """For each package, the folder under which most of its files have their names."""
    votes: dict[str, Counter[str]] = {}
    for build in project.builds.values():
        for place in filter(_top, build.files):
            source, own = build.copied_from.get(place, ""), votes.setdefault(_top(place), Counter())
            if f"/{source}".endswith(f"/{place}") and not source.startswith("build/"):
                own[source.removesuffix(place).rstrip("/") or "."] += 1
    usual = sum(votes.values(), Counter[str]()) or Counter(".")
    return {top: (own or usual).most_common(1)[0][0] for top, own in sorted(votes.items())}


def _wheel_files(project: Project, report: Report) -> dict[str, dict[str, Origin]]:
    """By place and variant, apart from those that the rules write."""
    files: dict[str, dict[str, Origin]] = {}
    for variant, build in project.builds.items():
        for place, origin in build.files.items():
            if isinstance(origin, bytes) and origin.startswith((b"\x7fELF", b"!<arch>")):
                report.untranslated(place, "another program builds this. Write a target for it.")
            elif place not in [f".dist-info/{name}" for name in metadata.WRITTEN]:
                files.setdefault(place, {})[variant] = origin
    return files


def find(project: Project, layout: Layout, report: Report) -> PythonFiles:
    roots, loose = _roots(project), {}
    packaged: dict[str, list[str]] = {variant: [] for variant in project.builds}
    tops: dict[str, set[str]] = {variant: set() for variant in project.builds}
    texts = {}
    for place, origins in sorted(_wheel_files(project, report).items()):
        if not (top := _top(place)):
            loose[place] = origins
            continue
        layout.provide(path := os.path.normpath(f"{roots[top]}/{place}"), origins)
        for variant in origins:
            packaged[variant].append(path)
            tops[variant].add(top)
        if place.endswith(".py"):
            origin = next(iter(origins.values()))
            if isinstance(origin, str):
                origin = (project.copy.original / origin).read_bytes()
            texts[path] = origin

    for path, text in texts.items():
        if re.search(rb"realpath\(__file__|__file__\)\.resolve\(", text) and re.search(
            rb"load_library|CDLL", text
        ):
            report.untranslated(
                path,
                "it resolves __file__, which under Bazel leads away from the built libraries. Use "
                "abspath.",
            )
    tests, test_folders = _tests(project)
    texts |= {path: (project.root / path).read_bytes() for path in tests}
    imported = {name for text in texts.values() for name in _imports(text)}
    settings = [project.folder / name for name in _PYTEST_SETTINGS]
    return PythonFiles(
        roots,
        packaged,
        tops,
        loose,
        tests,
        test_folders,
        [str(path.relative_to(project.root)) for path in settings if _is_for_pytest(path)],
        imported,
        any(map(_READS_METADATA.search, texts.values())),
    )

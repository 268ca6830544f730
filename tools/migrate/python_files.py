"""Finds a project's Python: its packages, its tests, and the modules that they import."""

import ast
import fnmatch
import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tools.migrate.project import Project
from tools.migrate.report import Report

TEST_PATTERNS = ("*_test.py", "conftest.py", "test_*.py")
_TEST_FOLDERS = ("test", "tests", "testing", "unittests")
_NOT_OURS = re.compile(
    r"\..*|build|dist|third.?party|3rdparty|extern(?:al)?|vendor|submodules|deps", re.I
)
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
    modules: list[str]
    data: list[str]
    tests: list[str]
    test_folders: list[str]
    test_settings: list[str]
    imported: dict[str, str]  # Module: the first file that imports it unconditionally.
    reads_metadata: bool  # Whether it asks for the version of its installed distribution.


def _imports(path: Path) -> Iterable[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(path.read_bytes()).body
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
        parts = Path(folder).relative_to(project.root).parts
        top = next((i + 1 for i, part in enumerate(parts) if part in _TEST_FOLDERS), 0)
        found = [n for n in sorted(names) if any(fnmatch.fnmatch(n, p) for p in TEST_PATTERNS)]
        if set(found) - {"conftest.py"} and (top or Path(folder) == project.folder):
            files += [os.path.join(*parts, name) for name in found if top or name != "conftest.py"]
            folders |= {os.path.join(*parts[:top])} if top else set()
    return files, sorted(folders)


def find(project: Project, report: Report) -> PythonFiles:
    roots, modules = {}, []
    for name, file in project.setup.modules.items():
        path, tail = project.relative(file) or "", name.replace(".", "/") + ".py"
        if path == tail or path.endswith("/" + tail):
            roots[name.partition(".")[0]] = path.removesuffix(tail).rstrip("/") or "."
            modules.append(path)
        else:
            report.untranslated(
                name.partition(".")[0],
                "package_dir gives this package a folder of another name. Rename the folder.",
            )
    data = list(filter(None, map(project.relative, project.setup.data)))
    tests, test_folders = _tests(project)
    settings = [project.folder / name for name in _PYTEST_SETTINGS]
    imported: dict[str, str] = {}
    for path in [*modules, *tests]:
        for name in _imports(project.root / path):
            imported.setdefault(name, path)

    texts = {path: (project.root / path).read_text(errors="replace") for path in modules}
    for path, text in texts.items():
        if re.search(r"realpath\(__file__|__file__\)\.resolve\(", text) and re.search(
            r"load_library|CDLL", text
        ):
            report.untranslated(
                path,
                "it resolves __file__, which under Bazel leads away from the built libraries. Use "
                "abspath.",
            )
    return PythonFiles(
        roots,
        sorted(modules),
        sorted(set(data) - set(modules)),
        tests,
        test_folders,
        [str(path.relative_to(project.root)) for path in settings if _is_for_pytest(path)],
        imported,
        any(
            re.search(r"importlib[._]metadata|importlib import metadata", t) for t in texts.values()
        ),
    )

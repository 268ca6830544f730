"""Turns a project's requirements into a lock, on top of one that has torch."""

import dataclasses
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from tools.errors import UserError
from tools.fetch import interpreter, requirements, wheels
from tools.fetch.lockfile import Group, Lock, Package, canonical_name
from tools.migrate.project import Project
from tools.migrate.python_files import PythonFiles
from tools.migrate.report import Report
from tools.update_locks import solve

_TEST_EXTRAS = ("test", "tests", "testing")
_TEST_FILES = (
    "requirements[-_]test*.txt",
    "test[-_]requirements.txt",
    "requirements/test*.txt",
    "test*/requirements.txt",
)
_GOES_WITH_TORCH = re.compile(r"torch|triton|nvidia-.*|cuda-.*")


def read_pyproject(folder: Path) -> dict[str, Any]:
    """Also saves the file without a byte order mark, which setuptools refuses."""
    path = folder / "pyproject.toml"
    if not path.is_file():
        return {}
    try:
        text = path.read_text("utf-8-sig")
        path.unlink()
        path.write_text(text, "utf-8")
        return tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"cannot read pyproject.toml: {error}. Correct it.") from error


class Solver:
    def __init__(self, lock: Lock, report: Report) -> None:
        self._lock = dataclasses.replace(lock, wheels=dict(lock.wheels))
        self._report = report
        self._python = interpreter.fetch(lock)

    def _parse(self, texts: Iterable[str]) -> list[Requirement]:
        parsed = {}
        for text in texts:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                self._report.untranslated(text, "a lock takes only requirements by name.")
                continue
            if requirement.url:
                self._report.untranslated(
                    requirement.name, "a lock takes no address. Require a release."
                )
            elif requirements.applies(requirement, interpreter.release(self._lock)):
                requirement.marker = None
                parsed[str(requirement)] = requirement
        return list(parsed.values())

    def _solve(self, wanted: Sequence[Requirement], always: Sequence[str] = ()) -> Group:
        """Locks as many of `wanted` as can be had beside torch's group."""
        pinned = self._lock.wheel_packages("torch")
        names = {package.name for package in pinned}
        texts = [*always, *(str(r) for r in wanted if canonical_name(r.name) not in names)]

        def attempt(requires: list[str]) -> Group:
            requires = list(dict.fromkeys(requires))
            return Group(requires, solve.wheels(requires, self._python, pinned) if requires else [])

        try:
            return attempt(texts)
        except UserError as error:
            if str(error).startswith("cannot reach"):
                raise
        group = attempt(list(always))
        for text in texts[len(always) :]:
            try:
                group = attempt([*group.requires, text])
            except UserError:
                self._report.untranslated(
                    text,
                    f"no wheel of it goes with Python {self._python.version} and the rest of the "
                    "lock.",
                )
        return group

    def for_setup(self, pyproject: dict[str, Any], more: Sequence[str]) -> list[Package]:
        """What setup.py may import as it runs."""
        requires = pyproject.get("build-system", {}).get("requires", [])
        # Nothing is compiled, and torch brings a setuptools that can do all that is asked of it.
        wanted = [
            r
            for r in self._parse([*requires, *more])
            if r.name.lower() not in ("cmake", "ninja", "wheel")
        ]
        return self._solve(wanted, ["packaging", "wheel"] if wanted else []).packages

    def _fit_torch_group(self, wanted: Sequence[Requirement]) -> None:
        """Honours pins on what torch's group has, such as numpy, but not on torch itself."""
        group = self._lock.wheels["torch"]
        versions = {package.name: package.version for package in group.packages}
        for requirement in wanted:
            name = canonical_name(requirement.name)
            if name not in versions or requirement.specifier.contains(
                versions[name], prereleases=True
            ):
                continue
            try:
                if _GOES_WITH_TORCH.fullmatch(name):
                    raise UserError(name)
                requires = [*group.requires, str(requirement)]
                self._lock.wheels["torch"] = group = Group(
                    requires, solve.wheels(requires, self._python, [])
                )
            except UserError:
                self._report.changed(
                    str(requirement),
                    f"overridden by {name} {versions[name]} of the lock. --lock chooses another.",
                )

    def for_project(self, project: Project, pyproject: dict[str, Any], files: PythonFiles) -> Lock:
        setup, release = project.setup, interpreter.release(self._lock)
        if not SpecifierSet(setup.python_requires).contains(release):
            self._report.changed(
                f"python_requires {setup.python_requires}",
                f"overridden by Python {release} of the lock.",
            )
        needed = setup.all_requires + _from_files(project.folder, ["requirements.txt"])
        for_tests = _from_files(project.folder, _TEST_FILES)
        legacy = setup.tests_require
        for_tests += filter(None, legacy.splitlines() if isinstance(legacy, str) else legacy)
        for name in _TEST_EXTRAS:
            for_tests += setup.extras.get(name, [])
            for_tests += [
                each
                for each in pyproject.get("dependency-groups", {}).get(name, [])
                if isinstance(each, str)
            ]
        if any(name.startswith("torch.testing._internal") for name in files.imported):
            for_tests.append("expecttest")
            self._report.changed("expecttest", "added, since torch.testing._internal imports it.")

        own = canonical_name(setup.name)
        extra, tests = (
            [r for r in self._parse(texts) if canonical_name(r.name) != own]
            for texts in (needed, for_tests)
        )
        self._fit_torch_group([*extra, *tests])
        self._lock.wheels["extra"] = self._solve(extra)
        tests = [r for r in tests if str(r) != "pytest"]
        if files.tests and (tests or "pytest" not in self._lock.wheels):
            self._lock.wheels["pytest"] = self._solve(tests, ["pytest"])
        self._lock.wheels = {
            name: group for name, group in self._lock.wheels.items() if group.requires
        }
        self._report_missing(project, files)
        return self._lock

    def _report_missing(self, project: Project, files: PythonFiles) -> None:
        groups = [self._lock.wheels.get(name, Group([])) for name in ("torch", "extra", "pytest")]
        packages = [package for group in groups for package in group.packages]
        trees = wheels.fetch(packages, self._python.version, self._python.executable)
        present = {
            path.name.partition(".")[0] for tree in trees for path in tree.glob("site-packages/*")
        }
        present |= {*sys.stdlib_module_names, *files.roots}
        present |= {name.partition(".")[0] for name in (*project.cpu, *project.cuda)}
        present |= {
            part.removesuffix(".py")
            for path in project.root.rglob("*.py")
            for part in path.relative_to(project.root).parts
        }
        for name, path in files.imported.items():
            if (top := name.partition(".")[0]) not in present:
                present.add(top)
                self._report.untranslated(
                    top,
                    f"{path} imports it, and no requirement has it. Add it to the lock's extra "
                    "group, or its target to deps.",
                )


def _from_files(folder: Path, patterns: Iterable[str]) -> list[str]:
    paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    texts = []
    for path in paths:
        for line in requirements.lines(path):
            if match := re.fullmatch(r"(?:-r|--requirement)[= ]?(\S+)", line.text):
                nested = (path.parent / match[1]).resolve()
                paths += [nested] if nested not in paths and nested.is_file() else []
            else:
                texts.append(line.text.partition(" --hash")[0])
    return texts

"""Turns a project's requirements into a lock, on top of one that has torch."""

import dataclasses
import importlib.metadata
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from tools.errors import UserError
from tools.fetch import cuda_versions, interpreter, pip, requirements, wheels
from tools.fetch.lockfile import Group, Lock, Package, canonical_name
from tools.migrate.metadata import Metadata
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
    path = folder / "pyproject.toml"
    try:
        tables = tomli.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
        system = tables.get("build-system", {})
        if not isinstance(system, dict) or not isinstance(system.get("build-backend", ""), str):
            raise ValueError("build-system must be a table, and its build-backend a string")
        for key in ("requires", "backend-path"):
            items = system.get(key, [])
            if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
                raise ValueError(f"build-system.{key} must be a list of strings")
        return tables
    except (ValueError, RecursionError) as error:
        raise UserError(f"cannot read pyproject.toml: {error}. Correct it.") from error


class Solver:
    def __init__(self, lock: Lock, report: Report) -> None:
        # Other platforms' groups would lack the project's requirements.
        self._lock = dataclasses.replace(lock, wheels=dict(lock.wheels), others={})
        self._report = report
        self._python = interpreter.fetch(lock)
        self._build_pins: list[Requirement] = []

    def _parse(self, texts: Iterable[str]) -> list[Requirement]:
        parsed = {}
        for text in texts:
            if egg := re.fullmatch(r"(?:-e\s*)?(git\+\S+?)#egg=([\w.-]+)", text):
                text = f"{egg[2]} @ {egg[1]}"
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                self._report.untranslated(text, "a lock takes NAME, or NAME @ ADDRESS.")
                continue
            if requirements.applies(requirement, interpreter.release(self._lock)):
                requirement.marker = None
                parsed[str(requirement)] = requirement
        return list(parsed.values())

    def _solve(self, wanted: Sequence[Requirement], always: Sequence[str] = ()) -> Group:
        """Locks as many of `wanted` as can be had beside torch's group."""
        pinned = self._lock.wheel_packages("torch")
        names = {package.name for package in pinned}
        texts = [*always, *(str(r) for r in wanted if canonical_name(r.name) not in names)]
        texts += [
            f"{r.name}[{','.join(sorted(r.extras))}]"
            for r in wanted
            if r.extras and canonical_name(r.name) in names
        ]

        def attempt(requires: list[str]) -> Group:
            requires = list(dict.fromkeys(requires))
            packages = solve.wheels(requires, self._python, pinned) if requires else []
            group = Group(requires, packages)
            groups = self._lock.wheels | {"solved": group}
            cuda_versions.check(dataclasses.replace(self._lock, wheels=groups))
            return group

        try:
            return attempt(texts)
        except UserError as error:
            _raise_if_offline(error)
        group = attempt(list(always))
        for text in texts[len(always) :]:
            try:
                group = attempt([*group.requires, text])
            except UserError:
                self._report.untranslated(
                    text,
                    f"no release of it builds, or goes with Python {self._python.version} and the "
                    "rest of the lock.",
                )
        return group

    def _unmet(
        self, wanted: Iterable[Requirement], packages: Iterable[Package]
    ) -> list[Requirement]:
        """Those that name one of `packages`, and exclude its version."""
        versions = {package.name: package.version for package in packages}
        return [
            requirement
            for requirement in wanted
            if (version := versions.get(canonical_name(requirement.name)))
            and not requirement.specifier.contains(version, prereleases=True)
        ]

    def for_setup(self, texts: Sequence[str]) -> list[Package]:
        """What setup.py may import as it runs. These take the place of the lock's own."""
        # Nothing is compiled.
        wanted = [r for r in self._parse(texts) if r.name.lower() not in ("cmake", "ninja")]
        self._build_pins = wanted
        packages = []
        for requirement in self._unmet(wanted, self._lock.wheel_packages("torch")):
            if not _GOES_WITH_TORCH.fullmatch(name := canonical_name(requirement.name)):
                pins = [str(r) for r in wanted if canonical_name(r.name) == name]
                try:
                    packages += solve.wheels(pins, self._python, [])
                except UserError as error:
                    _raise_if_offline(error)
                    self._report.changed(str(requirement), "no wheel has it, so the lock's ran.")
        return packages + self._solve(wanted).packages

    def _needs_of_torch_group(self, name: str) -> list[str]:
        """What the wheels of torch's group ask of one of them."""
        group = self._lock.wheels["torch"]
        trees = wheels.fetch(group.packages, self._python.version, self._python.executable)
        texts = [
            text
            for tree in trees
            for folder in tree.glob("site-packages/*.dist-info")
            for text in importlib.metadata.PathDistribution(folder).requires or []
        ]
        needs = map(Requirement, [*texts, *(r for r in group.requires if not r.startswith("-"))])
        release = interpreter.release(self._lock)
        return [
            f"{name}{need.specifier}"
            for need in needs
            if canonical_name(need.name) == name and requirements.applies(need, release)
        ]

    def _fit_torch_group(self, wanted: Sequence[Requirement]) -> None:
        """Honours pins on what torch's group has, such as numpy, but not on torch itself."""
        for index, requirement in enumerate(wanted):
            group, name = self._lock.wheels["torch"], canonical_name(requirement.name)
            if not self._unmet([requirement], group.packages):
                continue
            others = [package for package in group.packages if package.name != name]
            try:
                if _GOES_WITH_TORCH.fullmatch(name):
                    raise UserError(name)
                earlier = [r for r in wanted[:index] if not self._unmet([r], group.packages)]
                pins = [str(r) for r in (*earlier, requirement) if canonical_name(r.name) == name]
                found = solve.wheels(pins + self._needs_of_torch_group(name), self._python, others)
                requires = list(dict.fromkeys(group.requires + pins))
                self._lock.wheels["torch"] = Group(requires, others + found)
            except UserError as error:
                _raise_if_offline(error)
                (version,) = (p.version for p in group.packages if p.name == name)
                self._report.changed(
                    str(requirement),
                    f"overridden by {name} {version} of the lock. --lock chooses another.",
                )

    def for_project(
        self,
        project: Project,
        described: Collection[Metadata],
        pyproject: dict[str, Any],
        files: PythonFiles,
        added: Sequence[str],
    ) -> Lock:
        release = interpreter.release(self._lock)
        for own in described:
            pins = own.further.get("Requires-Python", [""])[0]
            if not SpecifierSet(pins).contains(release):
                del own.further["Requires-Python"]
                self._report.changed(
                    f"python_requires {pins}", f"overridden by Python {release} of the lock."
                )
        needed = [text for own in described for text in own.requires] + list(added)
        needed += _from_files(project.folder, ["requirements.txt"])
        for_tests = _from_files(project.folder, _TEST_FILES)
        for_tests += filter(None, project.builds[project.default].tests_require)
        extras = {name: texts for own in described for name, texts in own.extras.items()}
        for name in _TEST_EXTRAS:
            for_tests += extras.get(name, [])
            group = pyproject.get("dependency-groups", {}).get(name, [])
            for_tests += [item for item in group if isinstance(item, str)]
        if any(name.startswith("torch.testing._internal") for name in files.imported):
            for_tests.append("expecttest")
            self._report.changed("expecttest", "added, since torch.testing._internal imports it.")

        names = {canonical_name(own.name) for own in described}
        extra, tests = (self._expand(texts, names, extras) for texts in (needed, for_tests))
        self._fit_torch_group([*extra, *tests, *self._build_pins])
        self._lock.wheels["extra"] = self._solve(extra)
        tests = [r for r in tests if str(r) != "pytest"]
        if files.tests and (tests or "pytest" not in self._lock.wheels):
            self._lock.wheels["pytest"] = self._solve(tests, ["pytest"])
        self._lock.wheels = {
            name: group for name, group in self._lock.wheels.items() if group.requires
        }
        self._report_missing(project, files)
        return self._lock

    def _expand(
        self, texts: Sequence[str], names: Collection[str], extras: Mapping[str, list[str]]
    ) -> list[Requirement]:
        """Parses requirements, and replaces those on the project itself with its extras."""
        result = []
        for requirement in self._parse(texts):
            if canonical_name(requirement.name) not in names:
                result.append(requirement)
                continue
            for extra in sorted(map(canonical_name, requirement.extras)):
                others = {name: items for name, items in extras.items() if name != extra}
                result += self._expand(extras.get(extra, []), names, others)
        return result

    def _report_missing(self, project: Project, files: PythonFiles) -> None:
        groups = [self._lock.wheels.get(name, Group([])) for name in ("torch", "extra", "pytest")]
        packages = [package for group in groups for package in group.packages]
        trees = wheels.fetch(packages, self._python.version, self._python.executable)
        present = {
            path.name.partition(".")[0] for tree in trees for path in tree.glob("site-packages/*")
        }
        present |= {*sys.stdlib_module_names, *files.roots}
        present |= {
            module.partition(".")[0]
            for build in project.builds.values()
            for module in build.extensions
        }
        present |= {
            part.removesuffix(".py")
            for path in project.root.rglob("*.py")
            for part in path.relative_to(project.root).parts
        }
        for name in sorted({name.partition(".")[0] for name in files.imported} - present):
            self._report.untranslated(
                name,
                "some file imports this, and no requirement has it. If you need that file, migrate "
                "again with --add and the package.",
            )


def _raise_if_offline(error: UserError) -> None:
    if pip.is_offline(error):
        raise error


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

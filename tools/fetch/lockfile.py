"""Reads and writes lock files. docs/setup.md describes the format."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tools.errors import UserError

FORMAT = 1
MAX_BYTES = 4 << 20
UPDATE = "`tools/bazel run @fatwood//tools:lock`"

_NAME = r"[A-Za-z0-9_][A-Za-z0-9._-]*"
_FIELDS = {
    "name": _NAME,
    "version": r"[0-9][A-Za-z0-9._+!-]*",
    "sha256": r"[0-9a-f]{64}",
    "file": rf"(?:{_NAME}/[A-Za-z0-9_][A-Za-z0-9._+!-]*\.(?:conda|tar\.bz2))?",
}


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha256: str  # From a requirements file, those of all its files, with spaces between.
    file: str = ""  # For a conda package, its path inside the channel.


@dataclass
class Group:
    """Packages that are fetched together, and the requirements that they were solved from."""

    requires: list[str]
    packages: list[Package] = field(default_factory=list)


@dataclass
class Lock:
    path: Path
    conda: dict[str, Group]
    wheels: dict[str, Group]

    def conda_packages(self, group: str) -> list[Package]:
        return self._packages("conda", self.conda, group)

    def wheel_packages(self, group: str) -> list[Package]:
        return self._packages("wheels", self.wheels, group)

    def _packages(self, section: str, groups: dict[str, Group], group: str) -> list[Package]:
        if group not in groups or not groups[group].packages:
            raise UserError(
                f"{self.path} has no packages under {section}.{group}. "
                f"List what it requires there, and run {UPDATE} on it."
            )
        return groups[group].packages


def canonical_name(name: str) -> str:
    """A Python package's name as PEP 503 normalises it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def read(path: Path) -> Lock:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        # From bytes, json detects UTF-16 and byte order marks.
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or type(data.get("format")) is not int:
            raise ValueError('it has no "format" number')
        if data["format"] != FORMAT:
            raise UserError(
                f"{path} has lock format {data['format']}, and this Fatwood reads format "
                f"{FORMAT}. Upgrade Fatwood."
            )
        if unknown := set(data) - {"format", "conda", "wheels"}:
            raise ValueError(f"unknown section {min(unknown)!r}; there are conda and wheels")
        return Lock(path, _groups(data, "conda"), _groups(data, "wheels"))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"cannot read the lock {path}: {error}. Correct it, or restore it and run {UPDATE}."
        ) from error


def _groups(data: dict[str, Any], section: str) -> dict[str, Group]:
    groups = data.get(section, {})
    if not isinstance(groups, dict):
        raise ValueError(f"{section} is not an object")
    result = {}
    for name, group in groups.items():
        where = f"{section}.{name}"
        if not isinstance(group, dict) or set(group) - {"requires", "packages"}:
            raise ValueError(f'{where} is not an object of "requires" and "packages"')
        requires, packages = group.get("requires", []), group.get("packages", [])
        if not isinstance(requires, list) or not all(isinstance(r, str) for r in requires):
            raise ValueError(f"{where}.requires is not a list of strings")
        if not isinstance(packages, list):
            raise ValueError(f"{where}.packages is not a list")
        result[name] = Group(requires, [_package(p, section, where) for p in packages])
    return result


def _package(data: object, section: str, where: str) -> Package:
    if not isinstance(data, dict):
        raise ValueError(f"{where} has a package that is not an object")
    values = {}
    for key, pattern in _FIELDS.items():
        value = data.get(key, "")
        if isinstance(value, str):
            value = value.strip().lower() if key == "sha256" else value.strip()
        missing = key == "file" and section == "conda" and not value
        if missing or not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(f"package {data.get('name')!r} in {where} has {key} {value!r}")
        values[key] = value
    if section == "wheels":
        values["name"] = canonical_name(values["name"])
    return Package(**values)


def text(lock: Lock) -> str:
    """A package takes one line, so that diffs read well."""
    sections = [f'  "format": {FORMAT}']
    for section, groups in (("conda", lock.conda), ("wheels", lock.wheels)):
        if groups:
            body = ",\n".join(_group_text(name, group) for name, group in groups.items())
            sections.append(f'  "{section}": {{\n{body}\n  }}')
    return "{\n" + ",\n".join(sections) + "\n}\n"


def write(lock: Lock) -> None:
    """Replaces the file in one step."""
    partial = lock.path.with_name(f".{lock.path.name}.partial")
    partial.write_text(text(lock))
    partial.replace(lock.path)


def _group_text(name: str, group: Group) -> str:
    rows = ",\n".join(
        "        " + json.dumps({key: value for key, value in asdict(package).items() if value})
        for package in sorted(group.packages, key=lambda package: package.name)
    )
    return (
        f"    {json.dumps(name)}: {{\n"
        f'      "requires": {json.dumps(group.requires)},\n'
        f'      "packages": [\n{rows}\n      ]\n    }}'
    )

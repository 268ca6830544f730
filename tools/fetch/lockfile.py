"""Reads and writes lock files. docs/formats.md describes the format."""

import json
import re
import shlex
import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tools import platforms
from tools.errors import UserError
from tools.platforms import Platform

FORMAT = 2
MAX_BYTES = 4 << 20
UPDATE = "`tools/bazel run @fatwood//tools:lock`"

_SECTIONS = ("conda", "wheels")
_NAME = r"[A-Za-z0-9_][A-Za-z0-9._-]*"
_FIELDS = {
    "name": _NAME,
    "version": r"[0-9][A-Za-z0-9._+!-]*",
    "sha256": r"[0-9a-f]{64}",
    "file": rf"(?:{_NAME}/[A-Za-z0-9_][A-Za-z0-9._+!-]*\.(?:conda|tar\.bz2))?",
    "source": r"(?:sdist|[a-z+]+://\S+)?",
}


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha256: str  # From a requirements file, those of all its files, with spaces between.
    file: str = ""  # For a conda package, its path inside the channel.
    source: str = ""  # For a Python package with no wheel: "sdist", or its requirement's address.


@dataclass
class Group:
    """Packages that are fetched together, and the requirements that they were solved from."""

    requires: list[str]
    packages: list[Package] = field(default_factory=list)


Sections = dict[str, dict[str, Group]]


@dataclass
class Lock:
    """What a lock file has for one platform."""

    path: Path
    conda: dict[str, Group]
    wheels: dict[str, Group]
    platform: Platform = platforms.HOST
    # The rest of the file, by platform, which is only written back. A later Fatwood may have more.
    others: dict[str, Sections] = field(default_factory=dict)

    def conda_packages(self, group: str) -> list[Package]:
        return self._packages("conda", self.conda, group)

    def wheel_packages(self, group: str) -> list[Package]:
        return self._packages("wheels", self.wheels, group)

    def _packages(self, section: str, groups: dict[str, Group], group: str) -> list[Package]:
        if group not in groups or not groups[group].packages:
            raise UserError(
                f"{self.path} has no packages under {section}.{group} for {self.platform.name}. "
                f"List what it requires there, and run {UPDATE} on it."
                + (f" Or run {_adding(self.path, self.platform)}." if self.others else "")
            )
        return groups[group].packages

    def on(self, platform: Platform) -> "Lock | None":
        """What the same file has for that platform, if anything."""
        listed = self.others | {self.platform.name: {"conda": self.conda, "wheels": self.wheels}}
        own = listed.pop(platform.name, None)
        return Lock(self.path, own["conda"], own["wheels"], platform, listed) if own else None


def _adding(path: Path, platform: Platform) -> str:
    """It needs no Bazel, since that may be what the lock lacks."""
    run = Path(__file__).resolve().parents[1] / "run.py"
    words = ["python3", run, "update_locks", f"--add_platform={platform.name}", path.resolve()]
    return f"`{shlex.join(map(str, words))}`"


def canonical_name(name: str) -> str:
    """A Python package's name as PEP 503 normalises it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def read_all(path: Path) -> dict[str, Sections]:
    """By the name of the platform."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or type(data.get("format")) is not int:
            raise ValueError('it has no "format" number')
        if not 1 <= (number := data.pop("format")) <= FORMAT:
            raise UserError(
                f"{path} has lock format {number}, and this Fatwood reads formats 1 to "
                f"{FORMAT}. Upgrade Fatwood."
            )
        return _by_platform({"platforms": {platforms.FIRST.name: data}} if number == 1 else data)
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"cannot read the lock {path}: {error}. Correct it, or restore it and run {UPDATE}."
        ) from error


def read(path: Path, platform: Platform = platforms.HOST) -> Lock:
    found = read_all(path)
    if platform.name not in found:
        raise UserError(
            f'{path} has no "{platform.name}" under "platforms", which lists '
            f"{', '.join(found) or 'nothing'}. To add it, run {_adding(path, platform)}."
        )
    own = found.pop(platform.name)
    return Lock(path, own["conda"], own["wheels"], platform, found)


def _by_platform(data: dict[str, Any]) -> dict[str, Sections]:
    if unknown := set(data) - {"platforms"}:
        raise ValueError(
            f'it has {min(unknown)!r} at the top, where format {FORMAT} has only "platforms", '
            f'such as {{"{platforms.FIRST.name}": {{"conda": ..., "wheels": ...}}}}'
        )
    if not isinstance(listed := data.get("platforms"), dict):
        raise ValueError("platforms is not an object")
    result = {}
    for spelling, sections in listed.items():
        name = spelling.strip().lower()
        if name in result:
            raise ValueError(f"it lists the platform {name} twice")
        if not isinstance(sections, dict):
            raise ValueError(f"platforms.{name} is not an object")
        if unknown := set(sections) - set(_SECTIONS):
            raise ValueError(f"unknown section {min(unknown)!r}; there are conda and wheels")
        result[name] = {section: _groups(sections, section) for section in _SECTIONS}
    return result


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
        # A commit is its own checksum.
        if key == "sha256" and re.match(r"git\+.*@[0-9a-f]{40}\b", str(data.get("source"))):
            pattern = f"(?:{pattern})?"
        if missing or not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(f"package {data.get('name')!r} in {where} has {key} {value!r}")
        values[key] = value
    if section == "wheels":
        values["name"] = canonical_name(values["name"])
    return Package(**values)


def text(lock: Lock) -> str:
    """A package takes one line, so that diffs read well."""
    everything = lock.others | {lock.platform.name: {"conda": lock.conda, "wheels": lock.wheels}}
    listed = {name: _sections_text(everything[name]) for name in sorted(everything)}
    return _object({"format": str(FORMAT), "platforms": _object(listed)}) + "\n"


def write(lock: Lock) -> None:
    """Replaces the file in one step."""
    partial = lock.path.with_name(f".{lock.path.name}.partial")
    partial.write_text(text(lock))
    partial.replace(lock.path)


def _sections_text(sections: Sections) -> str:
    return _object(
        {
            section: _object({name: _group_text(group) for name, group in groups.items()})
            for section, groups in sections.items()
            if groups
        }
    )


def _group_text(group: Group) -> str:
    rows = [
        json.dumps({key: value for key, value in asdict(package).items() if value})
        for package in sorted(group.packages, key=lambda package: package.name)
    ]
    return _object({"requires": json.dumps(group.requires), "packages": _block("[]", rows)})


def _object(members: dict[str, str]) -> str:
    return _block("{}", [f"{json.dumps(key)}: {value}" for key, value in members.items()])


def _block(brackets: str, items: list[str]) -> str:
    body = textwrap.indent(",\n".join(items), "  ")
    return f"{brackets[0]}\n{body}\n{brackets[1]}" if items else brackets

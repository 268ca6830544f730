"""Reads the metadata of the project's own wheel, as attributes of `torch_wheel`."""

import configparser
import email.parser
import re
from dataclasses import dataclass

from packaging.requirements import Requirement

from tools.fetch.lockfile import canonical_name
from tools.migrate.builds import Build
from tools.package.metadata import INDENT, OWN_ATTRIBUTES

# Files of .dist-info that the rule writes.
WRITTEN = ("METADATA", "RECORD", "WHEEL", "entry_points.txt", "top_level.txt")

# Dynamic says which fields a source release may not settle, and means nothing in a wheel.
_NOT_FURTHER = (*OWN_ATTRIBUTES, "summary", "dynamic")
_EXTRA = re.compile(r'(?:(.*) and )?extra == "([^"]*)"')


@dataclass
class Metadata:
    name: str
    version: str
    summary: str
    description: str
    requires: list[str]
    extras: dict[str, list[str]]
    entry_points: dict[str, list[str]]
    further: dict[str, list[str]]  # The other fields.


def _text(build: Build, name: str) -> str:
    data = build.files.get(f".dist-info/{name}", b"")
    assert isinstance(data, bytes)
    return data.decode()


def is_torch(requirement: str) -> bool:
    return canonical_name(Requirement(requirement).name) == "torch"


def read(build: Build) -> Metadata:
    message = email.parser.HeaderParser().parsestr(_text(build, "METADATA"))
    requires = []
    extras: dict[str, list[str]] = {name: [] for name in message.get_all("Provides-Extra", [])}
    for requirement in map(Requirement, message.get_all("Requires-Dist", [])):
        match = _EXTRA.fullmatch(str(requirement.marker))
        if not match:
            requires.append(str(requirement))
            continue
        requirement.marker = None
        text = str(Requirement(f"{requirement} ; {match[1]}") if match[1] else requirement)
        extras.setdefault(canonical_name(match[2]), []).append(text)

    further: dict[str, list[str]] = {}
    for name, value in message.items():
        if name.lower() not in _NOT_FURTHER:
            further.setdefault(name, []).append(value.replace(f"\n{INDENT}", "\n"))

    groups = configparser.ConfigParser(delimiters=["="], interpolation=None, strict=False)
    groups.optionxform = str  # type: ignore[assignment, method-assign]
    groups.read_string(_text(build, "entry_points.txt"))
    return Metadata(
        message["Name"],
        message["Version"],
        message.get("Summary", ""),
        str(message.get_payload()),
        requires,
        extras,
        {name: [f"{k} = {v}" for k, v in groups[name].items()] for name in groups.sections()},
        further,
    )

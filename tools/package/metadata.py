"""Writes a wheel's METADATA and entry_points.txt."""

import re
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from tools.errors import UserError

README_TYPES = {".md": "text/markdown", ".rst": "text/x-rst"}
# Fields that an attribute sets, because the rule reads or checks them.
OWN_ATTRIBUTES = {
    "description": "readme",
    "name": "distribution",
    "provides-extra": "extras",
    "requires-dist": "requires",
    "version": "version",
}
INDENT = " " * 8  # Of the later lines of a field.


def _requirement(label: str, text: str, extra: str = "") -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise UserError(f"{label}: {text!r} is no requirement: {error}") from error
    if requirement.name.lower() == "torch":
        raise UserError(
            f"{label}: remove {text!r}. The requirement on torch follows from the build."
        )
    if not extra:
        return str(requirement)
    marker, requirement.marker = requirement.marker, None
    return f'{requirement} ; {f"({marker}) and " if marker else ""}extra == "{extra}"'


def core_metadata(label: str, own: dict[str, Any], torch: str) -> str:
    try:
        normal = str(Version(own["version"]))
    except InvalidVersion:
        normal = "1.2.3"
    if normal != own["version"]:
        raise UserError(
            f"{label}: version is {own['version']!r}. Write it in normal form, as {normal}."
        )
    fields = [("Metadata-Version", "2.4"), ("Name", own["distribution"]), ("Version", normal)]
    fields += [("Summary", " ".join(own["summary"].split())), ("Requires-Python", own["python"])]
    fields += [("License-File", Path(own["license"]).name), ("Requires-Dist", torch)]
    fields += [("Requires-Dist", _requirement(label, text)) for text in own["requires"]]
    for name, texts in own["extras"].items():
        extra = re.sub(r"[^a-z0-9]+", "-", name.lower())
        fields += [
            ("Provides-Extra", extra),
            *(("Requires-Dist", _requirement(label, t, extra)) for t in texts),
        ]
    body = ""
    if readme := own["readme"]:
        fields.append(
            (
                "Description-Content-Type",
                README_TYPES.get(Path(readme).suffix.lower(), "text/plain"),
            )
        )
        body = "\n" + Path(readme).read_text("utf-8-sig", "replace")
    for name, values in own["metadata"].items():
        if attribute := OWN_ATTRIBUTES.get(name.lower()):
            raise UserError(f"{label}: metadata has {name}. Set it with the attribute {attribute}.")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", name):
            raise UserError(f"{label}: metadata has {name!r}. Name a field, such as Author-email.")
        fields = [field for field in fields if field[0].lower() != name.lower()]
        fields += [(name, f"\n{INDENT}".join(value.splitlines())) for value in values]
    fields.sort(key=lambda field: field[0].lower() != "metadata-version")
    return "".join(f"{name}: {value}\n" for name, value in fields if value) + body


def entry_points(label: str, groups: dict[str, list[str]]) -> str:
    for group, entries in groups.items():
        for entry in entries:
            if not re.fullmatch(
                r"[\w.-]+ [^=\n\[]+= *[\w.]+(?::[\w.]+)?(?: *\[[\w, -]+\])?", f"{group} {entry}"
            ):
                raise UserError(
                    f"{label}: entry_points has {entry!r} in {group!r}. Write NAME = "
                    "MODULE:FUNCTION."
                )
    return "\n".join("\n".join([f"[{group}]", *entries, ""]) for group, entries in groups.items())

"""Fills a wheel."""

import base64
import csv
import dataclasses
import io
import re
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from tools.errors import UserError
from tools.package import torch_check
from tools.package.binaries import Shipper, by_place
from tools.package.contents import Contents
from tools.package.elf import is_elf
from tools.package.spec import Spec

_README_TYPES = {".md": "text/markdown", ".rst": "text/x-rst"}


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


def _metadata(label: str, own: dict[str, Any], torch: str) -> str:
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
                _README_TYPES.get(Path(readme).suffix.lower(), "text/plain"),
            )
        )
        body = "\n" + Path(readme).read_text("utf-8-sig", "replace")
    return "".join(f"{name}: {value}\n" for name, value in fields if value) + body


def _entry_points(label: str, groups: dict[str, list[str]]) -> str:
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


def _record(contents: Contents, own_path: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for path, file in contents:
        digest = base64.urlsafe_b64encode(bytes.fromhex(file.sha256)).rstrip(b"=").decode()
        writer.writerow([path, f"sha256={digest}", len(file.data)])
    writer.writerow([own_path, "", ""])
    return text.getvalue()


def _add_torch_checks(contents: Contents, binaries: list[str], check: str) -> None:
    """Gives the check to the outermost regular package around each binary."""
    inits = [[f"{p}/__init__.py" for p in reversed(Path(place).parents)] for place in binaries]
    for init in {
        next((name for name in names if name in contents.files), "") for names in inits
    } - {""}:
        file = contents.files[init]
        try:
            contents.files[init] = dataclasses.replace(file, data=torch_check.add_to(file.data))
        except SyntaxError as error:
            raise UserError(f"{contents.label}: cannot parse {file.origin}: {error}") from error
        contents.write(init.replace("__init__", torch_check.MODULE), check)


def fill(spec: Spec, contents: Contents) -> Contents:
    """Returns the debug symbols."""
    own = spec.own
    shipper = Shipper(spec, contents, libraries=f"{own['stem']}.libs", site_packages=".")
    binaries = []
    for place, source in by_place(spec.files):
        if Path(source).is_file() and is_elf(source):
            shipper.add(place, source)
            binaries.append(place)
        else:
            contents.copy(place, source)

    versions = spec.torch["version"], "" if shipper.uses_torch_cxx else own["stable_since"]
    _add_torch_checks(contents, binaries, torch_check.source(*versions))
    info = f"{own['stem']}-{own['version']}.dist-info"
    contents.write(
        f"{info}/METADATA", _metadata(spec.label, own, torch_check.requirement(*versions))
    )
    contents.write(
        f"{info}/WHEEL",
        f"Wheel-Version: 1.0\nGenerator: fatwood\nRoot-Is-Purelib: false\nTag: {own['tag']}\n",
    )
    if own["license"]:
        contents.copy(f"{info}/licenses/{Path(own['license']).name}", own["license"])
    if own["entry_points"]:
        contents.write(f"{info}/entry_points.txt", _entry_points(spec.label, own["entry_points"]))
    contents.write(f"{info}/RECORD", _record(contents, f"{info}/RECORD"))
    return shipper.symbols

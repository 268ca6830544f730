"""Fills a wheel."""

import base64
import csv
import dataclasses
import io
import re
from pathlib import Path

from tools.errors import UserError
from tools.package import metadata, torch_check
from tools.package.binaries import Shipper, by_place
from tools.package.contents import Contents
from tools.package.elf import is_elf
from tools.package.spec import Spec

_PYTHON_LINE = re.compile(rb"\A#!.*python[0-9.]*(?=[ \t\r\n])")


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
    prefix, binaries = f"{own['stem']}-{own['version']}", []
    for place, source in by_place(spec.files):
        if Path(source).is_file() and is_elf(source):
            shipper.add(place, source)
            binaries.append(place)
        elif place.startswith(f"{prefix}.data/scripts/") and Path(source).is_file():
            # An installer points this line at its own interpreter.
            script = _PYTHON_LINE.sub(b"#!python", Path(source).read_bytes())
            contents.write(place, script, source, executable=True)
        else:
            contents.copy(place, source)

    versions = spec.torch["version"], "" if shipper.uses_torch_cxx else own["stable_since"]
    _add_torch_checks(contents, binaries, torch_check.source(*versions))
    info, torch = f"{prefix}.dist-info", torch_check.requirement(*versions)
    contents.write(f"{info}/METADATA", metadata.core_metadata(spec.label, own, torch))
    build = f"Build: {own['build_tag']}\n" if own["build_tag"] else ""
    contents.write(
        f"{info}/WHEEL",
        f"Wheel-Version: 1.0\nGenerator: fatwood\nRoot-Is-Purelib: false\n{build}"
        f"Tag: {own['tag']}\n",
    )
    if f"{info}/top_level.txt" not in contents.files:
        tops = sorted({package.partition(".")[0] for package in own["packages"]})
        contents.write(f"{info}/top_level.txt", "".join(f"{top}\n" for top in tops))
    if own["license"]:
        contents.copy(f"{info}/licenses/{Path(own['license']).name}", own["license"])
    if own["entry_points"]:
        groups = metadata.entry_points(spec.label, own["entry_points"])
        contents.write(f"{info}/entry_points.txt", groups)
    contents.write(f"{info}/RECORD", _record(contents, f"{info}/RECORD"))
    return shipper.symbols

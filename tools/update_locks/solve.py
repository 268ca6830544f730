"""Turns requirements into pinned packages, with each registry's own client."""

import asyncio
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.errors import UserError
from tools.fetch import conda, pip, source_wheels, store
from tools.fetch.interpreter import Interpreter
from tools.fetch.lockfile import Package, canonical_name
from tools.platforms import HOST, Platform

_ALONE = "--no-deps"  # The one option that a group may list.
_ADDRESS = re.compile(r"\s*@\s*[a-z+]+://\S+")


def conda_packages(requires: Sequence[str], platform: Platform) -> list[Package]:
    client = conda.rattler()
    system = [
        client.GenericVirtualPackage(
            client.PackageName(name), client.Version(version), client.BuildString("0")
        )
        for name, version in platform.conda_system.items()
    ]
    gateway = client.Gateway(cache_dir=store.cache_folder() / "repodata")
    try:
        records = asyncio.run(
            client.solve(
                [conda.channel()],
                requires,
                gateway=gateway,
                platforms=[platform.conda_folder, "noarch"],
                virtual_packages=system,
            )
        )
    except Exception as error:  # The client's errors share no narrower base class.
        raise UserError(f"cannot solve {', '.join(requires)} on conda-forge: {error}") from error
    return [
        Package(r.name.normalized, str(r.version), r.sha256.hex(), f"{r.subdir}/{r.file_name}")
        for r in records
    ]


def _pin(package: Package, folder: Path, may_stand_in: bool) -> str:
    """pip downloads whatever it would install, so the largest wheels get an empty stand-in."""
    if not (may_stand_in and package.name in ("torch", "triton")):
        return f"{package.name}=={package.version}"
    stem = f"{package.name}-{package.version}"
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        fields = f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", fields)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return f"{package.name} @ {path.as_uri()}"


def _installs(
    requires: Sequence[str],
    options: Sequence[str],
    python: Interpreter,
    pinned: Sequence[Package],
    platform: Platform,
) -> list[Package]:
    """What pip would install.

    It runs under the locked interpreter, because it evaluates markers for the one it runs in.
    That is this machine's, and is told that it has the platform's processor.
    """
    with tempfile.TemporaryDirectory() as scratch:
        report, constraints = Path(scratch, "report.json"), Path(scratch, "constraints.txt")
        with_extras = {canonical_name(text.partition("[")[0]) for text in requires if "[" in text}
        pins = [_pin(package, Path(scratch), package.name not in with_extras) for package in pinned]
        constraints.write_text("".join(f"{pin}\n" for pin in pins))
        machine = platform.markers["platform_machine"]
        Path(scratch, "sitecustomize.py").write_text(
            f"import platform\nplatform.machine = lambda: {machine!r}\n"
        )
        arguments = ["install", "--dry-run", "--ignore-installed", f"--report={report}"]
        arguments += [f"--target={scratch}/unused", f"--constraint={constraints}"]
        pip.run(
            [*arguments, *options, *requires],
            ", ".join(requires),
            python.executable,
            {"PIP_CONSTRAINT": os.devnull, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": scratch},
        )
        return [_package(item) for item in json.loads(report.read_text())["install"]]


def _package(item: dict[str, Any]) -> Package:
    """Reads one entry of pip's report."""
    name, origin = canonical_name(item["metadata"]["name"]), item["download_info"]
    version, url = item["metadata"]["version"], origin["url"]
    folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if origin.get("vcs_info", {}).get("vcs") == "git":
        commit = origin["vcs_info"]["commit_id"]
        return Package(name, version, "", source=f"git+{url}@{commit}{folder}")
    if "archive_info" not in origin:
        raise UserError(f"{name} is at {url}, which has no checksum. Use an archive, or git.")
    source = "" if url.endswith(".whl") else source_wheels.SDIST
    sha256 = origin["archive_info"]["hashes"]["sha256"]
    return Package(name, version, sha256, source=url + folder if item["is_direct"] else source)


def wheels(
    requires: Sequence[str],
    python: Interpreter,
    pinned: Sequence[Package],
    platform: Platform = HOST,
) -> list[Package]:
    """Solves `requires` beside the `pinned` packages, and returns the others that it needs.

    Only if wheels alone cannot meet them are sources looked at, which runs their code.
    """
    alone = [_ALONE] if _ALONE in requires else []
    requires = [text for text in requires if text != _ALONE]
    for text in requires:
        if text.lstrip().startswith("-"):
            raise UserError(
                f"{text!r} is a pip option and not a requirement. Put options in pip's "
                "configuration."
            )
    options = [*alone, *pip.target_options(python.version, platform)]
    by_name = [_ADDRESS.sub("", text) for text in requires]
    known, packages = {package.name for package in pinned}, None
    if by_name == requires:
        try:
            packages = _installs(requires, options, python, pinned, platform)
        except UserError as error:
            if pip.is_offline(error):
                raise
    if packages is None:
        # pip takes sources only for this machine. Their wheels then stand in an ordinary solve.
        found = _installs(requires, [*alone, "--prefer-binary"], python, pinned, HOST)
        sources = {p.name: p for p in found if p.source and p.name not in known}
        for package in sources.values():
            wheel = source_wheels.build(package, python.executable, python.version)
            by_name.insert(0, str(wheel))  # pip gives up on a name that it meets before its file.
        solved = _installs(by_name, options, python, pinned, platform)
        packages = [sources.get(package.name, package) for package in solved]
    return [package for package in packages if package.name not in known]

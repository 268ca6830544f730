"""Turns requirements into pinned packages, with each registry's own client."""

import asyncio
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import conda, pip, store
from tools.fetch.interpreter import Interpreter
from tools.fetch.lockfile import Package, canonical_name
from tools.platforms import HOST, Platform

_ALONE = "--no-deps"  # The one option that a group may list.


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


def wheels(
    requires: Sequence[str],
    python: Interpreter,
    pinned: Sequence[Package],
    platform: Platform = HOST,
) -> list[Package]:
    """Solves `requires` beside the `pinned` packages, and returns the others that it needs.

    pip runs under the locked interpreter, because it evaluates markers for the one it runs in.
    That is this machine's, and is told that it has the platform's processor.
    """
    with tempfile.TemporaryDirectory() as scratch:
        report, constraints = Path(scratch, "report.json"), Path(scratch, "constraints.txt")
        constraints.write_text("".join(f"{p.name}=={p.version}\n" for p in pinned))
        machine = platform.markers["platform_machine"]
        Path(scratch, "sitecustomize.py").write_text(
            f"import platform\nplatform.machine = lambda: {machine!r}\n"
        )
        arguments = ["install", "--dry-run", "--ignore-installed", f"--report={report}"]
        arguments += [f"--target={scratch}/unused", f"--constraint={constraints}"]
        if _ALONE in requires:
            arguments.append(_ALONE)
            requires = [each for each in requires if each != _ALONE]
        for requirement in requires:
            if requirement.lstrip().startswith("-"):
                raise UserError(
                    f"{requirement!r} is a pip option and not a requirement. Put options in "
                    "pip's configuration."
                )
        pip.run(
            [*arguments, *pip.target_options(python.version, platform), *requires],
            ", ".join(requires),
            python.executable,
            {"PIP_CONSTRAINT": os.devnull, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": scratch},
        )
        installs = json.loads(report.read_text())["install"]
    known = {package.name for package in pinned}
    packages = [
        Package(
            canonical_name(item["metadata"]["name"]),
            item["metadata"]["version"],
            item["download_info"]["archive_info"]["hashes"]["sha256"],
        )
        for item in installs
    ]
    return [package for package in packages if package.name not in known]

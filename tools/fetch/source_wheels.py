"""Builds the wheel of a locked package that has none: from a source release, an archive or git."""

import os
import tempfile
from pathlib import Path

from tools.fetch import pip, store
from tools.fetch.lockfile import Package

SDIST = "sdist"


def build(package: Package, python: Path, python_version: str) -> Path:
    """pip builds it as usual, in an environment of its own. That runs the package's code."""

    def fill(folder: Path) -> None:
        store.progress(f"building a wheel of {package.name} {package.version}")
        is_release = package.source == SDIST
        pin = package.name + (f"=={package.version}" if is_release else f" @ {package.source}")
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as requirements:
            sums = [f"--hash=sha256:{package.sha256}"] if package.sha256 else []
            print(pin, *sums, file=requirements, flush=True)
            arguments = ["wheel", "--no-deps", "--use-pep517", f"--no-binary={package.name}"]
            arguments += [f"--wheel-dir={folder}", "-r", requirements.name]
            env = {"PIP_CONSTRAINT": os.devnull, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": ""}
            pip.run(arguments, pin, python, env)

    entry = store.entry(f"{package.name}-wheel", package.source, package.sha256, python_version)
    return next(store.ensure(entry, fill).glob("*.whl"))

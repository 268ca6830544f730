"""Unpacks the source release of a project that builds against torch."""

import tarfile
import tempfile
from pathlib import Path

from tools.fetch import interpreter, pip, store, wheels
from tools.fetch.lockfile import Lock, Package


def fetch(package: Package, torch_lock: Lock) -> Path:
    def fill(folder: Path) -> None:
        # pip asks setup.py for metadata once the checksum matches, and setup.py imports torch.
        python = interpreter.fetch(torch_lock)
        packages = torch_lock.wheel_packages("torch")
        trees = wheels.fetch(packages, python.version, python.executable)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            site, downloads = Path(scratch, "site-packages"), Path(scratch, "downloads")
            wheels.merge(trees, "site-packages", site)
            options = ["--no-binary=:all:", "--no-build-isolation"]
            env = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
            _unpack(pip.download(package, downloads, options, python.executable, env), folder)

    return store.ensure(store.entry(package.name, package.sha256), fill)


def _unpack(path: Path, folder: Path) -> None:
    with tarfile.open(path) as archive:
        for member in archive:
            parts = Path(member.name).parts[1:]
            if member.isfile() and ".." not in parts:
                member.name = str(Path(*parts))
                archive.extract(member, folder, set_attrs=False)

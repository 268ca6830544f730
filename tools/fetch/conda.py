"""Unpacks locked conda-forge packages into the store.

Packages are unpacked, never installed: installing would write this machine's paths into them.
"""

import asyncio
import contextlib
import functools
import importlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from tools.errors import UserError
from tools.fetch import lockfile, store, wheels
from tools.fetch.lockfile import UPDATE, Package

BOOTSTRAP_LOCK = Path(__file__).parents[2] / "locks/bazel.json"
_LAYOUT = "2"  # Part of the store's keys: raise it when `_unpack` changes.


@functools.cache
def rattler() -> ModuleType:
    """The conda client, itself fetched from a lock."""
    lock = lockfile.read(BOOTSTRAP_LOCK)
    trees = wheels.fetch(lock.wheel_packages("conda_client"), "3.10", None, lock.platform)
    sys.path[:0] = [str(tree / "site-packages") for tree in trees]
    importlib.import_module("rattler.package_streaming")
    return importlib.import_module("rattler")


def channel() -> str:
    return os.environ.get("FATWOOD_CONDA_CHANNEL") or "conda-forge"


def _entry(package: Package) -> Path:
    return store.entry(package.name, package.sha256, _LAYOUT)


def _unpack(package: Package, folder: Path) -> None:
    store.progress(f"fetching {package.name} {package.version}")
    client = rattler()
    url = f"{client.Channel(channel()).base_url.rstrip('/')}/{package.file}"
    with tempfile.TemporaryDirectory(dir=folder) as downloads:
        archive = Path(downloads) / Path(package.file).name
        try:
            asyncio.run(
                client.package_streaming.download_to_path(
                    client.Client.default_client(), url, archive
                )
            )
        except (OSError, RuntimeError) as error:
            if re.search(r"\b40[34]\b", str(error)):
                raise UserError(
                    f"the conda-forge channel has no {package.file}. Name a mirror that has it "
                    f"in FATWOOD_CONDA_CHANNEL, or run {UPDATE}."
                ) from error
            raise UserError(
                f"cannot reach the conda-forge channel for {package.file}. Check the network, "
                "or name a mirror in FATWOOD_CONDA_CHANNEL."
            ) from error
        store.verify(archive, package.sha256)
        client.package_streaming.extract(archive, folder)
    if (folder / "info/licenses").is_dir():
        (folder / "licences").mkdir()
        (folder / "info/licenses").rename(folder / "licences" / package.name)
    shutil.rmtree(folder / "info", ignore_errors=True)


def fetch(packages: Sequence[Package]) -> list[Path]:
    """Returns the store's folder of each package."""

    def one(package: Package) -> Path:
        return store.ensure(_entry(package), functools.partial(_unpack, package))

    if not all(_entry(package).is_dir() for package in packages):
        rattler()
    pool = ThreadPoolExecutor(4)
    try:
        return list(pool.map(one, packages))
    finally:
        pool.shutdown(cancel_futures=True)


def merge(packages: Sequence[Package], prefix: Path) -> None:
    """Links the files of all the packages into one prefix."""
    for tree in fetch(packages):
        store.link_tree(tree, prefix)


def copy_licences(packages: Sequence[Package], target: Path) -> None:
    """Gives each package's licence texts a folder of its name. Some have none of their own."""
    target.mkdir(parents=True, exist_ok=True)
    for tree in fetch(packages):
        store.link_resolved(tree / "licences", target)


@contextlib.contextmanager
def _prefix(packages: Sequence[Package], near: Path) -> Iterator[Path]:
    near.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=near) as name:
        merge(packages, Path(name))
        yield Path(name)


def select(packages: Sequence[Package], places: Mapping[str, str], target: Path) -> None:
    """Lays out those files of the packages whose path matches a pattern, at its replacement.

    Symbolic links become hard links: Bazel's caches refuse links inside an input folder.
    """
    patterns = [(re.compile(pattern), to) for pattern, to in places.items()]
    with _prefix(packages, target) as prefix:
        for folder, _, names in os.walk(prefix):
            for name in names:
                source = os.path.join(folder, name)
                relative = source[len(str(prefix)) + 1 :]
                for pattern, to in patterns:
                    if (match := pattern.fullmatch(relative)) and os.path.isfile(source):
                        place = target / match.expand(to)
                        place.parent.mkdir(parents=True, exist_ok=True)
                        store.link_file(os.path.realpath(source), place)

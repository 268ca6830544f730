"""Unpacks locked wheels into the store.

A wheel becomes `site-packages/`, and `include/` for the C++ headers of torch and NVIDIA's
libraries, which compiles take without the rest.
"""

import csv
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import platforms
from tools.errors import UserError
from tools.fetch import bytecode, pip, source_wheels, store
from tools.fetch.lockfile import Package
from tools.platforms import Platform

_LAYOUT = "1"  # Part of the store's keys: raise it when `unpack` changes.
_CUDA_LIBRARY = re.compile(
    r"nvidia-(?:cu(?:blas|dnn|fft|file|rand|solver|sparse|sparselt)|nccl|nv(?:jitlink|shmem|tx|vm)"
    r"|cuda-(?:cccl|crt|cupti|nvcc|nvrtc|runtime))(?:-cu\d+)?"
)
_PLACES = [
    (re.compile(r"torch/include/(.*)"), r"include/torch/\1"),
    (re.compile(r"nvidia/[^/]+/include/(.*)"), r"include/cuda/\1"),
    (re.compile(r"[^/]+\.data/(?:purelib|platlib)/(.*)"), r"site-packages/\1"),
    (re.compile(r"[^/]+\.data/(.*)"), r"\1"),
    (re.compile(r"(.*)"), r"site-packages/\1"),
]


def fetch(
    packages: Sequence[Package],
    python_version: str,
    python: Path | None,
    platform: Platform = platforms.HOST,
) -> list[Path]:
    """Returns the store's folder of each wheel. `python`, if given, makes its `.pyc` files."""
    return list(fetch_by_name(packages, python_version, python, platform).values())


def fetch_by_name(
    packages: Sequence[Package], python_version: str, python: Path | None, platform: Platform
) -> dict[str, Path]:
    def one(package: Package) -> Path:
        # CUDA's libraries hold no Python to speak of, so all interpreters share their gigabytes.
        compiler = None if _CUDA_LIBRARY.fullmatch(package.name) else python
        built = _built(package, python_version, python, platform) if package.source else None

        def fill(folder: Path) -> None:
            if built:
                unpack(built, folder)
            else:
                store.progress(f"fetching {package.name} {package.version}")
                with tempfile.TemporaryDirectory(dir=folder) as downloads:
                    options = pip.target_options(python_version, platform)
                    unpack(pip.download(package, Path(downloads), options), folder)
            if compiler and (folder / "site-packages").is_dir():
                bytecode.compile_tree(compiler, folder / "site-packages")

        # A requirements file lists the sums of several files, and a lock may have fetched ours.
        pyc = python_version if compiler else ""
        entries = [
            store.entry(package.name, sha256 + package.source, pyc, _LAYOUT)
            for sha256 in (package.sha256, *package.sha256.split())
        ]
        return store.ensure(next(filter(Path.is_dir, entries), entries[0]), fill)

    # torch takes longest, so it starts first.
    ordered = sorted(packages, key=lambda package: package.name != "torch")
    pool = ThreadPoolExecutor(min(8, (os.cpu_count() or 1) + 1))
    try:
        return dict(zip([p.name for p in ordered], pool.map(one, ordered), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def _built(package: Package, version: str, python: Path | None, platform: Platform) -> Path:
    wheel = source_wheels.build(package, python or Path(sys.executable), version)
    if platform != platforms.HOST and not wheel.name.endswith("-any.whl"):
        raise UserError(
            f"{package.name} has no wheel for {platform.title}, and has code to compile, which "
            "pip can do only for this machine. Require a release that has a wheel."
        )
    return wheel


def unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            if member.is_dir():
                continue
            if member.filename.startswith("/") or ".." in member.filename.split("/"):
                raise UserError(
                    f"{wheel.name} has a file outside its own folder, {member.filename!r}. "
                    "Lock another release of it."
                )
            target = folder / _place(member.filename)
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("wb") as output:
                shutil.copyfileobj(source, output, 1 << 20)
            # Read-only, because every workspace shares the file.
            target.chmod(0o555 if member.external_attr >> 16 & 0o111 else 0o444)


def _place(name: str) -> str:
    return next(match.expand(to) for pattern, to in _PLACES if (match := pattern.fullmatch(name)))


def merge(trees: Sequence[Path], part: str, target: Path) -> None:
    """Links one part, such as `site-packages`, of several unpacked wheels into `target`."""
    target.mkdir(parents=True, exist_ok=True)
    for tree in trees:
        if (tree / part).is_dir():
            store.link_tree(tree / part, target)


def install(trees: Sequence[Path], site_packages: Path) -> None:
    """Links the wheels' files to where pip would put them.

    That includes their headers, which `torch.compile` looks for beside torch's own modules.
    """
    merge(trees, "site-packages", site_packages)
    for tree in (tree for tree in trees if (tree / "include").is_dir()):
        for record in tree.glob("site-packages/*.dist-info/RECORD"):
            for name, *_ in filter(None, csv.reader(record.read_text("utf-8").splitlines())):
                place = _place(name)
                is_inside = ".." not in name.split("/")
                if is_inside and place.startswith("include/") and (tree / place).is_file():
                    (site_packages / name).parent.mkdir(parents=True, exist_ok=True)
                    store.link_file(tree / place, site_packages / name)

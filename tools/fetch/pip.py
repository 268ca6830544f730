"""Reaches the Python package index through the machine's pip, so that its mirrors apply."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import apt, apt_sources, debian_lock, store
from tools.fetch.lockfile import UPDATE, Package
from tools.platforms import Platform

_DEBIAN_PACKAGE = "python3-pip-whl"
_NO_NETWORK = re.compile(
    r"NewConnectionError|ConnectTimeout|ReadTimeout|ProxyError|SSLError|connection broken"
)


@functools.cache
def _command() -> list[str]:
    installed = [sys.executable, "-E", "-m", "pip"]
    if importlib.util.find_spec("pip") or _succeeds([*installed, "--version"]):
        return installed
    if not apt_sources.mirrors():
        raise UserError(f"{sys.executable} has no pip. {_how_to_install()}")
    # Debian's python3 comes without pip, which runs as well straight from its wheel.
    locked = debian_lock.read().packages[_DEBIAN_PACKAGE]
    root = store.ensure(store.entry("pip", locked.sha256), _unpack_from_debian)
    return [sys.executable, "-E", str(next(root.rglob("pip-*.whl")) / "pip")]


def _unpack_from_debian(folder: Path) -> None:
    if notice := apt.unpack([_DEBIAN_PACKAGE], folder):
        store.progress(notice)


def _how_to_install() -> str:
    """Ubuntu refuses ensurepip for its own Python, and ships it apart for virtual environments."""
    ensurepip = f"`{sys.executable} -m ensurepip`"
    if sys.base_prefix != "/usr" or not shutil.which("apt-get"):
        return f"Run {ensurepip}, or install your system's package of pip."
    if sys.prefix == sys.base_prefix:
        return "Run `sudo apt-get install python3-pip`."
    package = f"python3.{sys.version_info.minor}-venv"
    return f"Run `sudo apt-get install {package}`, and then {ensurepip}."


def _succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def target_options(python_version: str, platform: Platform) -> list[str]:
    """Options that choose wheels for that Python and platform, whatever runs pip."""
    return [
        "--only-binary=:all:",
        f"--python-version={python_version}",
        *(f"--platform={tag}" for tag in platform.wheel_tags),
    ]


def run(
    arguments: Sequence[str],
    subject: str,
    python: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """Runs pip, under `python` if given, and turns its failures into one message."""
    result = subprocess.run(
        [*_command(), *([f"--python={python}"] if python else []), *arguments, "--no-input"],
        env={**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1", **(env or {})},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        raise UserError(_explain(result.stderr, subject))
    return result.stdout


def is_offline(error: UserError) -> bool:
    return str(error).startswith("cannot reach")


def _explain(log: str, subject: str) -> str:
    if got := re.search(r"Expected sha256 (\w+)\s+(?:Expected +or \w+\s+)*Got\s+(\w+)", log):
        return (
            f"wrong checksum for {subject}: the lock has {got[1]}, the download has {got[2]}. "
            "Check the mirror, or restore the lock."
        )
    if _NO_NETWORK.search(log):
        return (
            f"cannot reach the Python package index for {subject}. Check the network, or name "
            "a mirror in pip's configuration or in PIP_INDEX_URL."
        )
    if missing := re.search(r"No matching distribution found for (\S+)", log):
        return (
            f"the Python package index has no {missing[1]} for this platform. Point pip at an "
            f"index that has it, or choose another version and run {UPDATE}."
        )
    causes = [line for line in log.splitlines() if line.strip() and not line.startswith("WARNING")]
    return f"pip failed on {subject}:\n" + "\n".join(causes[-12:])


def download(
    package: Package,
    folder: Path,
    options: Sequence[str],
    python: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Path:
    """Downloads the one file of `package` that has the locked checksum into an empty folder."""
    pin = f"{package.name}=={package.version}"
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as requirements:
        print(pin, *(f"--hash=sha256:{each}" for each in package.sha256.split()), file=requirements)
        requirements.flush()
        arguments = ["download", "--no-deps", "--no-cache-dir", f"--dest={folder}", *options]
        # The lock alone decides the version, and a constraints file could only contradict it.
        env = {"PIP_CONSTRAINT": os.devnull, **(env or {})}
        run([*arguments, "--require-hashes", "-r", requirements.name], pin, python, env)
    (archive,) = folder.iterdir()
    return archive

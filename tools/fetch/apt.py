"""Downloads locked Debian packages with the machine's apt, without root."""

import email
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from tools.errors import UserError
from tools.fetch import apt_sources, debian_lock, store
from tools.fetch.debian_lock import Lock, Package

_T = TypeVar("_T")

_TRUST = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
# apt's own user could not write to our folders.
_AS_CALLER = "-oAPT::Sandbox::User=root"
_WITHOUT_DEBIAN = "FATWOOD_MODULES=registry"


def unpack(names: Sequence[str], target: Path, lock: Lock | None = None) -> str:
    """Unpacks packages of the lock, by default that of Bazel's modules, under `target`.

    Mirrors drop a file soon after its suite replaces it. The suite's signed index then names a
    stand-in, so that an old checkout still starts.

    Returns:
        What the user must be told about stand-ins, or nothing if all is as locked.
    """
    lock = lock or debian_lock.read()
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        folder = Path(scratch).absolute()
        stand_ins = _from_any_mirror(lambda mirror: _download_all(mirror, lock, names, folder))
        for name in names:
            _run(["dpkg", "-x", str(folder / f"{name}.deb"), str(target)], f"unpack {name}")
    if not stand_ins:
        return ""
    changes = ", ".join(
        f"{package.name} {package.version} in place of {lock.packages[package.name].version}"
        for package in stand_ins
    )
    return (
        f"using {changes}, which the Debian mirror no longer has. To lock what is in use, run "
        f"{debian_lock.UPDATE}. {_ways_out(lock)}"
    )


def current(suite: str, names: Sequence[str]) -> dict[str, Package]:
    """Those of the packages that the suite has today."""
    return _from_any_mirror(lambda mirror: _read_index(mirror, suite, names))


def _ways_out(lock: Lock) -> str:
    return (
        f"For the locked files, set FATWOOD_DEBIAN_MIRROR to a snapshot of Debian from "
        f"{lock.date}. For Bazel's central registry, set {_WITHOUT_DEBIAN}."
    )


def _from_any_mirror(action: Callable[[str], _T]) -> _T:
    errors = []
    for mirror in apt_sources.mirrors():
        try:
            return action(mirror)
        except UserError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise UserError(
        "apt has no Debian mirror here. Name one in FATWOOD_DEBIAN_MIRROR, or set "
        f"{_WITHOUT_DEBIAN} to use Bazel's central registry."
    )


def _download_all(mirror: str, lock: Lock, names: Sequence[str], folder: Path) -> list[Package]:
    """Returns the packages that stand in for locked ones."""
    index: dict[str, Package] | None = None
    stand_ins = []
    for locked in (lock.packages[name] for name in names):
        archive, package = folder / f"{locked.name}.deb", locked
        try:
            _download(mirror, locked, archive)
        except UserError:
            if index is None:
                index = _read_index(mirror, lock.suite, names)
            package = _successor(locked, index, lock)
            _download(mirror, package, archive)
        store.verify(archive, package.sha256)
        if package != locked:
            stand_ins.append(package)
    return stand_ins


def _successor(locked: Package, index: dict[str, Package], lock: Lock) -> Package:
    found = index.get(locked.name)
    if found is None:
        raise UserError(f"Debian {lock.suite} no longer has {locked.name}. {_ways_out(lock)}")
    if found.version == locked.version:
        return locked
    if subprocess.call(["dpkg", "--compare-versions", found.version, "gt", locked.version]):
        raise UserError(
            f"the Debian mirror has {locked.name} {found.version}, which is older than the locked "
            f"{locked.version}. Update the mirror. {_ways_out(lock)}"
        )
    return found


def _download(mirror: str, package: Package, archive: Path) -> None:
    archive.unlink(missing_ok=True)
    helper = ["/usr/lib/apt/apt-helper", _AS_CALLER, "download-file"]
    _run([*helper, f"{mirror}/{package.file}", str(archive)], f"download {package.file}")


def _read_index(mirror: str, suite: str, names: Sequence[str]) -> dict[str, Package]:
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        (state / "lists/partial").mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [{_TRUST}] {mirror} {suite} main\n")
        settings = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": state / "lists",
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Acquire::Languages": "none",
            "APT::Update::Error-Mode": "any",
        }
        options = [_AS_CALLER, *(f"-o{key}={value}" for key, value in settings.items())]
        _run(["apt-get", "-qq", *options, "update"], f"read the index of Debian {suite}")
        # It fails if the suite has none of them, which is an answer too.
        command = ["apt-cache", *options, "--no-all-versions", "show", *names]
        shown = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    records = [email.message_from_string(text) for text in shown.split("\n\n") if text.strip()]
    fields = ("Package", "Version", "SHA256", "Filename")
    return {record["Package"]: Package(*(record[key] for key in fields)) for record in records}


def _run(command: list[str], purpose: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        cause = next(iter(result.stderr.strip().splitlines()), "no message")
        raise UserError(
            f"could not {purpose} ({cause}). Check the network and apt's mirror, or set "
            f"{_WITHOUT_DEBIAN}."
        )

"""Downloads packages of Debian's testing suite from the machine's own mirror, without root."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from tools.errors import UserError

SUITE = "forky"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@functools.cache
def mirror() -> str | None:
    """The Debian mirror in apt's configuration, if there is one. No request is made."""
    if not (shutil.which("apt-get") and shutil.which("dpkg") and _KEYRING.exists()):
        return None
    release = Path("/etc/os-release").read_text().splitlines()
    if "ID=debian" not in release:
        return None
    codename = next((x.split("=")[1] for x in release if x.startswith("VERSION_CODENAME=")), "")
    listing = _run(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"],
        "list apt's sources",
    )
    for suite, uri in (line.split(maxsplit=1) for line in listing.splitlines() if " " in line):
        if suite in (codename, "oldstable", "stable", "testing", "unstable", "sid"):
            return uri
    return None


def unpack(minimum_versions: dict[str, str], target: Path) -> None:
    """Unpacks the named packages under `target`. apt checks signatures and checksums.

    The suite moves, so versions are bounded from below and not pinned.
    """
    source = mirror()
    if source is None:
        raise UserError(
            f"{', '.join(minimum_versions)} must come from Debian, but apt has no Debian mirror "
            "here. Set FATWOOD_MODULES=registry to use Bazel's central registry."
        )
    with tempfile.TemporaryDirectory(dir=target) as name:
        state = Path(name)
        (state / "lists/partial").mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {source} {SUITE} main\n")
        options = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": state / "lists",
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Acquire::Languages": "none",
            "APT::Sandbox::User": "root",
            "APT::Update::Error-Mode": "any",
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
        _run([*apt, "update"], f"read the index of Debian {SUITE}")
        _run([*apt, "download", *minimum_versions], f"download from Debian {SUITE}", cwd=state)
        for package, minimum in minimum_versions.items():
            (archive,) = state.glob(f"{package}_*.deb")
            version = _run(["dpkg", "-f", str(archive), "Version"], f"read {archive.name}").strip()
            if subprocess.call(["dpkg", "--compare-versions", version, "ge", minimum]):
                raise UserError(
                    f"Debian {SUITE} has {package} {version}, and {minimum} or later is needed. "
                    "Update the mirror, or set FATWOOD_MODULES=registry."
                )
            _run(["dpkg", "-x", str(archive), str(target)], f"unpack {archive.name}")


def _run(command: list[str], purpose: str, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode:
        cause = next(iter(result.stderr.strip().splitlines()), "no message")
        raise UserError(
            f"could not {purpose} ({cause}). Check the network and apt's mirror, or set "
            "FATWOOD_MODULES=registry."
        )
    return result.stdout

"""Finds Debian's mirror among apt's sources, without a request."""

import functools
import os
import platform
import shutil
import subprocess

from tools.errors import UserError

_ALIASES = ("oldoldstable", "oldstable", "stable", "testing", "unstable", "sid")


@functools.cache
def mirrors() -> list[str]:
    """The addresses that may be Debian's, the likeliest first.

    Third parties name their suites as Debian does, and only a download tells them apart for sure.
    """
    if not shutil.which("apt-get"):
        return []
    if chosen := os.environ.get("FATWOOD_DEBIAN_MIRROR", "").strip():
        return [chosen.rstrip("/")]
    release = platform.freedesktop_os_release()
    if release["ID"] != "debian":
        return []
    suites = _suites_by_address()
    names = {release.get("VERSION_CODENAME"), *_ALIASES}

    def signs_of_debian(address: str) -> tuple[bool, bool]:
        has_updates = any(suite.endswith("-updates") for suite in suites[address])
        return has_updates, address.endswith("/debian")

    candidates = [address for address in suites if suites[address] & names]
    return sorted(candidates, key=signs_of_debian, reverse=True)


def _suites_by_address() -> dict[str, set[str]]:
    fields = "$(COMPONENT)\t$(RELEASE)\t$(REPO_URI)"
    command = ["apt-get", "indextargets", "--no-release-info", "--format", fields]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise UserError(
            f"apt cannot read its sources ({' '.join(result.stderr.split())}). Correct them, or "
            "set FATWOOD_MODULES=registry."
        )
    suites: dict[str, set[str]] = {}
    for component, suite, address in (line.split("\t") for line in result.stdout.splitlines()):
        if component == "main":
            suites.setdefault(address.rstrip("/"), set()).add(suite)
    return suites

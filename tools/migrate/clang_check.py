"""Finds the options that only gcc knows, since setup.py is written for gcc."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tools import platforms
from tools.fetch import compilers, lockfile
from tools.migrate.extension import Extension
from tools.migrate.report import Report
from tools.update_locks.main import TOOLCHAIN_LOCK


def drop_unknown_options(extensions: Sequence[Extension], scratch: Path, report: Report) -> None:
    """Takes those -f, -m and -W options that clang refuses out of the extensions."""
    options = {option for extension in extensions for option in extension.cxx}
    options = {option for option in options if option.startswith(("-f", "-m", "-W"))} - {"-fopenmp"}
    if not options:
        return
    compilers.lay_out(lockfile.read(TOOLCHAIN_LOCK), platforms.HOST, scratch)
    command = [str(scratch / "clang/bin/clang"), "--no-default-config", "-fsyntax-only", "-xc++"]
    for option in sorted(options):
        result = subprocess.run(
            [*command, option, os.devnull], capture_output=True, text=True, check=False
        )
        if any(word in result.stderr for word in ("unknown", "unsupported", "not supported")):
            report.dropped(
                option, 'clang lacks this. If it matters, add it to copts with pch = "none".'
            )
            for extension in extensions:
                extension.cxx = [other for other in extension.cxx if other != option]

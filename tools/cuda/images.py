"""Turns PTX into machine code, and describes both to `fatbinary`."""

import argparse
import os
import re
import subprocess
from collections.abc import Sequence


def copy_reproducibly(source: str, target: str) -> None:
    """Copies PTX, with nothing in the `.file` lines of `-lineinfo` that depends on the checkout.

    Their paths become relative, and they get a date, for which ptxas would take the file's own.
    """

    def settle(match: re.Match[bytes]) -> bytes:
        path = match[2]
        for here in (os.getcwdb(), b"/proc/self/cwd"):
            path = path.removeprefix(here + b"/")
        size = os.path.getsize(path) if os.path.isfile(path) else 0
        return b'%s"%s", 1, %d' % (match[1], path, size)

    with open(source, "rb") as handle:
        ptx = handle.read()
    with open(target, "wb") as output:
        output.write(re.sub(rb'(\n\s*\.file\s+\d+\s+)"(.*)".*', settle, ptx))


def assemble(options: argparse.Namespace, flags: Sequence[str]) -> bool:
    """Makes the cubin from the PTX, unless the architecture is wanted as PTX alone."""
    if not options.cubin:
        return True
    ptxas = f"{options.toolkit}/bin/ptxas"
    command = [ptxas, *flags, *options.ptxas_flag, options.output, "-o", options.cubin]
    return subprocess.call(command) == 0


def fatbinary_flags(images: Sequence[str]) -> list[str]:
    """`images` are written KIND:ARCHITECTURE:PATH, where the kind is elf or ptx."""
    parts = (image.split(":", 2) for image in images)
    return [f"--image3=kind={kind},sm={arch},file={path}" for kind, arch, path in parts]

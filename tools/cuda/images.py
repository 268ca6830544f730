"""Turns PTX into machine code, and describes both to `fatbinary`."""

import argparse
import os
import re
import subprocess
from collections.abc import Sequence


def make_paths_relative(source: str, target: str) -> None:
    """Copies PTX, without the working folder that `-lineinfo` puts in its `.file` lines."""
    with open(source, "rb") as handle:
        ptx = handle.read()
    here = b"|".join(re.escape(os.fsencode(path)) for path in (os.getcwd(), "/proc/self/cwd"))
    with open(target, "wb") as handle:
        handle.write(re.sub(rb'(\.file\s+\d+\s+")(?:' + here + rb")/", rb"\1", ptx))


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

"""Precompiles one tier of torch's headers, and writes the manifest that says who may use it."""

import argparse
import json
import os
import re
import subprocess
from collections.abc import Sequence

from tools.compile import depfile, pch
from tools.compile import flags as command_line
from tools.compile.unit import scratch_folder

_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"')
_WORD_BYTES = bytes(c if c == 95 or bytes([c]).isalnum() else 32 for c in range(256))


def _words(paths: Sequence[str]) -> set[bytes]:
    words: set[bytes] = set()
    for path in paths:
        with open(path, "rb") as handle:
            words.update(_COMMENT_OR_STRING.sub(b" ", handle.read()).translate(_WORD_BYTES).split())
    return words


def _macros(command: Sequence[str]) -> set[str]:
    listing = subprocess.check_output([*command, "-E", "-dM", os.devnull], text=True)
    return set(re.findall(r"^#define (\w+)", listing, re.MULTILINE))


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("header", "output", "compiler", "torch_include", "language"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--base", action="append", default=[], help="the smaller tiers")
    parser.add_argument("--flag", action="append", default=[])
    options = parser.parse_args(argv)

    compiler = [options.compiler, *options.flag, "-x", options.language]
    base = ["-include-pch", options.base[-1]] if options.base else []
    with scratch_folder(options.output) as scratch:
        emit = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-Xclang"]
        emit += ["-emit-pch", "-S", "-MD", "-MF", f"{scratch}/deps.d", "-o", options.output]
        if subprocess.call([*compiler, *base, *emit, options.header]):
            return 1
        files = set(depfile.read(f"{scratch}/deps.d")) - {*options.base}

    root = f"{options.torch_include}/torch/"
    known = {root + header for path in options.base for header in pch.Tier(path).headers}
    added = sorted(files - known)
    macros = _macros([*compiler, "-include-pch", options.output]) - _macros([*compiler, *base])
    manifest = {
        "name": os.path.basename(options.header).removesuffix(".h"),
        "command_line_macros": command_line.macros(options.flag),
        "words": f" {b' '.join(sorted(_words(added))).decode()} ",
        "macros": f" {' '.join(sorted(macros))} ",
        "headers": [path.removeprefix(root) for path in added if path.startswith(root)],
    }
    with open(pch.manifest_path(options.output), "w") as handle:
        json.dump(manifest, handle)
    return 0

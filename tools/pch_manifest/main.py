"""Writes the manifest of a precompiled header, from which a compile tells whether it may use it."""

import argparse
import json
import os
import re
import subprocess
from collections.abc import Sequence

from tools.compile import depfile, pch
from tools.compile import flags as command_line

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
    for name in ("pch", "depfile", "compiler", "torch_include"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--base", action="append", default=[], help="the smaller tiers")
    parser.add_argument("--flag", action="append", default=[])
    options = parser.parse_args(argv)

    root = f"{options.torch_include}/torch/"
    known = {root + header for path in options.base for header in pch.Tier(path).headers}
    added = sorted(set(depfile.read(options.depfile)) - known - {*options.base})
    compiler = [options.compiler, *options.flag]
    base = ["-include-pch", options.base[-1]] if options.base else []
    macros = _macros([*compiler, "-include-pch", options.pch]) - _macros([*compiler, *base])
    manifest = {
        "command_line_macros": command_line.macros(options.flag),
        "words": f" {b' '.join(sorted(_words(added))).decode()} ",
        "macros": f" {' '.join(sorted(macros))} ",
        "headers": [path.removeprefix(root) for path in added if path.startswith(root)],
    }
    with open(pch.manifest_path(options.pch), "w") as handle:
        json.dump(manifest, handle)
    return 0

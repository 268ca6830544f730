"""Gathers packages into one folder, with their checksums and a report of their sizes."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from tools.package import sizes
from tools.package.contents import Contents


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label", required=True)
    parser.add_argument("--output", type=Path, required=True)
    for name in ("file", "sizes"):
        parser.add_argument(f"--{name}", action="append", default=[])
    options = parser.parse_args(argv)

    contents = Contents(options.label)
    for path in options.file:
        contents.copy(os.path.basename(path), path)
    contents.write("SHA256SUMS", "".join(f"{file.sha256}  {name}\n" for name, file in contents))
    contents.write("SIZES.md", sizes.report(options.sizes))
    for name, file in contents:
        (options.output / name).parent.mkdir(parents=True, exist_ok=True)
        (options.output / name).write_bytes(file.data)
    return 0

"""Holds packages to their limits, and reports their sizes."""

import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError

_MB = 1 << 20  # As PyPI counts.
_LISTED = 8


def check(label: str, name: str, size: int, limit_mb: int, parts: dict[str, int]) -> None:
    if size > limit_mb * _MB:
        largest = sorted(parts.items(), key=lambda part: (-part[1], part[0]))[:_LISTED]
        raise UserError(
            f"{label}: {name} is {size / _MB:.2f} MB, and max_size_mb is {limit_mb}. Raise that, "
            "or make it smaller, as with fewer --cuda_archs. Its largest parts, compressed:\n"
            + "\n".join(f"{part / _MB:10.2f} MB  {path}" for path, part in largest)
        )


def check_library(label: str, name: str, size: int, limit_mb: int) -> None:
    if limit_mb and size > limit_mb * _MB:
        raise UserError(
            f"{label}: {name} is {size / _MB:.2f} MB once stripped, and max_library_mb is "
            f"{limit_mb}. Raise that, or make it smaller."
        )


def check_archives(
    label: str, archives: Sequence[str], limit_mb: int, files: dict[str, bytes]
) -> None:
    for archive in archives:
        size = os.path.getsize(archive)
        if size > limit_mb * _MB:
            parts = {path: len(zlib.compress(data)) for path, data in files.items()}
            check(label, os.path.basename(archive), size, limit_mb, parts)


def record(output: str, variant: str, limit_mb: int, sizes: dict[str, int]) -> None:
    rows = [
        {"package": n, "variant": variant, "bytes": s, "max_size_mb": limit_mb}
        for n, s in sizes.items()
    ]
    Path(output).write_text(json.dumps(rows, indent=1) + "\n")


def report(records: Sequence[str]) -> str:
    lines = ["| Package | Variant | MB | Limit |", "| --- | --- | ---: | ---: |"]
    for row in (row for path in records for row in json.loads(Path(path).read_text())):
        lines.append(
            f"| {row['package']} | {row['variant']} | {row['bytes'] / _MB:.2f} | "
            f"{row['max_size_mb']} |"
        )
    return "\n".join(lines) + "\n"

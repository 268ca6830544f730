"""Prepares torch's headers for the compile step, next to the originals."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

from tools.compile import lean, pch

_API = "torch/csrc/api/include/"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)
TIERS = Path(__file__).parents[2] / "rules/compile/tiers"


def prepare(include: Path) -> None:
    """Adds `pybind11/`, `lean/` and `tiers.json` to a folder that has torch's headers."""
    (include / "tiers.json").write_text(json.dumps(tier_table(include / "torch")))

    # In a folder of its own, torch's pybind11 can be searched before any other copy.
    (include / "pybind11").mkdir()
    (include / "torch/pybind11").rename(include / "pybind11/pybind11")

    (include / "lean/torch").mkdir(parents=True)
    for name in lean.UMBRELLAS:
        folder = "" if (include / "torch" / name).exists() else _API
        includes = _INCLUDE.findall((include / "torch" / folder / name).read_text())
        (include / "lean" / name).write_text(lean.overlay(name, includes))


def tier_table(root: Path) -> pch.TierTable:
    """Which headers each precompiled tier is made of, and which headers lead to those."""
    includers: dict[str, set[str]] = defaultdict(set)
    for folder, _, names in os.walk(root):
        for name in names:
            path = Path(folder, name)
            header = str(path.relative_to(root)).removeprefix(_API)
            for included in _INCLUDE.findall(path.read_text(errors="replace")):
                includers[included.removeprefix(_API)].add(header)
    # This one depends on a macro, which the compile step looks at.
    includers["torch/extension.h"].discard("torch/torch.h")

    tiers = {path.stem: _INCLUDE.findall(path.read_text()) for path in sorted(TIERS.glob("*.h"))}
    parts = sorted({part for tier in tiers.values() for part in tier})
    reaches: dict[str, int] = defaultdict(int)
    for index, part in enumerate(parts):
        pending = [part]
        while pending:
            header = pending.pop()
            if not reaches[header] >> index & 1:
                reaches[header] |= 1 << index
                pending.extend(includers[header])
    return {
        "tiers": {name: sum(1 << parts.index(p) for p in tier) for name, tier in tiers.items()},
        "reaches": dict(sorted(reaches.items())),
    }

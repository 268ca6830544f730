"""Prepares torch's headers for the compile step, next to the originals."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tools.compile import lean, operators, pch
from tools.fetch import store

_API = "torch/csrc/api/include/"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)
TIERS = Path(__file__).parents[2] / "rules/compile/tiers"


def prepare(include: Path) -> None:
    """Adds what the shortcuts need to a folder that has torch's headers, in `torch/`."""
    root = include / "torch"
    includers = _includers(root)
    (include / "tiers.json").write_text(json.dumps(_tier_table(includers)))
    users = [
        name if (root / name).exists() else _API + name
        for name in _leading_to(operators.LISTS, includers)
    ]
    texts = {name: (root / name).read_text() for name in users if (root / name).exists()}
    operators.prepare(include, texts)

    # In a folder of its own, torch's pybind11 can be searched before any other copy.
    (include / "pybind11").mkdir()
    (include / "torch/pybind11").rename(include / "pybind11/pybind11")

    (include / "lean/torch").mkdir(parents=True)
    for name in lean.UMBRELLAS:
        folder = "" if (include / "torch" / name).exists() else _API
        includes = _INCLUDE.findall((include / "torch" / folder / name).read_text())
        (include / "lean" / name).write_text(lean.overlay(name, includes))


def add_numpy(site_packages: Sequence[Path], include: Path) -> None:
    """Adds `numpy/`, with its headers and Cython's declarations of them, if it is installed."""
    for package in (folder / "numpy" for folder in site_packages):
        for headers in package.glob("*core/include"):
            store.link_resolved(headers, include / "numpy")
        for path in package.rglob("*.pxd"):
            store.link_resolved(path, include / "numpy/numpy" / path.relative_to(package))


def _includers(root: Path) -> dict[str, set[str]]:
    """For each header, those that include it under any condition."""
    includers: dict[str, set[str]] = defaultdict(set)
    for folder, _, names in os.walk(root):
        for name in names:
            path = Path(folder, name)
            header = str(path.relative_to(root)).removeprefix(_API)
            for included in _INCLUDE.findall(path.read_text(errors="replace")):
                includers[included.removeprefix(_API)].add(header)
    # This one depends on a macro, which the compile step looks at.
    includers["torch/extension.h"].discard("torch/torch.h")
    return includers


def _leading_to(headers: Sequence[str], includers: dict[str, set[str]]) -> list[str]:
    """Those headers, and all that include one through any others."""
    found, pending = set(), list(headers)
    while pending:
        if (header := pending.pop()) not in found:
            found.add(header)
            pending.extend(includers[header])
    return sorted(found)


def tier_table(root: Path) -> pch.TierTable:
    """Which headers each precompiled tier is made of, and which headers lead to those."""
    return _tier_table(_includers(root))


def _tier_table(includers: dict[str, set[str]]) -> pch.TierTable:
    tiers = {path.stem: _INCLUDE.findall(path.read_text()) for path in sorted(TIERS.glob("*.h"))}
    parts = sorted({part for tier in tiers.values() for part in tier})
    reaches: dict[str, int] = defaultdict(int)
    for index, part in enumerate(parts):
        for header in _leading_to([part], includers):
            reaches[header] |= 1 << index
    return {
        "tiers": {name: sum(1 << parts.index(p) for p in tier) for name, tier in tiers.items()},
        "reaches": dict(sorted(reaches.items())),
    }

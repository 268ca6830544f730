"""Chooses the precompiled header for one file.

The headers form a chain of tiers, each extending the one before. A file gets the largest tier
that it includes in full anyway, and that nothing ahead of those includes could have changed.
"""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tools.compile import flags as command_line
from tools.compile import operators
from tools.compile.scan import Kind, Scan

# Masks of bits: "tiers" has the headers of each tier, and "reaches" those that a header leads to.
TierTable = dict[str, dict[str, int]]

# Tier: the lean parts that it holds. It is of no use to a file that needs none of them.
_PARTS = {"python": {"python"}, "full": {"nn", "optim", "data"}}


def manifest_path(pch: str) -> str:
    return pch + ".json"


def _name(pch: str) -> str:
    return os.path.basename(pch).removesuffix(".pch")


class Tier:
    """A precompiled header, and the manifest that was written with it."""

    def __init__(self, path: str) -> None:
        with open(manifest_path(path)) as handle:
            manifest = json.load(handle)
        self.path, self.name = path, _name(path)
        self.command_line_macros: dict[str, str | None] = manifest["command_line_macros"]
        # These three cover what this tier adds. Searching a string beats building a set.
        self._words: str = manifest["words"]
        self._macros: str = manifest["macros"]
        self.headers: list[str] = manifest["headers"]

    def mentions(self, word: str) -> bool:
        return f" {word} " in self._words

    def defines(self, macro: str) -> bool:
        return f" {macro} " in self._macros


@dataclass(frozen=True)
class Choice:
    tiers: list[Tier]  # The last is the one to use.
    obstacle: str | None = None  # Why a larger tier, which the file includes, was passed over.


def choose(
    chain: Sequence[str],
    table_path: str,
    scan: Scan,
    flags: Sequence[str],
    include_dirs: Sequence[str],
    unused_parts: set[str],
) -> Choice:
    if not chain:
        return Choice([])
    with open(table_path) as handle:
        table = json.load(handle)
    macros = command_line.macros(flags)
    defined = [name for name, value in macros.items() if value is not None]
    names = [_name(path) for path in chain]
    usable: list[Tier] = []
    for path, ahead in zip(
        chain, included_tiers(names, table, scan, defined, unused_parts), strict=False
    ):
        tier = Tier(path)
        obstacle = _obstacle([*usable, tier], ahead, macros) or _shadowed(tier, include_dirs)
        if obstacle:
            return Choice(usable, obstacle)
        usable.append(tier)
    return Choice(usable)


def included_tiers(
    names: Sequence[str],
    table: TierTable,
    scan: Scan,
    defined: Collection[str],
    unused_parts: set[str],
) -> Iterator[list[tuple[Kind, str]]]:
    """For each tier that the file includes and needs, smallest first, what it does before that."""
    reaches = table["reaches"]
    if "TORCH_API_INCLUDE_EXTENSION_H" in defined:
        reaches = reaches | {"torch/torch.h": reaches["torch/extension.h"]}
    needed = 0
    for name in names:
        needed |= table["tiers"][name]
        ahead = _events_ahead(scan, needed, reaches)
        if ahead is None or _PARTS.get(name, {""}) <= unused_parts:
            return
        yield ahead


def _events_ahead(
    scan: Scan, needed: int, reaches: Mapping[str, int]
) -> list[tuple[Kind, str]] | None:
    """What the file does before it has included all the `needed` headers, if it ever has."""
    reached = 0
    for index, (kind, subject) in enumerate(scan.events):
        if kind is Kind.INCLUDE:
            reached |= reaches.get(subject, 0)
            if not needed & ~reached:
                return scan.events[:index]
    return None


def _obstacle(
    tiers: Sequence[Tier], ahead: Sequence[tuple[Kind, str]], macros: Mapping[str, str | None]
) -> str | None:
    tier = tiers[-1]
    for name in sorted({*macros, *tier.command_line_macros} - {operators.WITHOUT}):
        if macros.get(name) != tier.command_line_macros.get(name) and tier.mentions(name):
            return f"its flags set {name}, which torch's headers read"
    for kind, subject in dict.fromkeys(ahead):
        if kind is Kind.BARRIER:
            return f"it has {subject} before a torch header"
        if kind is Kind.MACRO and any(each.mentions(subject) for each in tiers):
            return f"it sets {subject} before a torch header that reads it"
        if kind is Kind.TEST and any(each.defines(subject) for each in tiers):
            return f"it tests {subject} before a torch header that defines it"
    return None


def _shadowed(tier: Tier, include_dirs: Sequence[str]) -> str | None:
    tops = {header.partition("/")[0] for header in tier.headers}
    for folder in include_dirs:
        present = tops.intersection(os.listdir(folder)) if os.path.isdir(folder) else set()
        for header in tier.headers if present else ():
            if header.partition("/")[0] in present and os.path.isfile(f"{folder}/{header}"):
                return f"{folder}/{header} takes the place of torch's {header}"
    return None

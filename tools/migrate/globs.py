"""Writes a set of the project's files as globs that match those and no others."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tools.migrate.starlark import Call, Value, joined


def _under(root: Path, folder: str) -> Iterable[str]:
    for place, _, names in os.walk(root / folder, followlinks=True):
        yield from (os.path.relpath(os.path.join(place, name), root) for name in names)


def _pattern(file: str) -> str:
    """Nothing for a name that Bazel's `*.suffix` would not match."""
    name = os.path.basename(file)
    suffix = os.path.splitext(name)[1]
    return f"*{suffix}" if re.fullmatch(r"\.\w+", suffix) and not name.startswith(".") else ""


def exact(root: Path, files: Iterable[str], folders: Iterable[str]) -> Value:
    """Globs by ending under `folders`, and a list of the files that those miss."""
    outermost_first = sorted((f for f in folders if f and not re.search(r"[*?]", f)), key=len)
    wanted, listed = set(files), []
    patterns: dict[str, set[str]] = {}
    for file in sorted(wanted):
        folder = next((f for f in outermost_first if file.startswith(f + "/")), None)
        if folder and _pattern(file):
            patterns.setdefault(folder, set()).add(_pattern(file))
        else:
            listed.append(file)

    in_use = {str(parent) for file in wanted for parent in Path(file).parents}
    excluded = set()
    for folder, own in patterns.items():
        for file in _under(root, folder):
            if _pattern(file) in own and file not in wanted:
                unused = [parent for parent in Path(file).parents if str(parent) not in in_use]
                excluded.add(f"{unused[-1]}/**" if unused else file)
    include = sorted(
        f"{folder}/**/{pattern}" for folder in patterns for pattern in patterns[folder]
    )
    exclude = {"exclude": sorted(excluded)} if excluded else {}
    return joined([listed, Call("glob", [include], exclude) if include else []])


def compact(root: Path, files: Iterable[str]) -> Value:
    """Globs for the folders whose files with some ending are all among `files`, and the rest."""
    rest, patterns = set(files), []
    wanted = frozenset(rest)
    pairs = {(str(p), _pattern(f)) for f in rest if _pattern(f) for p in Path(f).parents[:-1]}
    for folder, pattern in sorted(pairs, key=lambda pair: (pair[0].count("/"), pair)):
        every = {file for file in _under(root, folder) if _pattern(file) == pattern}
        direct = {file for file in every if os.path.dirname(file) == folder}
        found = every if every <= wanted else direct
        # A folder above all of them would only widen the glob.
        is_tight = found and os.path.commonpath([*map(os.path.dirname, found)]) == folder
        if is_tight and len(found) > 1 and found <= rest and not re.search(r"[*?]", folder):
            patterns.append(f"{folder}/{'' if found == direct else '**/'}{pattern}")
            rest -= found
    return joined([sorted(rest), Call("glob", [sorted(patterns)]) if patterns else []])

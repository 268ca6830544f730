"""Reads the dependency files that compilers write, and checks them against what was declared."""

import os
import re
from collections.abc import Iterable, Sequence

from tools.errors import UserError


def read(path: str) -> list[str]:
    with open(path, errors="surrogateescape") as handle:
        text = handle.read().replace("\\\n", " ")
    prerequisites = re.split(r":(?:\s|$)", text, maxsplit=1)[1]
    names = re.findall(r"(?:\\[ #]|\S)+", prerequisites)
    return [_relative(re.sub(r"\\([ #])", r"\1", name).replace("$$", "$")) for name in names]


def _relative(path: str) -> str:
    return os.path.normpath(path.removeprefix("/proc/self/cwd/"))


def check_declared(
    source: str, used: Iterable[str], declared: Iterable[str], folders: Sequence[str], label: str
) -> None:
    """Fails if `source` read a file that is neither `declared` nor in one of `folders`.

    A sandbox hides most such files, but neither the host's own nor any when it is switched off.
    """
    known = {source, *declared, *folders}
    prefixes = tuple(folder.rstrip("/") + "/" for folder in known)
    missing = sorted({p for p in used if p not in known and not p.startswith(prefixes)})
    if missing:
        raise UserError(
            f"{label}: {source} includes {', '.join(missing)}, which the target does not "
            "declare. Add it to hdrs, or add its library to deps."
        )

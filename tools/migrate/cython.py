"""Writes the `cython_source` of a `.pyx` file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tools.migrate import globs
from tools.migrate.extension import Extension
from tools.migrate.starlark import Call, Value

_DECLARATIONS = (".pxd", ".pxi")


def name(source: str, extension: Extension) -> str:
    """That of the target and its file."""
    has_cxx = any(path.endswith((".cc", ".cpp", ".cxx")) for path in extension.sources)
    return source + (".cpp" if extension.is_cxx or has_cxx else ".c")


def _declarations(root: Path) -> list[str]:
    files = (str(path.relative_to(root)) for end in _DECLARATIONS for path in root.rglob(f"*{end}"))
    return sorted(file for file in files if not file.startswith((".", "build/")))


def headers(root: Path, source: str) -> list[str]:
    """The names of the C headers that its translation may include."""
    texts = ((root / file).read_text("utf-8", "replace") for file in [source, *_declarations(root)])
    return [n for text in texts for n in re.findall(r"""extern\s+from\s+["']<?([^"'>]+)""", text)]


def target(root: Path, source: str, extension: Extension, includes: Sequence[str]) -> Call:
    files = _declarations(root)
    # Cython tells a package from its __init__.py, and finds those of cimport under this folder.
    parts = extension.module.split(".")
    top = os.path.normpath(os.path.join(source, *[".."] * len(parts)))
    folders = list(dict.fromkeys([".", *([] if top.startswith("..") else [top]), *includes]))
    attributes: dict[str, Value] = {
        "name": name(source, extension),
        "src": source,
        "hdrs": globs.compact(root, files),
        "module_name": extension.module,
        "includes": folders if files and folders != ["."] else [],
        "directives": {key: str(value) for key, value in sorted(extension.cython.items())},
    }
    return Call("cython_source", [], {key: value for key, value in attributes.items() if value})

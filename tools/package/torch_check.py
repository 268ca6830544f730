"""Has a wheel's packages check torch's version before they load an extension.

No code of the extension can: under another torch, the loader refuses it for a missing symbol.
"""

import ast
import codecs

MODULE = "_torch_check"

_SOURCE = '''\
"""Refuses a torch that the extensions of this package were not built for."""

import torch

if not tuple(map(int, torch.__version__.split(".")[:2])) {condition}:
    raise ImportError(
        f"{{__package__}} was built for torch {built}, and this is torch {{torch.__version__}}. "
        "Install '{requirement}', or a build of this package for your torch."
    )
'''


def requirement(built: str, stable_since: str) -> str:
    return (
        f"torch>={stable_since}" if stable_since else f"torch=={'.'.join(built.split('.')[:2])}.*"
    )


def source(built: str, stable_since: str) -> str:
    minor = tuple(map(int, (stable_since or built).split(".")[:2]))
    return _SOURCE.format(
        condition=f"{'>=' if stable_since else '=='} {minor}",
        built=f"{stable_since} or later" if stable_since else built,
        requirement=requirement(built, stable_since),
    )


def add_to(init: bytes) -> bytes:
    """`init` with the check as the first thing that it does."""
    statement = f"from . import {MODULE}".encode()
    init = init.removeprefix(codecs.BOM_UTF8)
    module, lines = ast.parse(init), init.splitlines(keepends=True)
    must_lead = module.body[:1] if ast.get_docstring(module) is not None else []
    must_lead += [
        s for s in module.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"
    ]
    if must_lead:
        # On the same line, so that tracebacks still match the source.
        row, column = (must_lead[-1].end_lineno or 1) - 1, must_lead[-1].end_col_offset
        lines[row] = lines[row][:column] + b"; " + statement + lines[row][column:]
    else:
        row = next((i for i, line in enumerate(lines) if not line.startswith(b"#")), len(lines))
        lines.insert(row, b"\n" * (row == len(lines)) + statement + b"\n")
    return b"".join(lines)

"""Prints the op table as C++, as Python or as its page of the docs."""

import argparse
import json
from collections.abc import Iterator

from ops.table import OPS, Op

_NOTICE = "Generated from ops/table.py."


def _cpp() -> Iterator[str]:
    yield f'// {_NOTICE}\n#include "ops/table.h"\n\nnamespace fatwood::ops {{\n'
    yield "const Row kTable[] = {"
    for op in OPS:
        plain = (op.name, op.refused, op.cuda_only, op.aliases, op.squeezes)
        cells = ", ".join(map(json.dumps, plain))
        yield f"    {{{cells}, {{{', '.join(map(json.dumps, op.writes))}}}}},"
    yield "};\nconst size_t kTableSize = sizeof kTable / sizeof *kTable;\n\n}"


def _python() -> Iterator[str]:
    yield f'"""{_NOTICE}"""\n'
    for column in ("writes", "dense", "unguarded", "shaped_like", "as_view"):
        cells = {op.name: getattr(op, column) for op in OPS if getattr(op, column)}
        yield f"{column.upper()} = {cells!r}"


def _remarks(op: Op) -> Iterator[str]:
    def names(arguments: tuple[str, ...]) -> str:
        return ", ".join(f"`{name}`" for name in arguments)

    if op.refused:
        yield f"Refused: it {op.refused}."
    if op.cuda_only:
        yield "CUDA only."
    if op.aliases:
        yield "Returns views."
    if op.squeezes:
        yield "Its result's shape is checked on every run."
    if op.writes:
        yield f"Changes {names(op.writes)}."
    if op.dense:
        yield f"Gets {names(op.dense)} contiguous."
    if op.unguarded:
        yield "Adds no guard: it chooses its kernel as it runs."
    if op.shaped_like:
        yield f"Its result takes its shape from `{op.shaped_like}`."
    if op.as_view:
        yield f"Captured as `{op.as_view}`."


def _docs() -> Iterator[str]:
    yield f"<!-- {_NOTICE} Update: tools/bazel run //ops:generate -- docs > docs/ops.md -->\n"
    yield "# The op table\n"
    yield "Any op runs through torch's dispatcher. These are the ones with a rule of their own."
    yield "[Programs](programs.md#what-loading-refuses) has the rules for whole libraries of ops.\n"
    yield "| Op | Rule |\n| --- | --- |"
    for op in OPS:
        yield f"| `{op.name}` | {' '.join(_remarks(op))} |"


_FORMS = {"cpp": _cpp, "python": _python, "docs": _docs}


def render(form: str) -> str:
    return "".join(line + "\n" for line in _FORMS[form]())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=_FORMS)
    print(render(parser.parse_args().form), end="")

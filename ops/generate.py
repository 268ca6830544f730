"""Prints the op table as C++, as Python or as its page of the docs."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ops.formulas import FORMULAS, Formula
from ops.sharding import APART, POINTWISE, SHARDINGS, Sharding
from ops.table import OPS, Op

_NOTICE = "Generated from the tables in ops/."

_PYTHON_COLUMNS = (
    *("writes", "dense", "tests_layout", "unguarded", "shaped_like", "as_view", "is_identity"),
    *("is_query", "reads_sizes", "reshapes", "any_strides", "elements", "extreme", "slopes"),
    *("affine", "is_pure"),
)

_LOOP = """struct {name}_loop {{
  template <int, typename R>
  FATWOOD_INLINE static void run(size_t count, R* out, {pointers}) {{
    FATWOOD_VECTORISE
    for (size_t i = 0; i < count; ++i) {{
      const R {operands};
      out[i] = {text};
    }}
  }}
}};"""

_PARAMETERS = "size_t n, {0}* out, const {0}* a, const {0}* b, const {0}* c, const {0}* d"
_TYPES = ("float", "double")


def _header() -> Iterator[str]:
    """Each loop has a name, so that the linker can drop those that nothing refers to."""
    yield f'// {_NOTICE}\n#pragma once\n\n#include "ops/table.h"\n\nnamespace fatwood::ops {{\n'
    for formula in FORMULAS:
        yield from (f"Loop<{kind}> {formula.name}_of_{kind}s;" for kind in _TYPES)
    yield "\ninline constexpr Formula kFormulas[] = {"
    for formula in FORMULAS:
        cells = map(json.dumps, (formula.name, len(formula.operands.split()), formula.text))
        loops = (f"{formula.name}_of_{kind}s" for kind in _TYPES)
        yield f"    {{{', '.join([*cells, *loops])}}},"
    yield "};\n\n}"


def _cpp() -> Iterator[str]:
    yield f"// {_NOTICE}"
    yield from (f'#include "ops/{name}.h"' for name in ("formulas", "isa", "math"))
    yield "\nnamespace fatwood::ops {\nnamespace {\n"
    for each in FORMULAS:
        letters = "abcd"[: len(each.operands.split())]
        yield _LOOP.format(
            name=each.name,
            pointers=", ".join(f"const R* {x}s" if x in letters else "const R*" for x in "abcd"),
            operands=", ".join(f"{x} = {x}s[i]" for x in letters),
            text=each.text,
        )
    yield "\n}\n"
    for formula in FORMULAS:
        for kind in _TYPES:
            yield f"void {formula.name}_of_{kind}s({_PARAMETERS.format(kind)}) {{"
            yield f"  vectorised<{formula.name}_loop>(n, out, a, b, c, d);\n}}"
    yield "\nconst Row kTable[] = {"
    for op in OPS:
        plain = (op.name, op.refused, op.cuda_only, op.aliases, op.squeezes)
        writes = ", ".join(map(json.dumps, op.writes))
        yield f"    {{{', '.join(map(json.dumps, plain))}, {{{writes}}}}},"
    yield f"}};\nconst size_t kTableSize = {len(OPS)};\n"
    layouts = {op.name: op.layout for op in OPS if op.layout}
    yield "const Layout kLayouts[] = {"
    yield from (
        f"    {{{json.dumps(name)}, {json.dumps(kind)}}}," for name, kind in layouts.items()
    )
    yield f"}};\nconst size_t kLayoutCount = {len(layouts)};\n"
    math = Path(__file__).with_name("math.h").read_text()
    yield f'const std::string_view kMathSource = R"text({math})text";\n\n}}'


def _ops_of(formula: Formula) -> list[str]:
    return [f"aten::{name}" for name in (formula.ops or formula.name).split() if name != "-"]


def _formulas_by_op() -> dict[str, list[Formula]]:
    names = sorted({name for each in FORMULAS for name in _ops_of(each)})
    return {name: [each for each in FORMULAS if name in _ops_of(each)] for name in names}


def _python() -> Iterator[str]:
    yield f'"""{_NOTICE}"""\n'
    for column in _PYTHON_COLUMNS:
        cells = {op.name: getattr(op, column) for op in OPS if getattr(op, column)}
        yield f"{column.upper()} = {cells!r}"
    formulas = {
        name: [(each.name, each.operands.split(), dict(each.when), each.compares) for each in found]
        for name, found in _formulas_by_op().items()
    }
    yield f"FORMULAS = {formulas!r}"
    yield f"SHARDING = {_rules_by_op(SHARDINGS)!r}"
    yield f"APART = {_rules_by_op(APART)!r}"


def _rules_by_op(rows: Sequence[Sharding]) -> dict[str, list[tuple[object, ...]]]:
    rules: dict[str, list[tuple[object, ...]]] = {}
    for row in rows:
        for name in row.ops.split():
            key = name if name == POINTWISE or "::" in name else f"aten::{name}"
            cells = (row.rule, row.linear, row.sized, dict(row.when), row.shape_only)
            rules.setdefault(key, []).append(cells)
    return rules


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
    if op.tests_layout:
        yield f"Gets `{op.tests_layout}` contiguous just where its gradient takes it to be."
    if op.unguarded:
        yield "Adds no guard: it chooses its kernel as it runs."
    if op.shaped_like:
        yield f"Its result takes its shape from `{op.shaped_like}`."
    if op.as_view:
        yield f"Captured as `{op.as_view}`."
    if op.is_identity or op.is_query or op.reads_sizes:
        yield "Needs no node."
    if op.reshapes:
        yield "Captured as `aten::reshape`, or as `aten::view` if its memory is written to."
    if op.any_strides:
        yield "Takes any strides."
    if op.is_pure:
        yield "Has no effects."
    if op.layout:
        yield "Its results are row-major" + (
            " if its arguments are." if op.layout == "following" else "."
        )
    if op.elements:
        yield f"Its argument's elements are {op.elements}."
    if op.extreme:
        yield f"Finds the {op.extreme} element."
    if op.slopes:
        yield f"Its result {' and '.join(map(_slope, op.slopes, ('first', 'second')))}."
    if op.affine:
        choices = (names(tuple(choice.split())) for choice in op.affine.split("|"))
        yield f"Affine in {' or in '.join(choices)}."


def _slope(sign: int, operand: str) -> str:
    return f"{'rises' if sign > 0 else 'falls'} with its {operand} operand"


def _docs() -> Iterator[str]:
    yield f"<!-- {_NOTICE}\nUpdate: tools/bazel run //ops:generate -- docs > docs/ops.md -->\n"
    yield "# The op table\n"
    yield "Any op runs through torch's dispatcher. These are the ones with a rule of their own."
    yield "[Programs](programs.md#what-loading-refuses) has the rules for whole libraries of ops.\n"
    yield "| Op | Rule |\n| --- | --- |"
    for op in OPS:
        yield f"| `{op.name}` | {' '.join(_remarks(op))} |"
    yield "\n## Formulas\n\nThe ops that [fusion](optimization.md) groups, in place or not.\n"
    yield "| Formula | Stands for | Operands |\n| --- | --- | --- |"
    for each in FORMULAS:
        ops = ", ".join(f"`{name}`" for name in _ops_of(each)) or "Rounding"
        when = "".join(f", {name} = {value}" for name, value in each.when.items())
        yield f"| `{each.name}` | {ops}{when} | {', '.join(each.operands.split())} |"
    yield "\n## Sharding\n"
    yield "The rules that give [global tensors](distributed.md#ops) and [plans](parallelism.md)"
    yield "their signatures. [ops/sharding.py](../ops/sharding.py) explains the notation.\n"
    yield "| Ops | Rule | Keeps partial sums in |\n| --- | --- | --- |"
    for row in SHARDINGS:
        yield f"| {_ops_with(row)} | `{row.rule}` | {row.linear.replace('|', 'or')} |"
    yield "\n## Rows\n"
    yield "The rules above also prove that [a batch's rows stay apart](serving.md#what-is-joined)."
    yield "These serve only that proof.\n"
    yield "| Ops | Rule |\n| --- | --- |"
    for row in APART:
        yield f"| {_ops_with(row)} | `{row.rule}` |"


def _ops_with(row: Sharding) -> str:
    ops = ", ".join(f"`{name}`" for name in row.ops.split())
    ops = "Any other op that torch tags as pointwise" if row.ops == POINTWISE else ops
    return ops + "".join(f", {name} = {value}" for name, value in row.when.items())


_FORMS = {"cpp": _cpp, "header": _header, "python": _python, "docs": _docs}


def render(form: str) -> str:
    return "".join(line + "\n" for line in _FORMS[form]())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=_FORMS)
    print(render(parser.parse_args().form), end="")

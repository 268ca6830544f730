"""Writes Starlark as buildifier would format it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Code:
    """An expression that is written as it is. Never made of a project's text."""

    text: str


@dataclass(frozen=True)
class Call:
    function: str
    positional: Sequence["Value"] = ()
    keywords: Mapping[str, "Value"] = field(default_factory=dict)


@dataclass(frozen=True)
class Sum:
    terms: Sequence["Value"]


@dataclass(frozen=True)
class Comprehension:
    element: Call
    loop: str


Value = str | bool | Code | Call | Sum | Comprehension | Sequence["Value"] | Mapping[Any, "Value"]

# buildifier puts these first or last, and the others between in alphabetical order.
_RANKS = {"name": -4, "size": -3, "src": -3, "srcs": -2, "out": -2, "hdrs": -1, "deps": 1}


def quote(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        short = {'"': '"', "\\": "\\", "\n": "n"}
        return "\\" + short.get(match[0], f"{ord(match[0]):03o}")

    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', escape, text) + '"'


def _block(opening: str, items: Sequence[str], closing: str) -> str:
    body = "".join(f"    {line}\n" for item in items for line in f"{item},".split("\n"))
    return f"{opening}\n{body}{closing}"


def _label_order(label: str) -> tuple[int, list[str]]:
    """buildifier's: files, then this package's targets, then those of others."""
    kind = next(
        (rank for rank, start in enumerate((":", "//", "@"), 1) if label.startswith(start)), 0
    )
    return kind, re.split(r"[.:]", label)


def _keyword(name: str, value: Value) -> str:
    if (
        name in ("srcs", "hdrs", "deps")
        and isinstance(value, list)
        and Code not in map(type, value)
    ):
        value = joined([value])
    # buildifier would sort include folders, whose order decides which header is found.
    text = f"{name} = {render(value)}"
    return f"# do not sort\n{text}" if name == "includes" and "\n" in text else text


def render(value: Value) -> str:
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, Code):
        return value.text
    if isinstance(value, Sum):
        return " + ".join(map(render, value.terms))
    if isinstance(value, Comprehension):
        lines = [*render(value.element).split("\n"), value.loop]
        return "[\n" + "".join(f"    {line}\n" for line in lines) + "]"
    if isinstance(value, Call):
        names = sorted(value.keywords, key=lambda name: (_RANKS.get(name, 0), name))
        items = [
            *map(render, value.positional),
            *(_keyword(name, value.keywords[name]) for name in names),
        ]
        if len(items) > 1:
            return _block(f"{value.function}(", items, ")")
        return f"{value.function}({''.join(items)})"
    if isinstance(value, Mapping):
        items = [f"{render(key)}: {render(item)}" for key, item in value.items()]
        return _block("{", items, "}") if items else "{}"
    if isinstance(value, tuple):
        return f"({', '.join(map(render, value))})" if len(value) > 1 else render(value[0])
    items = [render(item) for item in value]
    return _block("[", items, "]") if len(items) > 1 else f"[{''.join(items)}]"


def joined(terms: Sequence[Value]) -> Value:
    """The sum of terms, with all the plain lists among them as one."""
    terms = [part for term in terms for part in (term.terms if isinstance(term, Sum) else [term])]
    plain = [str(item) for term in terms if isinstance(term, list) for item in term]
    plain.sort(key=_label_order)
    rest = [term for term in terms if not isinstance(term, list)]
    return Sum([plain, *rest] if plain else rest) if rest else plain

"""Writes Starlark as buildifier would format it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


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


Value = str | bool | Code | Call | Sum | Comprehension | Sequence["Value"] | Mapping[str, "Value"]

# buildifier puts these first or last, and the others between in alphabetical order.
_RANKS = {"name": -4, "size": -3, "srcs": -2, "out": -2, "hdrs": -1, "deps": 1}


def quote(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return "\\" + (match[0] if match[0] in '"\\' else f"{ord(match[0]):03o}")

    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', escape, text) + '"'


def _block(opening: str, items: Sequence[str], closing: str) -> str:
    body = "".join(f"    {line}\n" for item in items for line in f"{item},".split("\n"))
    return f"{opening}\n{body}{closing}"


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
            *(f"{n} = {render(value.keywords[n])}" for n in names),
        ]
        if len(items) > 1:
            return _block(f"{value.function}(", items, ")")
        return f"{value.function}({''.join(items)})"
    if isinstance(value, Mapping):
        return _block("{", [f"{quote(key)}: {render(item)}" for key, item in value.items()], "}")
    items = [render(item) for item in value]
    return _block("[", items, "]") if len(items) > 1 else f"[{''.join(items)}]"


def on_cuda(with_it: Value, without: Value) -> Call:
    return Call(
        "select", [{"@fatwood//config:cuda_enabled": with_it, "//conditions:default": without}]
    )


def by_device(cpu: Sequence[str], cuda: Sequence[str]) -> Value:
    """A list that is `cpu` without CUDA and `cuda` with it."""
    if list(cpu) == list(cuda):
        return list(cpu)
    shared = [item for item in cpu if item in cuda]
    rests = [[item for item in each if item not in shared] for each in (cuda, cpu)]
    # The order of options matters, and an operand must stay with its option.
    if any(item.startswith("-") for item in (*cpu, *cuda)) and [
        shared + rest for rest in rests
    ] != [list(cuda), list(cpu)]:
        shared, rests = [], [list(cuda), list(cpu)]
    select = on_cuda(*rests)
    return Sum([shared, select]) if shared else select

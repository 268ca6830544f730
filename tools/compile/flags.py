"""Reads a compiler's command line."""

from collections.abc import Sequence


def values(flags: Sequence[str], *options: str) -> list[str]:
    """The operands of `options`, whether written `-Ix` or `-I x`."""
    found: list[str] = []
    for index, flag in enumerate(flags):
        for option in options:
            if flag == option:
                found.extend(flags[index + 1 : index + 2])
            elif flag.startswith(option):
                found.append(flag[len(option) :])
    return found


def macros(flags: Sequence[str]) -> dict[str, str | None]:
    """The macros that `flags` set, with None for those that they undefine last."""
    result: dict[str, str | None] = {}
    for index, flag in enumerate(flags):
        if flag[:2] in ("-D", "-U"):
            name, equals, value = (flag[2:] or "".join(flags[index + 1 : index + 2])).partition("=")
            result[name.partition("(")[0]] = None if flag[1] == "U" else value if equals else "1"
    return result

"""Reads a source file and its project's headers, to learn what may be done to speed it up.

This is no preprocessor. Where it cannot tell whether a line is active, it says so, and its
callers assume whichever is safe.
"""

import enum
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

MAX_DEPTH = 200  # The compilers' own limit on nested includes.

_TOKENS = re.compile(
    r'R"([^\s()\\]{0,16})\((?s:.*?)\)\1"'
    r"""|"(?:\\.|[^"\\\n])*"|'(?:\\.[^'\n]*|[^'\\\n])'|//[^\n]*|/\*(?s:.*?)\*/"""
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)$", re.MULTILINE)
_HEADER = re.compile(r'\s*(?:<([^>]+)>|"([^"]+)")')
_DEFINED = re.compile(r"\s*(!?)\s*defined\s*(?:\(\s*(\w+)\s*\)|\s(\w+))\s*")
_WORD = re.compile(r"[A-Za-z_]\w*")
_OPENMP = re.compile(r'\bpragma\s+omp\b|\(\s*"?omp\s+\w|\b_OPENMP\b|[<"]omp\.h[>"]')
_HARMLESS_PRAGMA = re.compile(
    r"\s*(?:once|(?:GCC|clang)\s+diagnostic|message|warning|(?:nv_)?diag_)"
)
# Declarations that the templates in a later header could pick up.
_REACHES_FORWARD = re.compile(
    r"\boperator\b|\busing\s+namespace\b|\bnamespace\s+(?:at|c10|torch|std|pybind11)\b|\b_Pragma\b"
)
_NEVER_DEFINED = frozenset(
    {"_WIN32", "_WIN64", "_MSC_VER", "__APPLE__", "__CUDACC_RTC__", "USE_ROCM"}
)


class Kind(enum.Enum):
    INCLUDE = enum.auto()  # A header from outside the project is certainly included.
    MACRO = enum.auto()  # A macro may be defined or undefined.
    TEST = enum.auto()  # A condition may look at a macro.
    BARRIER = enum.auto()  # Something that no header may be moved in front of.


@dataclass
class Scan:
    events: list[tuple[Kind, str]] = field(default_factory=list)
    text: str = ""  # Of all the files, without comments.
    complete: bool = True  # False if a file could not be followed, as with `#include MACRO`.

    @property
    def uses_openmp(self) -> bool:
        return bool(_OPENMP.search(self.text))


def strip_comments(text: str) -> str:
    def replace(match: re.Match[str]) -> str:
        token = match[0]
        return " " if token[0] == "/" else '""' if token[0] == "R" else token

    return _TOKENS.sub(replace, re.sub(r"\\[ \t]*\n", "", text))


def scan(
    source: str, include_dirs: Sequence[str], defines: Iterable[str], forced: Sequence[str] = ()
) -> Scan:
    """Scans `source` after the `forced` includes. `include_dirs` are the project's own."""
    scanner = _Scanner(include_dirs, set(defines))
    for header in forced:
        scanner.include(f'"{header}"', ".", certain=True, depth=0)
    scanner.read(source, certain=True, depth=0)
    scanner.result.text = "\n".join(scanner.texts)
    return scanner.result


class _Scanner:
    def __init__(self, include_dirs: Sequence[str], defined: set[str]) -> None:
        self.result = Scan()
        self.texts: list[str] = []
        self._include_dirs = include_dirs
        self._defined = defined
        self._read: dict[str, bool] = {}  # Path: whether it was certainly included.
        self._braces = 0

    def _emit(self, kind: Kind, subject: str) -> None:
        self.result.events.append((kind, subject))

    def read(self, path: str, certain: bool, depth: int) -> None:
        path = os.path.normpath(path)
        if path in self._read and (self._read[path] or not certain):
            return
        self._read[path] = certain
        with open(path, encoding="utf-8-sig", errors="replace") as handle:
            text = strip_comments(handle.read())

        # For each open #if: is this branch active, and was an earlier one? None is "unknown".
        branches: list[tuple[bool | None, bool | None]] = []
        directives = list(_DIRECTIVE.finditer(text))
        position = 0
        for index, match in enumerate(directives):
            states = [active for active, _ in branches]
            live, sure = False not in states, certain and all(states)
            if live:
                self._code(text[position : match.start()])
            position = match.end()
            name, rest = match[1], match[2]
            if name in ("if", "ifdef", "ifndef"):
                guard = index == 0 and _is_guard(directives)
                value = guard or (live and self._evaluate(name, rest))
                branches.append((value, value))
            elif name in ("elif", "elifdef", "elifndef", "else") and branches:
                taken = branches.pop()[1]
                value = name == "else" or self._evaluate(name.removeprefix("el"), rest)
                if taken or value is False:
                    branches.append((False, taken))
                else:
                    branches.append((value if taken is False else None, value))
            elif name == "endif" and branches:
                branches.pop()
            elif live:
                self._directive(name, rest, path, sure, depth)
            self.texts.append(match[0] if live else "")
        self._code(text[position:])

    def _code(self, code: str) -> None:
        self.texts.append(code)
        bare = _TOKENS.sub("", code)
        self._braces += bare.count("{") - bare.count("}")
        if match := _REACHES_FORWARD.search(bare):
            self._emit(Kind.BARRIER, f"`{match[0]}`")

    def _directive(self, name: str, rest: str, path: str, certain: bool, depth: int) -> None:
        if name in ("include", "include_next"):
            self.include(rest, os.path.dirname(path), certain, depth)
        elif name in ("define", "undef") and (macro := _WORD.search(rest)):
            self._emit(Kind.MACRO, macro[0])
            if name == "undef":
                self._defined.discard(macro[0])
            elif certain:
                self._defined.add(macro[0])
        elif name == "pragma" and not _HARMLESS_PRAGMA.match(rest):
            self._emit(Kind.BARRIER, f"`#pragma{rest.rstrip()}`")

    def include(self, operand: str, folder: str, certain: bool, depth: int) -> None:
        match = _HEADER.match(operand)
        if not match or depth >= MAX_DEPTH:
            self.result.complete = False
            self._emit(Kind.BARRIER, f"`#include{operand.rstrip()}`")
            return
        header = match[1] or match[2]
        for root in [folder, *self._include_dirs] if match[2] else self._include_dirs:
            if os.path.isfile(path := os.path.join(root, header)):
                self.read(path, certain, depth + 1)
                return
        if certain and self._braces == 0:
            self._emit(Kind.INCLUDE, header)

    def _evaluate(self, directive: str, condition: str) -> bool | None:
        for word in _WORD.findall(condition):
            self._emit(Kind.TEST, word)
        condition = condition.strip()
        if directive != "if":
            negated, macro = directive == "ifndef", condition
        elif condition in ("0", "1"):
            return condition == "1"
        elif match := _DEFINED.fullmatch(condition):
            negated, macro = bool(match[1]), match[2] or match[3]
        else:
            return None
        if macro in self._defined:
            return not negated
        touched = (Kind.MACRO, macro) in self.result.events if macro in _NEVER_DEFINED else True
        return None if touched else negated


def _is_guard(directives: Sequence[re.Match[str]]) -> bool:
    return (
        len(directives) > 2
        and (directives[0][1], directives[1][1]) == ("ifndef", "define")
        and directives[0][2].split() == directives[1][2].split()[:1]
    )

"""Runs the compiler with the shortcuts that suit a file, and without those that fail it."""

import re
import subprocess
from collections.abc import Sequence

from tools.compile.unit import Unit

Result = subprocess.CompletedProcess[str]

_ERROR = re.compile(r"\berror\b[^:\n]*: (.*)")
_PCH_TROUBLE = re.compile(r"precompiled|PCH file|AST file|PLEASE submit a bug report")
_MISSING_DECLARATION = re.compile(
    r"undeclared|no (?:member|type|template) named|unknown type|incomplete|undefined template"
    r"|expected namespace name|not (?:been )?declared|not a member|does not name"
)
_UNKNOWN_NAME = re.compile(r"(?:undeclared identifier|named|unknown type name) '(\w+)'")
# Errors that no other compiler and no further header would cure.
_FINAL = re.compile(r"\[-Werror|file not found|^expected '[;)}\]]'|^extraneous")


def run(command: Sequence[str]) -> Result:
    return subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )


def first_error(result: Result) -> str:
    match = _ERROR.search(result.stdout)
    return match[1] if match else ""


def note_full_headers(unit: Unit) -> None:
    unit.note("needs torch's full headers. Set lean_headers = False to skip the first attempt.")


def attempt(unit: Unit, mode: Sequence[str], shortcuts: Sequence[str] = ()) -> Result:
    files = ["-MD", "-MF", unit.depfile, *mode, unit.options.source]
    return run([unit.options.compiler, *shortcuts, *unit.flags, *files])


def _is_misspelt(unit: Unit, result: Result) -> bool:
    """Whether the unknown name is nowhere in the full headers. This takes a second."""
    name = _UNKNOWN_NAME.search(first_error(result))
    if not name or name[1].startswith("__"):
        return False
    whole = run([unit.options.compiler, *unit.flags, "-E", "-dD", unit.options.source])
    # A line marker with the flag 3 starts text from a system header.
    parts = re.split(r'^# \d+ ".*"(.*)$', whole.stdout, flags=re.MULTILINE)
    pieces = zip(parts[1::2], parts[2::2], strict=True)
    system = "".join(text for mark, text in pieces if "3" in mark)
    return whole.returncode == 0 and not re.search(rf"\b{name[1]}\b", system)


def _macros_used(unit: Unit, shortcuts: Sequence[str]) -> set[str]:
    listing = run(
        [unit.options.compiler, *shortcuts, *unit.flags, "-E", "-dM", unit.options.source]
    )
    defined = set(re.findall(r"^#define (\w+)", listing.stdout, re.MULTILINE))
    return defined.intersection(re.findall(r"\w+", unit.scan.text))


def compile_unit(unit: Unit, mode: Sequence[str]) -> tuple[Result, bool]:
    """Returns the compiler's result, and whether a compile with no shortcut might do better."""
    lean = unit.lean_flags()
    pch, whole = unit.pch_flags(bool(lean)), unit.pch_flags(False)
    result = attempt(unit, mode, [*pch, *lean])
    if result.returncode and pch and _PCH_TROUBLE.search(result.stdout):
        unit.note(f"gets no precompiled header, because clang refused it: {first_error(result)}")
        pch = whole = []
        result = attempt(unit, mode, lean)
    if result.returncode == 0:
        return result, False
    lost_a_macro = bool(lean) and bool(_macros_used(unit, whole) - _macros_used(unit, pch + lean))
    if not lost_a_macro and (_FINAL.search(first_error(result)) or _is_misspelt(unit, result)):
        return result, False
    if lost_a_macro or (lean and _MISSING_DECLARATION.search(first_error(result))):
        result = attempt(unit, mode, whole)
        if result.returncode == 0:
            note_full_headers(unit)
    return result, result.returncode != 0

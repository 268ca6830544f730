"""Takes the bodies of torch's host functions out of a preprocessed file, for a device pass.

nvcc has no precompiled headers, and much of its time goes to the templates that those bodies
instantiate. No kernel can call them. Templates, which may lead to a kernel's launch, stay, and so
does all that is not plainly such a function. Line numbers do not change.
"""

import re
from collections.abc import Iterator

_MARKER = re.compile(r'^# \d+ "(.*)".*\n', re.MULTILINE)
_LITERAL = (
    r'R"(?P<end>[^\s()\\]{0,16})\((?s:.*?)\)(?P=end)"'
    r"""|"(?:\\.|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.[^'\n]*|[^'\\\n])'"""
)
_STATEMENT_TOKEN = re.compile(rf"[{{}}();]|{_LITERAL}")
_BLOCK_TOKEN = re.compile(rf"[{{}}]|{_LITERAL}")
_NOISE = re.compile(rf"^#.*|{_LITERAL}|\[\[.*?\]\]", re.MULTILINE)
_NOT_A_MARKER = re.compile(r"^(?!# \d).+", re.MULTILINE)
_BRACKETS = re.compile(r"\([^()]*\)|\{[^(){}]*\}")
_INITIALIZERS = re.compile(r"(\)\s*(?:noexcept\s*)?(?:#.*\n\s*)*):(?!:)")
_KEPT = re.compile(
    r"\b(?:auto|consteval|constexpr|decltype|friend|template(?!\s*<\s*>))\b"
    r"|\(\((?:device|global)\)\)"
)
_OPERATOR_STRUCT = re.compile(r"^struct __attribute__\S* (\w+) \{\n(?:(?:[ #].*)?\n)*?\};", re.M)

# These three read an outline: the start of a statement, with @ for each pair of brackets.
_ATTRIBUTE = re.compile(r"\b(?:__attribute__|alignas)\s*@|\b(?:public|protected|private)\s*:")
_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b|extern\s*$|(?:class|struct)\b[^@=]*$)")
_FUNCTION = re.compile(
    r"\s*(?P<special>template\s*<\s*>)?[^@=]*?(?P<qualified>::\s*)?"
    r"(?:\boperator\b\s*(?:@|[^@]+)|~?\b\w+)\s*(?:<[^@]*>\s*)?@"
    r"(?:\s|&|const|noexcept\s*@?|override|final)*"
)


def _blank(text: str) -> str:
    return _NOT_A_MARKER.sub("", text)


def _outline(head: str) -> str:
    text, count = _NOISE.sub(" ", head), 1
    while count:
        text, count = _BRACKETS.subn("@", text)
    return _ATTRIBUTE.sub(" ", text)


def _block_end(text: str, start: int) -> int:
    """The place after the brace that closes the one at `start`, or -1."""
    depth = 0
    for token in _BLOCK_TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return -1


def _definition(head: str, body: str) -> str:
    match = not _KEPT.search(head) and _FUNCTION.fullmatch(_outline(head))
    if not match:
        return head + body
    if match["qualified"] and not match["special"]:  # Only its class can declare it.
        return re.sub(r"(?m)^[^#\n].*", "", head) + _blank(body)
    return f"{head};{_blank(body)}"


def _without_bodies(text: str) -> Iterator[str]:
    start = position = depth = 0
    while token := _STATEMENT_TOKEN.search(text, position):
        mark, position = token[0], token.end()
        depth += {"(": 1, ")": -1}.get(mark, 0)
        if depth or mark not in "{};":
            continue
        head = text[start : token.start()]
        if mark != "{" or _SCOPE.match(outline := _outline(head)):
            yield head + mark
        elif (position := _block_end(text, token.start())) < 0:
            break
        elif not (colon := _INITIALIZERS.search(head)):
            yield _definition(head, text[token.start() : position])
        elif outline.rstrip().endswith(("@", "...")):
            yield _definition(head[: colon.end(1)], text[start + colon.end(1) : position])
        else:
            continue  # These braces initialise a member.
        start = position
    yield text[start:]


def _runs(text: str, folder: str) -> Iterator[tuple[bool, str]]:
    """The text in parts, each with whether it comes from the host's headers in `folder`."""
    start, was_torch = 0, False
    for marker in _MARKER.finditer(text):
        name = marker[1]
        is_torch = name.startswith(folder) and name.endswith(".h") and "/native/cuda/" not in name
        if is_torch != was_torch:
            yield was_torch, text[start : marker.start()]
            start, was_torch = marker.start(), is_torch
    yield was_torch, text[start:]


def _without_unused_operators(text: str) -> str:
    """ATen has a struct for each overload, in `at::_ops`, which its inline functions call."""
    used = set(re.findall(r"_ops\s*::\s*(\w+)", text))

    def settle(struct: re.Match[str]) -> str:
        is_unused = "using ptr_schema" in struct[0] and struct[1] not in used
        return _blank(struct[0]) if is_unused else struct[0]

    return _OPERATOR_STRUCT.sub(settle, text)


def prune(text: str, torch_headers: str) -> str:
    """`torch_headers` is their folder, as the text's line markers spell it."""
    parts = (
        "".join(_without_bodies(part)) if is_torch and "<<<" not in part else part
        for is_torch, part in _runs(text, f"{torch_headers}/")
    )
    return _without_unused_operators("".join(parts))

"""Leaves out the declarations of those ATen operators that a file does not name.

torch has a header for each of its 1,500 operators, and `ATen/Functions.h` includes them all. In
our copy of the headers, a macro has it include a list of the file's own in their place. torch's
other headers then include the operators that they use.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

WITHOUT = "FATWOOD_WITHOUT_OPERATORS"
LISTS = ("ATen/Functions.h", "ATen/NativeFunctions.h")
TIER = "aten"  # The precompiled header that has those.

_NAMED = "FATWOOD_NAMED_OPERATORS"
_INCLUDES = re.compile(r"(?:^#include <ATen/ops/\w+\.h>\n)+", re.MULTILINE)
_ANY_INCLUDE = re.compile(r"^#include <(.*)>", re.MULTILINE)
_HEADER = re.compile(r"ATen/ops/\w+\.h")
_DECLARED = re.compile(
    r"^(?:inline|TORCH_\w*API) [^(=]*?(\w+)\(|^struct TORCH_\w*API (\w+)", re.MULTILINE
)
_QUALIFIED = re.compile(r"\b(?:at|torch|native|meta|symint|_ops)::(\w+)\b(?!::)")
_INNER_NAMESPACE = re.compile(r"\b(?:native|meta|_ops)\b")

# For the namespace `at`, and then for those inside it: the headers that declare each name.
Table = list[dict[str, list[str]]]


def _lines(headers: Iterable[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in sorted(set(headers)))


def _needed(table: Table, names: Iterable[str], text: str) -> list[str]:
    spaces = table if _INNER_NAMESPACE.search(text) else table[:1]
    return [header for name in set(names) for space in spaces for header in space.get(name, ())]


def _table(root: Path, headers: Iterable[str]) -> Table:
    table: Table = [defaultdict(list), defaultdict(list)]
    for header in headers:
        stem = header.removesuffix("_native.h")
        if stem == header and not (root / f"{header[:-2]}_ops.h").exists():
            # It is written by hand, and may declare its function by a macro.
            table[0][Path(header).stem].append(header)
        own = [(header, stem != header)]
        own.append((f"{stem}_meta.h" if stem != header else header[:-2] + "_ops.h", True))
        for name, is_inner in own:
            text = (root / name).read_text() if (root / name).exists() else ""
            for declared in sorted({"".join(pair) for pair in _DECLARED.findall(text)}):
                table[is_inner][declared].append(header)
    return table


def _beneath(root: Path, headers: Sequence[str]) -> set[str]:
    """The other headers that those of operators lead to, on which files have come to rely."""
    found, pending = set(headers), list(headers)
    while pending:
        for header in set(_ANY_INCLUDE.findall((root / pending.pop()).read_text())) - found:
            found.add(header)
            pending += [header] if _HEADER.fullmatch(header) else []
    return {header for header in found if not _HEADER.fullmatch(header)}


def _replace(path: Path, text: str) -> None:
    path.unlink()  # It may be a hard link to the wheel's own file.
    path.write_text(text)


def prepare(include: Path, users: Mapping[str, str]) -> None:
    """Edits torch's headers. `users` has the text of each that leads to one of `LISTS`."""
    root = include / "torch"
    runs = {name: "".join(_INCLUDES.findall(text)) for name, text in users.items() if name in LISTS}
    headers = _HEADER.findall("".join(runs.values()))
    table = _table(root, headers)
    (include / "operators.json").write_text(json.dumps(table))
    (include / "operators.h").write_text(_lines(headers))
    for name, text in users.items():
        rest = _INCLUDES.sub("", text) if name in LISTS else text
        # A header lists what it needs for torch's own build, which has no use for `LISTS`.
        own = _HEADER.findall("".join(_INCLUDES.findall(rest)))
        own = [header for header in own if header in headers]
        lines = _lines(own + _needed(table, _QUALIFIED.findall(rest), rest))
        if name in LISTS and runs[name]:
            lines += _lines(_beneath(root, _HEADER.findall(runs[name])))
            lines += f"#ifdef {_NAMED}\n#include {_NAMED}\n#endif\n"
            marked = _INCLUDES.sub("\0", text, count=1)
            block = f"#ifdef {WITHOUT}\n{lines}#else\n{runs[name]}#endif\n"
            _replace(root / name, _INCLUDES.sub("", marked).replace("\0", block))
        elif lines:
            _replace(root / name, f"#ifdef {WITHOUT}\n{lines}#endif\n{text}")


def write_list(include: str, text: str, path: str) -> None:
    """Writes a header that includes the operators which `text` may name."""
    with open(os.path.join(include, "operators.json")) as handle:
        table = json.load(handle)
    with open(path, "w") as handle:
        handle.write(_lines(_needed(table, re.findall(r"\w+", text), text)))


def flags(path: str) -> list[str]:
    """Flags that put the list in `path` where all the operators would be."""
    return [f"-D{WITHOUT}", f'-D{_NAMED}="{path}"']

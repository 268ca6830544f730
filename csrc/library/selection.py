"""Writes what a core shows of the C API, and what one for some programs keeps."""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

# Each optional part, and how the names of its functions go on after `fatwood_`.
_PARTS = {
    "batcher": "batcher|request",
    "profiler": "profile|span|mark",
    "sessions": "program_(?:session|copy|with_adapter|entry|save_session|load_session|reset)",
    "training": "checkpoint|module|optimizer|scheduler",
}
_EXPORTS = {
    ".def": ("LIBRARY fatwood_core\nEXPORTS\n", "{}\n", ""),
    ".exp": ("", "_{}\n", ""),
    ".lds": ("{\nglobal:\n", "{};\n", "local: *;\n};\n"),
}
_MAX_HEADER, _MAX_GRAPH = 100_000_000, 1 << 30  # As in docs/formats.md.


class ProgramError(Exception):
    pass


def read_graphs(path: Path) -> list[dict[str, Any]]:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if size > _MAX_HEADER:
            raise ValueError("its header is too large")
        header = json.loads(file.read(size))
        if (kind := header["__metadata__"]["fatwood"]) != "program":
            raise ProgramError(f"{path} is a {kind}, and no program. Take it out of `programs`.")
        graphs = []
        for name, tensor in header.items():
            if re.fullmatch(r"fatwood/graph(/\d+)?", name):
                begin, end = tensor["data_offsets"]
                if not 0 <= end - begin <= _MAX_GRAPH:
                    raise ValueError("its graph is too large")
                file.seek(8 + size + begin)
                graphs.append(json.loads(file.read(end - begin)))
    if "fatwood/operators" not in header or not all(g["settings"].get("portable") for g in graphs):
        raise ProgramError(f"{path} is not portable. Export it again, with portable=True.")
    return graphs


def needs_of(graph: dict[str, Any]) -> Iterator[str]:
    """The names that ops/selection.h explains, and "training"."""
    if graph["kind"] != "inference":
        yield "training"
    yield from re.findall(r'"(b?float16|float64)"', json.dumps(graph))
    for node in (node for stage in graph["stages"] for node in stage["nodes"] if "op" in node):
        yield node["op"]
        if node["op"] in ("fatwood::fused", "fatwood::fused_"):
            code = [*node.get("args", []), *node.get("kwargs", {}).values()][-1]
            yield from re.findall(r"(\w+)[(:]", code)


def needs(programs: Iterable[Path]) -> set[str]:
    found: set[str] = set()
    for path in programs:
        try:
            found.update(name for graph in read_graphs(path) for name in needs_of(graph))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ProgramError(
                f"{path} is damaged, or no program of Fatwood's ({error!r}). Export it again."
            ) from error
    if odd := [name for name in found if not re.fullmatch(r"[\w:.]+", str(name), re.ASCII)]:
        raise ProgramError(f"a program has the op {odd[0]!r}, which no core has. Export it again.")
    return found


def functions(headers: Iterable[Path], parts: Iterable[str]) -> list[str]:
    left_out = [pattern for part, pattern in _PARTS.items() if part not in set(parts)]
    return [
        name
        for header in sorted(headers)
        if header.suffix == ".h"
        for name in re.findall(r"^(?!static)\w[\w* ]* (fatwood_\w+)\(", header.read_text(), re.M)
        if not any(re.match(rf"fatwood_(?:{pattern})(?:_|$)", name) for pattern in left_out)
    ]


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label", required=True)
    parser.add_argument("--selection", type=Path, help="the header to write")
    parser.add_argument("--avx512", action="store_true")
    parser.add_argument("--parts", nargs="*", default=[], choices=_PARTS)
    for name in ("exports", "headers", "programs"):
        parser.add_argument(f"--{name}", type=Path, nargs="*", default=[])
    options = parser.parse_args(argv)
    try:
        wanted = needs(options.programs)
    except ProgramError as error:
        sys.exit(f"{options.label}: {error}")

    names = functions(options.headers, [*options.parts, *wanted & {"training"}])
    for path in options.exports:
        head, line, tail = _EXPORTS[path.suffix]
        path.write_text(head + "".join(map(line.format, names)) + tail)
    if options.selection:
        # A program with no op still needs a list that is not empty.
        listed = ", ".join(json.dumps(name) for name in ["-", *sorted(wanted)])
        narrow = "" if options.avx512 else "#define FATWOOD_WITHOUT_AVX512\n"
        options.selection.write_text(f"#pragma once\n#define FATWOOD_WANTED {listed}\n{narrow}")


if __name__ == "__main__":
    main(sys.argv[1:])

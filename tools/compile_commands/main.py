"""Turns the command lines of compile actions into compile_commands.json."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError

# The start of a path that Bazel gives from its execution root, alone or as an operand.
_BAZEL_PATH = re.compile(r"^(-[A-Za-z]+|--[\w-]+=|)(?=(external|bazel-out)/)")


def _for_clang(argv: Sequence[str]) -> tuple[str, list[str]]:
    """The source of an action, and a command that compiles it with no shortcut."""
    options = defaultdict(list)
    for word in argv:
        name, _, value = word.partition("=")
        options[name].append(value)
    if "--source" not in options:
        return argv[argv.index("-c") + 1], list(argv)

    (source,), compiler = options["--source"], options["--compiler"]
    flags = options["--include_flag"] + options["--flag"]
    if "--toolkit" in options:
        # nvcc's other options mean nothing to clang.
        flags += [f for f in options["--cuda_flag"] if f.startswith(("-D", "-U", "-I", "-std="))]
        flags += ["-xcuda", "--cuda-host-only", "-Wno-unknown-cuda-version"]
        flags += [
            f"--cuda-path={options['--toolkit'][0]}",
            f"--cuda-gpu-arch=sm_{options['--arch'][0]}",
        ]
    return source, [*compiler, *flags, "-c", source]


def main(argv: Sequence[str]) -> int:
    if "BUILD_WORKSPACE_DIRECTORY" not in os.environ:
        raise UserError("this writes into the workspace. Start it with `bazel run`.")
    workspace, listing = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"]), Path(argv[0]).resolve()
    execution_root = next(path.parent for path in listing.parents if path.name == "bazel-out")
    # The execution root has only the last build's repositories, and the output base has all.
    roots = {"bazel-out": execution_root, "external": execution_root.parents[1]}

    entries = {}
    for line in listing.read_text().splitlines():
        source, command = _for_clang(json.loads(line))
        if source.startswith("external/"):
            continue
        words = [_BAZEL_PATH.sub(lambda m: f"{m[1]}{roots[m[2]]}/", w) for w in (source, *command)]
        entries[source] = {"directory": str(workspace), "file": words[0], "arguments": words[1:]}
    partial = workspace / ".compile_commands.json.partial"
    partial.write_text(json.dumps([entries[name] for name in sorted(entries)], indent=1) + "\n")
    print(f"Wrote {partial.replace(workspace / 'compile_commands.json')}: {len(entries)} files.")
    return 0

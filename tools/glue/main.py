"""Compiles a sample of torch's glue, and lists the functions that files can take from it."""

import argparse
import re
import subprocess
from collections.abc import Sequence

from tools.compile import glue

# What survives as a function of its own is what files can do without. A call costs little beside
# the work of any that is larger than this, and inlining them makes bindings slow to compile.
_INLINING = ["-mllvm", "-inline-threshold=40", "-mllvm", "-inlinehint-threshold=50"]
# The rest of the standard library, and the accessors that kernels call in loops, stay inline.
_SHARED = re.compile(r"3c10|2at|5torch|8pybind11|3ska|12basic_string")
_IN_KERNELS = re.compile(r"_ZNK?(?:3c10(?:10TensorImpl|8ArrayRef|4Half|8BFloat16)|2at10TensorBase)")


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("source", "output", "compiler", "nm"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--flag", action="append", default=[])
    options = parser.parse_args(argv)

    command = [options.compiler, *options.flag, *_INLINING, "-fvisibility-inlines-hidden", "-w"]
    if subprocess.call([*command, "-c", options.source, "-o", options.output]):
        return 1
    listing = subprocess.check_output([options.nm, "--defined-only", options.output], text=True)
    with open(glue.names_path(options.output), "w") as handle:
        for name in re.findall(r" W (\S+)", listing):
            if _SHARED.search(name) and not _IN_KERNELS.match(name):
                print(name, file=handle)
    return 0

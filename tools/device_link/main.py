"""Links relocatable device code into one object, which registers it with the CUDA runtime."""

import argparse
import sys
from collections.abc import Sequence

from tools.compile.unit import scratch_folder
from tools.cuda import nvcc


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("label", "output", "compiler", "toolkit"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--gcc")
    for name in ("flag", "gcc_flag", "arch", "object"):
        parser.add_argument(f"--{name}", action="append", default=[])
    options = parser.parse_args(argv)

    arguments = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in options.arch]
    arguments += ["-dlink", f"-L{options.toolkit}/lib", *options.object, "-o", options.output]
    with scratch_folder(options.output) as scratch:
        result = nvcc.run(nvcc.plan(options, scratch, arguments))
    sys.stderr.write(result.stdout)
    return 1 if result.returncode else 0

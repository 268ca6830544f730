"""Packs the rules for `fatwood.cpp_extension`: main.py OUTPUT ROOT FILES."""

import os
from collections.abc import Sequence

from tools.package.contents import Contents


def main(argv: Sequence[str]) -> int:
    output, root, *files = argv
    contents = Contents("the rules")
    for path in files:
        contents.copy(os.path.relpath(path, root), path)
    # The root's own BUILD file is the runtime's.
    contents.write("BUILD.bazel", "")
    contents.save(output)
    return 0

"""Runs Cython: main.py SITE_PACKAGES ARGUMENTS."""

import importlib
import sys
from collections.abc import Sequence


def main(argv: Sequence[str]) -> int:
    site_packages, *sys.argv[1:] = argv
    sys.path.append(site_packages)
    importlib.import_module("Cython.Compiler.Main").main(command_line=1)
    return 0

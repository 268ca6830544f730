"""Runs one link, and explains the failures that are peculiar to Python extensions."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Sequence

from tools.errors import UserError

_INIT = "fatwood_module_init"  # What a module's own PyInit function is renamed to.


def _check_module_name(label: str, output: str, module: str) -> None:
    """A module may lack an init function, but one under another name is a mistake."""
    with open(output, "rb") as handle:
        data = handle.read()
    found = {name.decode() for name in re.findall(rb"(?<=\0)PyInit_(\w+)(?=\0)", data)}
    if others := found - {module}:
        os.unlink(output)
        if "TORCH_EXTENSION_NAME" in others:
            raise UserError(
                f"{label} gets PYBIND11_MODULE from a dependency, which has no module's name. "
                "Move that file to the extension's own srcs."
            )
        raise UserError(
            f"{label} builds the module {module}, but its sources define {min(others)}. Set "
            "module_name to that, or write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)."
        )


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--label", required=True)
    parser.add_argument("--output", required=True)
    parser.add_argument("--module", help="the last part of an extension's name")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args(argv)

    trace = [f"-Wl,--trace-symbol={_INIT}"] if options.module else []
    result = subprocess.run(
        [*options.command, *trace], capture_output=True, text=True, errors="replace", check=False
    )
    lines = (result.stdout + result.stderr).splitlines(keepends=True)
    sys.stderr.writelines(line for line in lines if not line.endswith(f" {_INIT}\n"))
    if result.returncode:
        if not options.module and re.search(r"undefined \w+(?::| to) `?_?Py", result.stderr):
            raise UserError(
                f"{options.label} uses Python, but is no extension. Move that code to the "
                'extension, or add "@fatwood//libs:torch_python" to deps.'
            )
        return 1
    definitions = [line for line in lines if line.endswith(f" definition of {_INIT}\n")]
    if options.module and all("module_init.c.o" in line for line in definitions):
        _check_module_name(options.label, options.output, options.module)
    return 0

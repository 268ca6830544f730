"""One source file to compile, as the C++ and CUDA actions describe it."""

import argparse
import contextlib
import functools
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tools.compile import depfile, lean, operators, pch, scan
from tools.compile import flags as command_line


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description, allow_abbrev=False)
    for name in ("label", "source", "output", "compiler", "declared", "unused"):
        result.add_argument(f"--{name}", required=True)
    result.add_argument("--torch_include", required=True, help="the torch repository's include/")
    result.add_argument("--python_include", required=True)
    result.add_argument("--earlier_unused", help="--unused of this compile for another Python")
    result.add_argument("--earlier_python", help="--python_include of the same")
    result.add_argument("--gcc", help="for files that --compiler cannot build rightly")
    result.add_argument("--lean", action="store_true")
    for name, text in {
        "flag": "the toolchain's and the target's flags for --compiler",
        "gcc_flag": "the same for --gcc",
        "include_flag": "include folders and defines, for any compiler",
        "system_dir": "a folder or file that may be read, and is not the project's",
        "pch": "the chain of precompiled headers, smallest first",
        "glue": "objects with inline code of torch's, which the file need not compile",
        "earlier_output": "an output of the compile for another Python",
        "in_place_of": "the output of this one that it may stand for",
    }.items():
        result.add_argument(f"--{name}", action="append", default=[], help=text)
    return result


def takes_earlier_result(options: argparse.Namespace) -> bool:
    """Copies the outputs of the compile for another Python, if that read none of its headers."""
    if not options.earlier_unused:
        return False
    with open(options.earlier_unused) as handle:
        if options.earlier_python not in handle.read().splitlines():
            return False
    for source, target in zip(options.earlier_output, options.in_place_of, strict=True):
        shutil.copyfile(source, target)
    with open(options.unused, "w"):
        return True


@contextlib.contextmanager
def scratch_folder(output: str) -> Iterator[str]:
    """A folder for temporary files, named after the output so that it is unique and repeatable."""
    folder = output + ".tmp"
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass
class Unit:
    options: argparse.Namespace
    scratch: str
    extra_flags: Sequence[str] = ()  # For the compiler's CUDA mode.

    @property
    def depfile(self) -> str:
        return f"{self.scratch}/deps.d"

    @functools.cached_property
    def flags(self) -> list[str]:
        return [*self.options.include_flag, *self.options.flag, *self.extra_flags]

    @functools.cached_property
    def _project_dirs(self) -> list[str]:
        system = tuple(folder + "/" for folder in self.options.system_dir)
        folders = command_line.values(self.flags, "-iquote", "-I", "-isystem")
        return [folder for folder in folders if not (folder + "/").startswith(system)]

    @functools.cached_property
    def scan(self) -> scan.Scan:
        macros = command_line.macros(self.flags)
        return scan.scan(
            self.options.source,
            self._project_dirs,
            [name for name, value in macros.items() if value is not None],
            command_line.values(self.flags, "-include", "-imacros"),
        )

    @functools.cached_property
    def _unused_parts(self) -> set[str]:
        return lean.unused_parts(self.scan) if self.options.lean else set()

    @functools.cached_property
    def _named_operators(self) -> str:
        path = f"{self.scratch}/operators.h"
        operators.write_list(self.options.torch_include, self.scan.text, path)
        return path

    def lean_flags(self) -> list[str]:
        if not (self.options.lean and self.scan.complete):
            return []
        parts = lean.flags(self._unused_parts, f"{self.options.torch_include}/lean")
        return parts + operators.flags(self._named_operators)

    @functools.cached_property
    def _tiers(self) -> list[pch.Tier]:
        quoted = command_line.values(self.flags, "-iquote")
        choice = pch.choose(
            self.options.pch,
            f"{self.options.torch_include}/tiers.json",
            self.scan,
            self.flags,
            [folder for folder in self._project_dirs if folder not in quoted],
            self._unused_parts,
        )
        if choice.obstacle:
            amount = "a smaller" if choice.tiers else "no"
            self.note(f"gets {amount} precompiled header, because {choice.obstacle}.")
        return choice.tiers

    def has_tier(self, name: str) -> bool:
        return any(tier.name == name for tier in self._tiers)

    def pch_flags(self, is_lean: bool) -> list[str]:
        """`is_lean` says whether they go with `lean_flags`."""
        flags = ["-include-pch", self._tiers[-1].path] if self._tiers else []
        if self.options.lean and self.has_tier(operators.TIER):
            everything = f"{self.options.torch_include}/operators.h"
            flags += ["-include", self._named_operators if is_lean else everything]
        return flags

    def note(self, message: str) -> None:
        print(f"note: {self.options.source} {message}", file=sys.stderr)

    def finish(self, used: Sequence[str]) -> None:
        """Checks the headers that were read, and tells Bazel which ones were not."""
        with open(self.options.declared) as handle:
            declared = handle.read().splitlines()
        options = self.options
        folders = [*options.system_dir, self.scratch]
        depfile.check_declared(options.source, used, declared, folders, options.label)
        read = {options.source, *used, *options.system_dir}
        with open(options.unused, "w") as handle:
            handle.writelines(f"{p}\n" for p in declared if p not in read and os.path.isfile(p))
            if not any(path.startswith(f"{options.python_include}/") for path in used):
                print(options.python_include, file=handle)

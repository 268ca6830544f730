"""Starts a project with one operator for the CPU and CUDA, its test, and all that builds them."""

import argparse
import dataclasses
import keyword
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import lockfile
from tools.migrate import workspace

# Each has a template of its own name.
_FILES = (
    ".github/workflows/ci.yml",
    ".gitignore",
    "BUILD.bazel",
    "README.md",
    "csrc/checks.h",
    "csrc/scale_add.cpp",
    "csrc/scale_add_cuda.cu",
    "pyproject.toml",
    "src/{}/__init__.py",
    "tests/test_scale_add.py",
)
_TAKEN = ("aten", "fatwood", "numpy", "prim", "pytest", "torch", *sys.stdlib_module_names)

_NEXT = """Wrote the package {package} in {folder}. Next, there:
  tools/bazel test //:pytest
  pip install -e ."""
_BY_PATH = (
    "\nMODULE.bazel names this checkout of Fatwood by its path. For CI and for others, start the "
    "project with --git URL, or write a git_override there."
)


def _arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="new", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="where the project goes")
    parser.add_argument("--name", help="the package's, by default the folder's")
    parser.add_argument(
        "--lock", type=Path, default=workspace.DEFAULT_LOCK, help="with the torch and Python to use"
    )
    parser.add_argument(
        "--git", metavar="URL", help="take Fatwood from there, and not from this checkout"
    )
    options = parser.parse_args(argv)
    here = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    options.folder, options.lock = (here / options.folder).resolve(), here / options.lock
    return options


def package_name(name: str) -> str:
    package = re.sub(r"[-_. ]+", "_", name.strip()).lower()
    if not re.fullmatch(r"[a-z](?:\w*[a-z0-9])?", package, re.ASCII) or keyword.iskeyword(package):
        raise UserError(f"{name!r} cannot name a package. Give --name letters, digits and _.")
    if package in _TAKEN:
        raise UserError(f"Python or torch has a {package} already. Give another --name.")
    return package


def _files(package: str, options: argparse.Namespace) -> dict[str, str]:
    files = {}
    for name in _FILES:
        template = Path(__file__).parent / f"templates/{Path(name).name.lstrip('.')}.in"
        text = template.read_text().replace("@DISTRIBUTION@", package.replace("_", "-"))
        files[name.format(package)] = text.replace("@PACKAGE@", package)
    lock = lockfile.read(options.lock)
    wheels = {name: group for name, group in lock.wheels.items() if name != "extra"}
    text = lockfile.text(dataclasses.replace(lock, wheels=wheels, others={}))
    override = workspace.override(options.git)
    return files | workspace.files(
        package, files["BUILD.bazel"], override, text, [], [], not options.git
    )


def main(argv: Sequence[str]) -> int:
    options = _arguments(argv)
    folder, package = options.folder, package_name(options.name or options.folder.name)
    files = _files(package, options)
    parents = {parent for name in files for parent in (folder / name).parents}
    present = [str(folder / name) for name in files if os.path.lexists(folder / name)]
    if present := present + [str(p) for p in parents if os.path.lexists(p) and not p.is_dir()]:
        raise UserError(
            f"{', '.join(present)} would be overwritten. Name an empty folder, or for a project "
            "that has a setup.py, run //tools:migrate."
        )
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / workspace.LAUNCHER).chmod(0o755)
    print(_NEXT.format(package=package, folder=folder) + ("" if options.git else _BY_PATH))
    return 0

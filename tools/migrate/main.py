"""Gives a project that builds with setup.py or CMake a Bazel build. This runs its own build."""

import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import store, support
from tools.migrate import workspace


def _arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="migrate", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the project's root")
    parser.add_argument(
        "--force", action="store_true", help="overwrite the files of an earlier run"
    )
    parser.add_argument(
        "--setup", default=".", metavar="SUBDIR", help="where setup.py is, if not in DIR"
    )
    parser.add_argument(
        "--lock",
        type=Path,
        default=workspace.DEFAULT_LOCK,
        help="the lock with the torch and Python to start from",
    )
    parser.add_argument(
        "--requires",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="a package that setup.py imports and does not declare",
    )
    for name, text in {
        "add": "a package that the project or its tests import, and it does not declare",
        "library": "a package of conda-forge with a C or C++ library that the project links",
    }.items():
        parser.add_argument(f"--{name}", action="append", default=[], metavar="PACKAGE", help=text)
    parser.add_argument(
        "--cuda_archs",
        action="append",
        default=[],
        metavar="LIST",
        help="architectures to run setup.py for, such as '8.0;9.0+PTX'; the first is the default",
    )
    parser.add_argument(
        "--git", metavar="URL", help="take Fatwood from there, and not from this checkout"
    )
    options = parser.parse_args(argv)
    if not options.cuda_archs and (own := os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()):
        options.cuda_archs = [own]
    here = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    options.folder, options.lock = (here / options.folder).resolve(), here / options.lock
    return options


def _check(folder: Path, setup: str, force: bool) -> None:
    if not (folder / setup).resolve().is_relative_to(folder) or os.path.isabs(setup):
        raise UserError(f"--setup is {setup}. Give a folder inside {folder}, as a relative path.")
    if not any((folder / setup / name).is_file() for name in ("setup.py", "pyproject.toml")):
        raise UserError(
            f"{folder / setup} has no setup.py or pyproject.toml. Name the folder that has."
        )
    for name in workspace.FILES:
        if (folder / name).parent.is_file() or (folder / name).is_dir():
            raise UserError(
                f"{folder / name} cannot be written as a file. Rename what is in the way."
            )
    present = [
        n
        for n in (*workspace.FILES, "BUILD")
        if (folder / n).is_file() or (folder / n).is_symlink()
    ]
    if present and not force:
        raise UserError(f"{folder} has {', '.join(present)} already. --force replaces them.")


def main(argv: Sequence[str]) -> int:
    options = _arguments(argv)
    _check(options.folder, options.setup, options.force)
    support.make_importable("parsers")
    from tools.migrate.migration import migrate

    # Beside the store, so that its files can be linked and not copied.
    store.cache_folder().mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=store.cache_folder().resolve()) as scratch:
            print(migrate(options, Path(scratch)))
    except PermissionError as error:
        raise UserError(
            f"cannot migrate {options.folder}: {error}. Check its permissions."
        ) from error
    return 0

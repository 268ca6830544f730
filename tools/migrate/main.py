"""Gives a project that builds with setup.py a Bazel build. This runs the project's setup.py."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import lockfile, store, support
from tools.migrate import clang_check, project, python_files, workspace
from tools.migrate.build_file import BuildFile
from tools.migrate.environment import Environment
from tools.migrate.extensions import Translator
from tools.migrate.report import Report

_NEXT = """
Next, in {folder}:
  tools/bazel build //:{package}{also}
  tools/bazel run //:python -- ARGS
  tools/bazel build //:wheel
Add --config=cuda for CUDA, and add /bazel-* to .gitignore. To have pip build with Bazel, copy the
[build-system] table from the top of tools/backend/bazel_backend.py into pyproject.toml."""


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
        default=workspace.FATWOOD / "locks/torch-2.16.0.json",
        help="the lock with the torch and Python to start from",
    )
    parser.add_argument(
        "--requires",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="a package that setup.py imports and does not declare",
    )
    parser.add_argument(
        "--git", metavar="URL", help="take Fatwood from there, and not from this checkout"
    )
    options = parser.parse_args(argv)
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


def _write(path: Path, data: bytes) -> None:
    """Replaces the file in one step, and never writes through a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def migrate(options: argparse.Namespace, scratch: Path) -> str:
    support.make_importable("parsers")
    from tools.migrate import dependencies

    report, folder, root = Report(), options.folder, scratch / "project"
    override = workspace.override(options.git)
    base = lockfile.read(options.lock)
    project.copy(folder, root)
    pyproject = dependencies.read_pyproject(root / options.setup)
    backend = pyproject.get("build-system", {}).get("build-backend", "setuptools")
    if not (backend.startswith("setuptools") or (root / options.setup / "setup.py").exists()):
        raise UserError(
            f"{folder} builds with {backend}, and only setuptools can be read. Write its BUILD "
            "file by hand."
        )
    solver = dependencies.Solver(base, report)
    environment = Environment(
        base, solver.for_setup(pyproject, options.requires), scratch / "environment"
    )

    store.progress(f"running the setup.py of {folder}, in a copy, for the CPU and for CUDA")
    learnt = project.learn(root, (root / options.setup).resolve(), environment, report)
    clang_check.drop_unknown_options(
        [*learnt.cpu.values(), *learnt.cuda.values()], scratch / "compilers", report
    )
    targets = Translator(learnt, environment, report).targets()
    if not targets:
        raise UserError(f"none of the extensions can be built by the rules.\n{report}")
    files = python_files.find(learnt, report)
    store.progress("locking its requirements")
    lock = solver.for_project(learnt, pyproject, files)

    build_file = BuildFile(learnt, targets, files, has_extra="extra" in lock.wheels)
    build = build_file.text()
    packages = workspace.foreign_packages(root)
    for package in packages:
        report.changed(package, "its BUILD file is ignored, so that globs reach into it.")
    written = {
        "BUILD.bazel": build,
        "MODULE.bazel": workspace.module_file(build_file.package, build, override),
        ".bazelrc": workspace.bazelrc(packages),
        ".bazelversion": (workspace.FATWOOD / ".bazelversion").read_text(),
        workspace.LAUNCHER: Path(__file__).with_name("launcher.py").read_text(),
        workspace.BACKEND: (workspace.FATWOOD / workspace.BACKEND).read_text(),
        workspace.LOCK: lockfile.text(lock),
    }
    for name in sorted({*files.modules, *files.data, *(n for t in targets for n in t.files)}):
        if not os.path.lexists(folder / name):
            _write(folder / name, (root / name).read_bytes())
            report.changed(name, "setup.py generates this. It is now a file of the project.")
    for name, text in written.items():
        _write(folder / name, text.encode())
    (folder / workspace.LAUNCHER).chmod(0o755)
    if not options.git:
        report.changed(
            "MODULE.bazel",
            "names this checkout of Fatwood by its path. --git URL suits a shared project.",
        )
    also = "\n  tools/bazel test //:pytest" if files.tests else ""
    return f"Wrote {', '.join(written)}.\n{report}\n" + _NEXT.format(
        folder=folder, package=build_file.package, also=also
    )


def main(argv: Sequence[str]) -> int:
    options = _arguments(argv)
    _check(options.folder, options.setup, options.force)
    # Beside the store, so that its files can be linked and not copied.
    store.cache_folder().mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=store.cache_folder().resolve()) as scratch:
            print(migrate(options, Path(scratch)))
    except (PermissionError, shutil.Error) as error:
        raise UserError(
            f"cannot migrate {options.folder}: {error}. Check its permissions."
        ) from error
    return 0

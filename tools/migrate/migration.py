"""The steps of a migration, from running the project's build to writing the files."""

import argparse
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tools.errors import UserError
from tools.fetch import lockfile, store
from tools.fetch.lockfile import Lock
from tools.migrate import archs, clang_check, dependencies, git, metadata, python_files, workspace
from tools.migrate.build_file import BuildFile
from tools.migrate.builds import ANY_GPU, CPU, Backend, Builder
from tools.migrate.choices import Choices
from tools.migrate.environment import Environment
from tools.migrate.extensions import Translator
from tools.migrate.layout import Layout
from tools.migrate.project import Project, learn
from tools.migrate.report import Report
from tools.migrate.scratch_copy import ScratchCopy

_NEXT = """
Next, in {folder}:
  tools/bazel build //:{package}{also}
  tools/bazel run //:python -- ARGS
  tools/bazel build //:wheel
{cuda}. Add /bazel-* to .gitignore.
The version and the other metadata are now those of //:wheel in BUILD.bazel. To have pip build with
Bazel, copy the [build-system] table from the top of tools/backend/bazel_backend.py into
pyproject.toml."""


def _backend(folder: Path, table: Mapping[str, Any], report: Report) -> Backend:
    name, path = table.get("build-backend", Backend.name), table.get("backend-path", [])
    is_ours = name == Path(workspace.BACKEND).stem
    if name.startswith("setuptools") or (path and not is_ours):
        return Backend(name, tuple(path))
    if not (folder / "setup.py").exists() and not is_ours:
        raise UserError(
            f"the project builds with {name}, and only setuptools can be read. Write its BUILD "
            "file by hand."
        )
    if not is_ours:
        report.untranslated(name, "setup.py was read in place of this back end.")
    return Backend()


def _learn(
    options: argparse.Namespace,
    copy: ScratchCopy,
    table: Mapping[str, Any],
    base: Lock,
    solver: dependencies.Solver,
    scratch: Path,
    report: Report,
) -> tuple[Project, Environment]:
    folder = (copy.root / options.setup).resolve()
    backend = _backend(folder, table, report)
    requires = [*table.get("requires", []), *options.requires]
    packages = solver.for_setup(requires)
    store.progress(f"running the setup.py of {copy.original}, in a copy, for the CPU and for CUDA")
    environment = Environment(base, packages, scratch / "environment")
    builder = Builder(copy, folder, backend, environment)
    try:
        # setup_requires and the like are known only once setup.py has run.
        more = builder.run(ANY_GPU if environment.cuda else CPU, wheel=False).requires
        if more and (wanted := solver.for_setup([*requires, *more])) != packages:
            builder.close()
            environment = Environment(base, wanted, scratch / "second_environment")
            builder = Builder(copy, folder, backend, environment)
        builds = learn(builder, environment, options.cuda_archs, report)
    finally:
        builder.close()
    copy.overlay({n: p for build in reversed(builds.values()) for n, p in build.written.items()})
    return Project(copy, folder, builds), environment


def _check_readable(folder: Path, names: Iterable[str]) -> None:
    """Root reads any file here, but not in Bazel's sandbox, where other users are unknown."""
    for path in sorted(
        {folder / part for name in names for part in (Path(name), *Path(name).parents)}
    ):
        status = path.stat()
        needed = stat.S_IXOTH if path.is_dir() else stat.S_IROTH
        is_ours = status.st_uid == os.geteuid() or (
            status.st_gid == os.getegid() and status.st_mode & needed << 3
        )
        if os.geteuid() == 0 and not is_ours and not status.st_mode & needed:
            raise UserError(
                f"{path} is private to the user {status.st_uid}, so Bazel's sandbox could not read "
                f"it. Run `chown -R root {folder}`, or `chmod -R a+rX` on it, and migrate again."
            )


def _write(path: Path, data: bytes) -> None:
    """Replaces the file in one step, and never writes through a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def _keep_in_git(
    project: Project, layout: Layout, added: Iterable[str], scratch: Path, report: Report
) -> None:
    """Sees that a clone has all that the build reads."""
    folder = project.copy.original
    rewritten = {name for build in project.builds.values() for name in build.written}
    for name in git.stop_ignoring(folder, [*added, *(layout.used & rewritten)], scratch):
        report.changed(name, "git ignored this, and a clone needs it. .gitignore now excepts it.")
    for name in git.ignored(folder, sorted(layout.used), scratch):
        report.untranslated(name, "git ignores this, and the build reads it. A clone will lack it.")


def migrate(options: argparse.Namespace, scratch: Path) -> str:
    """Returns what to tell the user."""
    report, folder = Report(), options.folder
    override = workspace.override(options.git)
    base = lockfile.read(options.lock)
    copy = ScratchCopy(folder, scratch)
    pyproject = dependencies.read_pyproject(copy.root / options.setup)
    solver = dependencies.Solver(base, report)
    table = pyproject.get("build-system", {})
    project, environment = _learn(options, copy, table, base, solver, scratch, report)

    extensions = [item for build in project.builds.values() for item in build.extensions.values()]
    clang_check.drop_unknown_options(extensions, scratch / "compilers", report)
    layout, choices = Layout(project, report), Choices(list(project.builds))
    targets = Translator(project, environment, layout, choices, report).targets()
    if not targets:
        raise UserError(f"none of the extensions can be built by the rules.\n{report}")
    files = python_files.find(project, layout, report)
    described = {variant: metadata.read(build) for variant, build in project.builds.items()}
    store.progress("locking its requirements")
    lock = solver.for_project(project, described.values(), pyproject, files)

    build_file = BuildFile(project, described, targets, files, layout, choices)
    build = build_file.text("extra" in lock.wheels, report)
    _check_readable(folder, layout.used)
    packages = workspace.foreign_packages(copy.root)
    for package in packages:
        report.changed(package, "its BUILD file is ignored, so that globs reach into it.")
    flags = [] if project.default in (CPU, archs.DEFAULT) else [f"cuda_archs={project.default}"]
    flags += [] if CPU in project.builds else ["cuda"]
    written = {
        "BUILD.bazel": build,
        "MODULE.bazel": workspace.module_file(build_file.package, build, override),
        ".bazelrc": workspace.bazelrc(packages, flags, by_path=not options.git),
        ".bazelversion": (workspace.FATWOOD / ".bazelversion").read_text(),
        workspace.LAUNCHER: Path(__file__).with_name("launcher.py").read_text(),
        workspace.BACKEND: (workspace.FATWOOD / workspace.BACKEND).read_text(),
        workspace.LOCK: lockfile.text(lock),
    }
    added = layout.generated | {name: text.encode() for name, text in written.items()}
    for name, data in added.items():
        _write(folder / name, data)
    (folder / workspace.LAUNCHER).chmod(0o755)
    _keep_in_git(project, layout, added, scratch, report)
    if not options.git:
        report.changed(
            "MODULE.bazel",
            "names this checkout of Fatwood by its path. --git URL suits a shared project.",
        )
    return f"Wrote {', '.join(written)}.\n{report}\n" + _NEXT.format(
        folder=folder,
        package=build_file.package,
        also="\n  tools/bazel test //:pytest" if files.tests else "",
        cuda="Add --config=cuda for CUDA" if CPU in project.builds else ".bazelrc turns CUDA on",
    )

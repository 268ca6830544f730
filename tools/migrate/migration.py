"""The steps of a migration, from running the project's build to writing the files."""

import argparse
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tools.errors import UserError
from tools.fetch import libraries, lockfile, store
from tools.fetch.lockfile import Lock, Package
from tools.migrate import (
    archs,
    clang_check,
    dependencies,
    git,
    metadata,
    python_files,
    system_libraries,
    workspace,
)
from tools.migrate.build_file import BuildFile
from tools.migrate.builds import ANY_GPU, CPU, Backend, Builder
from tools.migrate.choices import Choices
from tools.migrate.environment import Environment
from tools.migrate.extensions import Target, Translator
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
    if name.startswith(("setuptools", "scikit_build_core")) or (path and not is_ours):
        return Backend(name, tuple(path))
    if not (folder / "setup.py").exists() and not is_ours:
        raise UserError(
            f"the project builds with {name}, and only setuptools and scikit-build can be read. "
            "Write its BUILD file by hand."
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
    system: system_libraries.Libraries,
    scratch: Path,
    report: Report,
) -> tuple[Project, Environment]:
    folder = (copy.root / options.setup).resolve()
    backend = _backend(folder, table, report)
    requires = [*table.get("requires", []), *options.requires]
    packages = solver.for_setup(requires)
    store.progress(f"running the setup.py of {copy.original}, in a copy, for the CPU and for CUDA")

    def start(name: str, packages: list[Package]) -> tuple[Environment, Builder]:
        environment = Environment(base, packages, scratch / name)
        environment.variables |= system.variables(environment.variables["PATH"])
        return environment, Builder(copy, folder, backend, environment)

    environment, builder = start("environment", packages)
    try:
        # setup_requires and the like are known only once setup.py has run.
        for attempt in ("second", "third"):
            first = builder.run(ANY_GPU if environment.cuda else CPU, wheel=False)
            requires += first.requires + ["setuptools<80"] * ("'pkg_resources'" in first.error)
            if not (first.requires or first.error):
                break
            if (wanted := solver.for_setup(requires)) == packages:
                break
            builder.close()
            environment, builder = start(attempt, packages := wanted)
        builds = learn(builder, environment, options.cuda_archs, report)
    finally:
        builder.close()
    copy.overlay({n: p for build in reversed(builds.values()) for n, p in build.written.items()})
    return Project(copy, folder, builds), environment


def _take_common_archs(targets: Sequence[Target]) -> str:
    """A long list that every target has is the project's default, and no need of its kernels'."""
    first, *others = [t.attributes["archs"] for t in targets if "archs" in t.attributes] or [""]
    with_cuda = [target for target in targets if "cuda_copts" in target.attributes]
    is_common = all(other == first for other in others) and len(others) + 1 >= len(with_cuda)
    if not (is_common and isinstance(first, str) and first.count(";") >= 2 and "a" not in first):
        return ""
    for target in targets:
        target.attributes.pop("archs", None)
    return first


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
    guessed = system_libraries.mentioned(copy.root)
    system = system_libraries.Libraries(base, guessed, options.library, scratch / "libraries")
    project, environment = _learn(options, copy, table, base, solver, system, scratch, report)

    kinds = [kind for build in project.builds.values() for kind in (build.extensions, build.parts)]
    extensions = [item for kind in kinds for item in kind.values()]
    clang_check.drop_unknown_options(extensions, scratch / "compilers", report)
    layout, choices = Layout(project, report), Choices(list(project.builds))
    targets = Translator(project, environment, system, layout, choices, report).targets()
    if not targets:
        raise UserError(f"none of the extensions can be built by the rules.\n{report}")
    files = python_files.find(project, layout, report)
    described = {variant: metadata.read(build) for variant, build in project.builds.items()}
    store.progress("locking its requirements")
    lock = solver.for_project(project, described.values(), pyproject, files, options.add)
    if group := system.group():
        lock.conda = lock.conda | {libraries.GROUP: group}
        for name in group.requires:
            report.changed(name, "this library comes from conda-forge, by the lock.")
    default = project.default
    if not choices.depends_on_archs and (own := _take_common_archs(targets)):
        default = default if options.cuda_archs else own
        report.changed(own, "setup.py fixes these architectures. --cuda_archs now chooses them.")

    build_file = BuildFile(project, described, targets, files, layout, choices)
    build = build_file.text("extra" in lock.wheels, report)
    _check_readable(folder, layout.used)
    packages = workspace.foreign_packages(copy.root)
    for package in packages:
        report.changed(package, "its BUILD file is ignored, so that globs reach into it.")
    flags = [] if default in (CPU, archs.DEFAULT) else [f"cuda_archs={default}"]
    flags += [] if CPU in project.builds else ["cuda"]
    written = {
        "BUILD.bazel": build,
        **workspace.files(
            build_file.package,
            build,
            override,
            lockfile.text(lock),
            packages,
            flags,
            not options.git,
        ),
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

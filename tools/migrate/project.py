"""Learns what a project builds: for the CPU, for CUDA, and if it matters for each architecture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.errors import UserError
from tools.fetch import store
from tools.migrate import archs, options
from tools.migrate.builds import ANY_GPU, CPU, Build, Builder
from tools.migrate.environment import Environment
from tools.migrate.extension import Extension
from tools.migrate.report import Report
from tools.migrate.scratch_copy import ScratchCopy


@dataclass
class Project:
    copy: ScratchCopy  # With all that the builds wrote.
    folder: Path  # Where setup.py is in that.
    builds: dict[str, Build]  # By variant. The first is for the default architectures, if any.

    @property
    def root(self) -> Path:
        return self.copy.root

    @property
    def default(self) -> str:
        return next(iter(self.builds))


def compiled_archs(extension: Extension, environment: Environment) -> set[archs.Code]:
    """Nothing, if that is left to the machine's GPU."""
    if not environment.cuda or not any(source.endswith(".cu") for source in extension.sources):
        return set()
    named = archs.of_options(options.whole(extension.nvcc), environment.supported_archs)
    return named or archs.of_list(extension.arch_list)


def _by_archs(
    builder: Builder, environment: Environment, unasked: Build, wanted: Sequence[str]
) -> dict[str, Build]:
    """The CUDA builds that succeed, with the default first. `unasked` was given no list."""
    for text in wanted:
        archs.check(text)
    store.progress("it asks for the GPU, so running it for each architecture")
    lists = dict.fromkeys([*wanted, archs.DEFAULT, *archs.usual_lists(environment.supported_archs)])
    builds = {}
    if unasked.parts:
        # CMake takes many seconds each time, and seldom heeds the list. Three that differ tell.
        probes = [*wanted, archs.DEFAULT, "torch", archs.with_suffixes(environment.supported_archs)]
        builds = {variant: builder.run(variant) for variant in dict.fromkeys(probes)}
        first, *rest = ((build.error, build.extensions, build.parts) for build in builds.values())
        lists = {} if all(other == first for other in rest) else lists
    builds |= {variant: builder.run(variant) for variant in lists if variant not in builds}
    for variant in wanted:
        if error := builds[variant].error:
            raise UserError(f"setup.py failed for the architectures {variant}:\n{error}")
    builds = {variant: build for variant, build in builds.items() if not build.error}

    # A project that obeys the list may have one of its own for when it is given none.
    for module, extension in unasked.extensions.items() if not wanted else ():
        own = compiled_archs(extension, environment)
        others = [b.extensions[module] for b in builds.values() if module in b.extensions]
        obeys = any(compiled_archs(other, environment) != own for other in others)
        if obeys and {code[0] for code in own} - {80}:
            usable = {code for code in own if code[0] in environment.supported_archs}
            variant = archs.spell(usable)
            if variant and not (build := builds.get(variant) or builder.run(variant)).error:
                return {variant: build} | builds
    return builds


def _first_builds(builder: Builder, devices: Sequence[str], report: Report) -> dict[str, Build]:
    builds = {device: builder.run(device) for device in devices}
    commands = sorted({name for build in builds.values() for name in build.own_commands})
    if commands and not any(build.extensions and not build.error for build in builds.values()):
        builder.own_commands = False
        plain = {device: builder.run(device) for device in devices}
        if any(build.extensions and not build.error for build in plain.values()):
            error = builds[devices[0]].error or "    with no extension compiled by setuptools"
            report.untranslated(
                ", ".join(commands),
                "the project's own command classes were left out. Check what they add. With them, "
                f"the build ended:\n{error}",
            )
            return plain
        builder.own_commands = True
    return builds


def learn(
    builder: Builder, environment: Environment, wanted: Sequence[str], report: Report
) -> dict[str, Build]:
    """`wanted` are lists of architectures to run it for, of which the first is the default."""
    first = _first_builds(builder, [ANY_GPU, CPU] if environment.cuda else [CPU], report)
    builds = {}
    if unasked := first.get(ANY_GPU):
        if unasked.reads_archs:
            builds = _by_archs(builder, environment, unasked, wanted)
        elif not unasked.error:
            builds = {(*wanted, archs.DEFAULT)[0]: unasked}
    errors = {} if builds or not unasked else {"CUDA": unasked.error}
    if first[CPU].error:
        errors["CPU"] = first[CPU].error
    else:
        builds[CPU] = first[CPU]

    if not builds:
        error = next(iter(errors.values()))
        hint = "\nName a package that it lacks with --requires." * ("No module named" in error)
        raise UserError(f"setup.py failed:\n{error}{hint}")
    for device, error in errors.items():
        cause = error.splitlines()[-1] if device == "CPU" else error  # Many are for CUDA alone.
        report.untranslated(f"the {device} build", f"setup.py failed:\n{cause}")
    if not any(build.extensions for build in builds.values()):
        names = sorted({name for build in builds.values() for name in build.variables})
        hint = f" It looks at {', '.join(names)}." if names else ""
        raise UserError(
            "setup.py lists no ext_modules, for the CPU or for CUDA. If a variable of the "
            f"environment turns them on, set it.{hint}\n{report}".rstrip()
        )
    for program in (name for build in builds.values() for name in build.programs):
        report.untranslated(program, "CMake builds this, and it is no shared library.")
    for library in (name for build in builds.values() for name in build.libraries):
        report.untranslated(library, "a library of build_clib. Write a cc_library for it.")
    return builds

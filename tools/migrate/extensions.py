"""Turns each extension, as every run of setup.py saw it, into one target."""

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tools.migrate import archs, cuda_libraries, cython, globs, options, system_libraries, workspace
from tools.migrate.builds import CPU
from tools.migrate.choices import Choices
from tools.migrate.cmake.programs import torch_defines
from tools.migrate.environment import Environment
from tools.migrate.extension import Extension
from tools.migrate.layout import Layout
from tools.migrate.project import Project, compiled_archs
from tools.migrate.report import Report
from tools.migrate.sources import TIERS, Sources
from tools.migrate.starlark import Call, Sum, Value, joined

_COMPILED = (".C", ".c", ".c++", ".cc", ".cpp", ".cu", ".cxx", ".pyx")
_FEW = 4  # So many sources read better as a list than as globs.
_UNORDERED = (
    "srcs",
    "deps",
    "local_defines",
    "cuda_defines",
    "cuda_deps",
    "additional_linker_inputs",
)
_OF_PARTS = ("rdc", "torch_target_version")
_ONLY_WITH_CUDA = ("cuda_copts", "cuda_defines", "cuda_deps")


@dataclass
class Target:
    module: str  # For a part, its name.
    srcs: Value
    attributes: dict[str, Value]  # All but the name, the module, srcs, hdrs and pch.
    pch: str
    variants: list[str]  # Those that build it.
    included: set[str]  # Files, from the root.
    folders: set[str]  # Where its sources are, and where they look for headers.
    is_part: bool  # Whether it is a library of CMake's, which extensions link.
    cython: list[Call]  # The targets that some of its sources come from.


@dataclass
class _View:
    """An extension in one variant."""

    lists: dict[str, list[str]] = field(default_factory=dict)
    scalars: dict[str, str | bool] = field(default_factory=dict)
    codes: set[archs.Code] = field(default_factory=set)
    pch: str = "none"
    included: set[str] = field(default_factory=set)
    uses_cuda: bool = False
    cython: list[Call] = field(default_factory=list)


class Translator:
    def __init__(
        self,
        project: Project,
        environment: Environment,
        libraries: system_libraries.Libraries,
        layout: Layout,
        choices: Choices,
        report: Report,
    ) -> None:
        self._project, self._environment, self._report = project, environment, report
        self._system, self._layout, self._choices = libraries, layout, choices
        self._torch_defines = torch_defines(environment)
        # Most variants have the same files.
        table = environment.tier_table()
        self._sources = functools.cache(Sources)
        self._tier = functools.cache(lambda sources, macros: sources.largest_tier(macros, table))
        self._provide = functools.cache(layout.provide_source)

    def targets(self) -> list[Target]:
        """The extensions, and then the parts that they link."""
        builds = self._project.builds
        extensions = {variant: build.extensions for variant, build in builds.items()}
        parts: dict[str, dict[str, Extension]] = {variant: {} for variant in builds}
        for variant, build in builds.items():
            pending = [name for each in build.extensions.values() for name in each.parts]
            while pending:
                if (name := pending.pop()) not in parts[variant]:
                    parts[variant][name] = build.parts[name]
                    pending += build.parts[name].parts
        return self._targets(extensions, is_part=False) + self._targets(parts, is_part=True)

    def _targets(self, found: Mapping[str, Mapping[str, Extension]], is_part: bool) -> list[Target]:
        result = []
        for name in sorted({name for own in found.values() for name in own}):
            views = {
                variant: view
                for variant, own in found.items()
                if name in own and (view := self._view(name, own[name], is_part))
            }
            if views:
                result.append(self._merge(name, views, is_part))
        return result

    def _is_supplied(self, path: str) -> bool:
        return self._environment.supplies(path) or path.startswith(f"{self._system.prefix}/")

    def _inside(self, paths: list[str], what: str) -> list[str]:
        """Those of `paths` that are in the project, from its root."""
        kept = []
        for path in dict.fromkeys(paths):
            relative = self._project.copy.relative(path)
            if relative and os.path.exists(path):
                kept.append(relative)
            elif relative and relative.startswith(workspace.GENERATED):
                pass  # A folder of CMake's own, in which it generated no header.
            elif relative:
                self._report.dropped(
                    relative, f"this {what} does not exist. Is a submodule missing?"
                )
            elif not self._is_supplied(path):
                shown = path.removeprefix(f"{self._environment.site_packages}/")
                shown = shown.replace(str(self._project.root.parent), "..")
                self._report.untranslated(
                    shown, f"this {what} is outside the project. Put a cc_library for it in deps."
                )
        return kept

    def _options(self, words: list[str]) -> options.Options:
        standard, copy = self._environment.cxx_standard, self._project.copy
        result = options.translate(words, str(self._project.folder), standard, self._report)
        for items in (result.flags, result.defines):
            for index, item in enumerate(items):
                if str(copy.root) in item:
                    items[index] = item = item.replace(str(copy.root), str(copy.original))
                    self._report.untranslated(item, "kept, but it has a path of this machine.")
        for name in result.forced:
            found = os.path.normpath(self._project.folder / name)
            relative = os.path.isfile(found) and copy.relative(found)
            result.flags += ["-include", relative or name]
        return result

    def _view(self, module: str, extension: Extension, is_part: bool) -> _View | None:
        srcs = self._inside(extension.sources, "source")
        if foreign := [name for name in srcs if not name.endswith(_COMPILED)]:
            reason = f"{foreign[0]} is no C, C++, CUDA or Cython."
        elif not (srcs or extension.parts):
            reason = "setup.py lists no source for it."
        elif not (is_part or all(word.isidentifier() for word in module.split("."))):
            reason = "it has no name that Python could import. Write a torch_cpu_library for it."
        else:
            reason = ""
        if reason:
            self._report.untranslated(module, reason)
            return None
        kernels = [name for name in srcs if name.endswith(".cu")]
        cxx = self._options(extension.cxx)
        nvcc = self._options(extension.nvcc if kernels else [])
        link = self._options(extension.link)
        folders = [*extension.include_dirs, *cxx.include_dirs, *nvcc.include_dirs]
        includes = self._inside(folders, "include folder")
        for folder in extension.library_dirs:
            if not self._is_supplied(folder):
                shown = self._project.copy.relative(folder) or folder
                self._report.dropped(f"-L{shown}", "libraries come from deps.")

        root = self._project.root
        searched = tuple(os.path.normpath(root / folder) for folder in includes)
        forced = {
            path
            for name in [*cxx.forced, *nvcc.forced]
            for path in Sources.find(name, [str(self._project.folder), *searched, str(root)])
        }

        pyx = [name for name in srcs if name.endswith(".pyx")]
        includes = list(dict.fromkeys(includes + [os.path.dirname(name) or "." for name in pyx]))
        for name in (header for source in pyx for header in cython.headers(root, source)):
            forced |= Sources.find(name, (str(root / folder) for folder in includes))

        def read(names: list[str]) -> Sources:
            files = (*(str(root / name) for name in names), *sorted(forced))
            return self._sources(files, searched, str(root))

        sources = read([name for name in srcs if name not in pyx])
        if extension.is_from_cmake and "torch/csrc/distributed" not in sources.text:
            for own in (cxx, nvcc):
                own.defines = [name for name in own.defines if name not in self._torch_defines]
        objects = self._inside(extension.objects, "object file")
        libraries = [*extension.libraries, *link.libraries, *cxx.libraries, *nvcc.libraries]
        view = _View(uses_cuda=bool(kernels) or "cudart" in libraries)
        view.included = set(self._inside(sorted(sources.included | forced), "header"))
        for name in sorted({*srcs, *view.included, *objects}):
            self._provide(name)
        if placed := [name for name in (*srcs, *view.included) if name in self._layout.placed]:
            # These are now in another tree than the files that find them by a relative name.
            beside = sorted({os.path.dirname(name) or "." for name in (*srcs, *placed)})
            includes = list(dict.fromkeys(includes + beside))

        cuda_deps, others = cuda_libraries.split(libraries, sources.text * view.uses_cuda)
        deps, linkopts = self._libraries(others, sources.text)
        deps += [f":{part_name(name)}" for name in extension.parts]
        numpy = str(self._environment.site_packages / "numpy")
        deps += ["@fatwood//libs:numpy"] * any(folder.startswith(numpy) for folder in folders)
        if is_part and re.search(r"Python\.h|pybind11|torch/extension\.h", sources.text):
            deps.append("@fatwood//libs:torch_python")
        view.cython = [cython.target(root, name, extension, includes) for name in pyx]
        srcs = [f":{cython.name(name, extension)}" if name in pyx else name for name in srcs]
        copts, cuda_copts = cxx.flags, _device_options(cxx, nvcc) if kernels else []
        if not cxx.openmp and sources.uses_threads:
            copts = [*copts, "-fno-openmp"]
            self._report.changed(
                module,
                "setup.py leaves OpenMP off. Take -fno-openmp out of copts for parallel loops.",
            )
        if kernels and nvcc.openmp != cxx.openmp and read(kernels).uses_threads:
            cuda_copts.append("-Xcompiler=-fopenmp" if nvcc.openmp else "-Xcompiler=-fno-openmp")
        view.lists = {
            "srcs": sorted(srcs),
            "includes": includes,
            "local_defines": options.literal(
                [d for d in dict.fromkeys(cxx.defines) if d != "NDEBUG"]
            ),
            "copts": options.literal(copts),
            "cuda_copts": options.literal(cuda_copts),
            "cuda_deps": cuda_deps,
            "deps": deps,
            "linkopts": [
                *(f"$(location {name})" for name in objects),
                *options.literal(link.flags + linkopts),
            ],
            "additional_linker_inputs": objects,
        }
        name = os.path.basename(extension.file)
        view.scalars = {"py_limited_api": "3.10"} if ".abi3" in name else {}
        view.scalars |= {"abi_suffix": False} if name.count(".") == 1 else {}
        view.scalars |= nvcc.attributes | cxx.attributes
        view.scalars |= {"rdc": True} if extension.device_link else {}
        if is_part:
            view.scalars = {k: v for k, v in view.scalars.items() if k in _OF_PARTS}
        view.codes = self._archs(extension)
        view.pch = self._tier(sources, tuple(define.partition("=")[0] for define in cxx.defines))
        return view

    def _archs(self, extension: Extension) -> set[archs.Code]:
        codes = compiled_archs(extension, self._environment)
        lost = {code for code in codes if code[0] not in self._environment.supported_archs}
        if lost:
            self._report.dropped(archs.spell(lost), "the lock's CUDA cannot compile for this.")
        return codes - lost

    def _merge(self, module: str, views: Mapping[str, _View], is_part: bool) -> Target:
        lists = {variant: dict(view.lists) for variant, view in views.items()}
        cuda = {variant: own for variant, own in lists.items() if variant != CPU}

        def everywhere(name: str) -> list[str]:
            """The items that all CUDA variants have."""
            first = next(iter(cuda.values()), {name: []})[name]
            return [item for item in first if all(item in own[name] for own in cuda.values())]

        # What takes effect only when CUDA is on needs no select.
        shared = lists[CPU]["local_defines"] if CPU in lists else everywhere("local_defines")
        if CPU in lists:
            kernels = [name for name in everywhere("srcs") if name.endswith(".cu")]
            lists[CPU]["srcs"] = sorted({*lists[CPU]["srcs"], *kernels})
        for variant, own in cuda.items():
            if is_part:  # Its C++ gets CUDA's headers from deps.
                own["deps"] = own["deps"] + ["@fatwood//libs:torch_cuda"] * views[variant].uses_cuda
                continue
            own["cuda_defines"] = [item for item in own["local_defines"] if item not in shared]
            own["local_defines"] = [item for item in own["local_defines"] if item in shared]
            has_headers = own["cuda_defines"] or any(name.endswith(".cu") for name in own["srcs"])
            if views[variant].uses_cuda and not has_headers:
                own["cuda_deps"] = own["cuda_deps"] or ["@fatwood//libs:cudart"]

        attributes: dict[str, Value] = {}
        for name in next(iter(lists.values())):
            relevant = cuda or lists if name in _ONLY_WITH_CUDA else lists
            values = {variant: own[name] for variant, own in relevant.items()}
            if any(values.values()):
                attributes[name] = self._choices.items(values, ordered=name not in _UNORDERED)
        srcs = self._as_globs(attributes.pop("srcs", []))
        for view in reversed(list(views.values())):
            attributes.update(view.scalars)
        if own_archs := self._own_archs({variant: views[variant].codes for variant in cuda}):
            attributes["archs"] = own_archs
        if CPU not in views:
            attributes["target_compatible_with"] = Call("requires_cuda")

        folders = {folder for own in lists.values() for folder in own["includes"]}
        folders |= {os.path.dirname(name) for own in lists.values() for name in own["srcs"]}
        pch = max((view.pch for view in views.values()), key=TIERS.index)
        included = {name for view in views.values() for name in view.included}
        folders = {folder for folder in folders if folder.strip(".") and folder[0] != ":"}
        translated = next(iter(views.values())).cython
        return Target(
            module, srcs, attributes, pch, list(views), included, folders, is_part, translated
        )

    def _as_globs(self, srcs: Value) -> Value:
        """The sources that all variants share then take in the files that are added beside them."""
        first, *rest = srcs.terms if isinstance(srcs, Sum) else [srcs]
        if not isinstance(first, list) or len(first) <= _FEW:
            return srcs
        return joined([globs.compact(self._project.copy.original, map(str, first)), *rest])

    def _own_archs(self, compiled: Mapping[str, set[archs.Code]]) -> Value:
        """The value of `archs`, which is empty where --cuda_archs gives the same."""
        lists = {variant: archs.spell(codes) for variant, codes in compiled.items()}
        was_asked = len(self._project.builds.keys() - {CPU}) > 1
        if was_asked and archs.follow_the_list(compiled):
            return ""
        return self._choices.value(lists) if lists else ""

    def _libraries(self, names: list[str], text: str) -> tuple[list[str], list[str]]:
        """`deps` for the libraries of the lock, and linker options for those that it lacks."""
        missing = [name for name in names if not self._system.links(name)]
        for name in missing:
            self._report.untranslated(
                f"-l{name}",
                "kept, but the build cannot see this machine's libraries. Migrate again with "
                "--library and its package on conda-forge, or put a cc_library for it in deps.",
            )
        is_used = self._system.includes(text) or missing != names
        return [system_libraries.LABEL] * is_used, [f"-l{name}" for name in missing]


def part_name(name: str) -> str:
    """That of the target for a library of CMake's."""
    return re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII) + "_library"


def _device_options(cxx: options.Options, nvcc: options.Options) -> list[str]:
    """The options for .cu files. The rules give them the defines of C++ files, unlike setup.py."""
    own = {define.partition("=")[0] for define in nvcc.defines}
    # Python's own flags have NDEBUG, and reach only the C++ compiler.
    others = dict.fromkeys(["NDEBUG", *(define.partition("=")[0] for define in cxx.defines)])
    return [
        *(f"-U{name.partition('(')[0]}" for name in others if name not in own),
        *(f"-D{define}" for define in nvcc.defines if define not in cxx.defines),
        *nvcc.flags,
    ]

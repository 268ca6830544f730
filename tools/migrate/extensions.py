"""Turns each extension, as every run of setup.py saw it, into one target."""

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tools.migrate import archs, options
from tools.migrate.builds import CPU, Extension
from tools.migrate.choices import Choices
from tools.migrate.environment import Environment
from tools.migrate.layout import Layout
from tools.migrate.project import Project, compiled_archs
from tools.migrate.report import Report
from tools.migrate.sources import TIERS, Sources
from tools.migrate.starlark import Call, Value

_COMPILED = (".C", ".c", ".c++", ".cc", ".cpp", ".cu", ".cxx")
_ALWAYS_LINKED = re.compile(
    r"c10(?:_cuda)?|torch(?:_\w+)?|cudart|cudadevrt|m|dl|rt|pthread|stdc\+\+|gomp"
)
# Label in @fatwood//libs: its name for the linker, and how its functions' names start. setup.py
# need not link them, since it leaves undefined symbols to the libraries that torch has loaded.
_CUDA_LIBRARIES = {
    "cublas": ("cublas(?:Lt)?", "cublas"),
    "cudnn": ("cudnn", "cudnn"),
    "cufft": ("cufft", "cufft"),
    "curand": ("curand", "curand"),
    "cusolver": ("cusolver", "cusolver"),
    "cusparse": ("cusparse", "cusparse"),
    "nccl": ("nccl", "nccl"),
    "nvrtc": ("nvrtc", "nvrtc"),
    "nvtx": ("nvToolsExt", "nvtx"),
}


_UNORDERED = ("srcs", "local_defines", "cuda_defines", "cuda_deps", "additional_linker_inputs")
_ONLY_WITH_CUDA = ("cuda_copts", "cuda_defines", "cuda_deps")


@dataclass
class Target:
    module: str
    srcs: Value
    attributes: dict[str, Value]  # All but the name, the module, srcs, hdrs and pch.
    pch: str
    variants: list[str]  # Those that build it.
    included: set[str]  # Files, from the root.
    folders: set[str]  # Where its sources are, and where they look for headers.


@dataclass
class _View:
    """An extension in one variant."""

    lists: dict[str, list[str]] = field(default_factory=dict)
    scalars: dict[str, str | bool] = field(default_factory=dict)
    codes: set[archs.Code] = field(default_factory=set)
    pch: str = "none"
    included: set[str] = field(default_factory=set)
    uses_cuda: bool = False


class Translator:
    def __init__(
        self,
        project: Project,
        environment: Environment,
        layout: Layout,
        choices: Choices,
        report: Report,
    ) -> None:
        self._project, self._environment, self._report = project, environment, report
        self._layout, self._choices = layout, choices
        # Most variants have the same files.
        table = environment.tier_table()
        self._sources = functools.cache(Sources)
        self._tier = functools.cache(lambda sources, macros: sources.largest_tier(macros, table))
        self._provide = functools.cache(layout.provide_source)

    def targets(self) -> list[Target]:
        builds, result = self._project.builds, []
        for module in sorted({module for build in builds.values() for module in build.extensions}):
            views = {
                variant: view
                for variant, build in builds.items()
                if module in build.extensions and (view := self._view(build.extensions[module]))
            }
            if views:
                result.append(self._merge(module, views))
        return result

    def _inside(self, paths: list[str], what: str) -> list[str]:
        """Those of `paths` that are in the project, from its root."""
        kept = []
        for path in dict.fromkeys(paths):
            relative = self._project.copy.relative(path)
            if relative and os.path.exists(path):
                kept.append(relative)
            elif relative:
                self._report.dropped(
                    relative, f"this {what} does not exist. Is a submodule missing?"
                )
            elif not self._environment.supplies(path):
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

    def _view(self, extension: Extension) -> _View | None:
        srcs = self._inside(extension.sources, "source")
        if foreign := [name for name in srcs if not name.endswith(_COMPILED)]:
            self._report.untranslated(extension.module, f"{foreign[0]} is no C, C++ or CUDA.")
        elif not srcs:
            self._report.untranslated(extension.module, "setup.py lists no source for it.")
        if foreign or not srcs:
            return None
        kernels = [name for name in srcs if name.endswith(".cu")]
        cxx = self._options(extension.cxx)
        nvcc = self._options(extension.nvcc if kernels else [])
        link = self._options(extension.link)
        folders = [*extension.include_dirs, *cxx.include_dirs, *nvcc.include_dirs]
        includes = self._inside(folders, "include folder")
        for folder in extension.library_dirs:
            if not self._environment.supplies(folder):
                shown = self._project.copy.relative(folder) or folder
                self._report.dropped(f"-L{shown}", "libraries come from deps.")

        root = self._project.root
        searched = tuple(os.path.normpath(root / folder) for folder in [*includes, "."])
        forced = {
            path
            for name in [*cxx.forced, *nvcc.forced]
            for path in Sources.find(name, [str(self._project.folder), *searched])
        }

        def read(names: list[str]) -> Sources:
            return self._sources((*(str(root / name) for name in names), *sorted(forced)), searched)

        sources = read(srcs)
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

        cuda_deps, linkopts = self._libraries(libraries, sources.text if view.uses_cuda else "")
        copts, cuda_copts = cxx.flags, _device_options(cxx, nvcc) if kernels else []
        if not cxx.openmp and sources.uses_threads:
            copts = [*copts, "-fno-openmp"]
            self._report.changed(
                extension.module,
                "setup.py leaves OpenMP off. Take -fno-openmp out of copts for parallel loops.",
            )
        if kernels and nvcc.openmp != cxx.openmp and read(kernels).uses_threads:
            cuda_copts.append("-Xcompiler=-fopenmp" if nvcc.openmp else "-Xcompiler=-fno-openmp")
        view.lists = {
            "srcs": sorted(srcs),
            "includes": includes,
            "local_defines": _literal([d for d in dict.fromkeys(cxx.defines) if d != "NDEBUG"]),
            "copts": _literal(copts),
            "cuda_copts": _literal(cuda_copts),
            "cuda_deps": cuda_deps,
            "linkopts": [
                *(f"$(location {name})" for name in objects),
                *_literal(link.flags + linkopts),
            ],
            "additional_linker_inputs": objects,
        }
        name = os.path.basename(extension.file)
        view.scalars = {"py_limited_api": "3.10"} if ".abi3" in name else {}
        view.scalars |= {"abi_suffix": False} if name.count(".") == 1 else {}
        view.scalars |= nvcc.attributes | cxx.attributes
        view.scalars |= {"rdc": True} if extension.device_link else {}
        view.codes = self._archs(extension)
        view.pch = self._tier(sources, tuple(define.partition("=")[0] for define in cxx.defines))
        return view

    def _archs(self, extension: Extension) -> set[archs.Code]:
        codes = compiled_archs(extension, self._environment)
        lost = {code for code in codes if code[0] not in self._environment.supported_archs}
        if lost:
            self._report.dropped(archs.spell(lost), "the lock's CUDA cannot compile for this.")
        return codes - lost

    def _merge(self, module: str, views: Mapping[str, _View]) -> Target:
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
            own["cuda_defines"] = [item for item in own["local_defines"] if item not in shared]
            own["local_defines"] = [item for item in own["local_defines"] if item in shared]
            # The CUDA-only extensions of a project are written alike, with or without a .cu file.
            has_headers = own["cuda_defines"] or any(name.endswith(".cu") for name in own["srcs"])
            if views[variant].uses_cuda and (CPU not in lists or not has_headers):
                own["cuda_deps"] = own["cuda_deps"] or ["@fatwood//libs:cudart"]

        attributes: dict[str, Value] = {}
        for name in next(iter(lists.values())):
            relevant = cuda or lists if name in _ONLY_WITH_CUDA else lists
            values = {variant: own[name] for variant, own in relevant.items()}
            if any(values.values()):
                attributes[name] = self._choices.items(values, ordered=name not in _UNORDERED)
        srcs = attributes.pop("srcs")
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
        return Target(module, srcs, attributes, pch, list(views), included, folders - {"", "."})

    def _own_archs(self, compiled: Mapping[str, set[archs.Code]]) -> Value:
        """The value of `archs`, which is empty where --cuda_archs gives the same."""
        lists = {variant: archs.spell(codes) for variant, codes in compiled.items()}
        was_asked = len(self._project.builds.keys() - {CPU}) > 1
        if was_asked and archs.follow_the_list(compiled):
            return ""
        return self._choices.value(lists) if lists else ""

    def _libraries(self, names: list[str], text: str) -> tuple[list[str], list[str]]:
        """Labels for CUDA's libraries, and linker options for those that we do not have."""
        labels = []
        for label, (library, prefix) in _CUDA_LIBRARIES.items():
            others = [name for name in names if not re.fullmatch(library, name)]
            if others != names or re.search(rf"\b{prefix}[A-Z]\w*\s*\(", text):
                labels.append(f"@fatwood//libs:{label}")
            names = others
        linkopts = [
            f"-l{name}" for name in dict.fromkeys(names) if not _ALWAYS_LINKED.fullmatch(name)
        ]
        for option in linkopts:
            self._report.untranslated(
                option,
                "kept, but the build cannot see this machine's libraries. Put a cc_library for it "
                "in deps.",
            )
        return labels, linkopts


def _literal(words: list[str]) -> list[str]:
    """Keeps Bazel from taking a dollar for a Make variable."""
    return [word.replace("$", "$$") for word in words]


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

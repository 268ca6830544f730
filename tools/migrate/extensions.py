"""Turns each extension, as the CPU and the CUDA run of setup.py saw it, into one target."""

import os
import re
from dataclasses import dataclass, field

from tools.migrate import options
from tools.migrate.environment import Environment
from tools.migrate.project import Extension, Project
from tools.migrate.report import Report
from tools.migrate.sources import TIERS, Sources
from tools.migrate.starlark import Call, Value, by_device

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


@dataclass
class Target:
    module: str
    srcs: Value
    attributes: dict[str, Value]  # All but the name, the module, srcs, hdrs and pch.
    pch: str
    cuda_only: bool
    cpu_only: bool
    included: set[str]  # Files, from the root.
    files: set[str]  # Those and the sources.
    folders: set[str]  # Where its sources are, and where they look for headers.


@dataclass
class _View:
    """An extension on one device."""

    lists: dict[str, list[str]] = field(default_factory=dict)
    scalars: dict[str, str | bool] = field(default_factory=dict)
    pch: str = "none"
    included: set[str] = field(default_factory=set)
    uses_cuda: bool = False


class Translator:
    def __init__(self, project: Project, environment: Environment, report: Report) -> None:
        self._project, self._environment, self._report = project, environment, report
        self._tier_table = environment.tier_table()

    def targets(self) -> list[Target]:
        project, result = self._project, []
        for name in sorted({*project.cpu, *project.cuda}):
            cpu, cuda = (
                self._view(each[name]) if name in each else None
                for each in (project.cpu, project.cuda)
            )
            if either := cuda or cpu:
                result.append(_merge(name, cpu or either, either, not cpu, not cuda))
        return result

    def _inside(self, paths: list[str], what: str) -> list[str]:
        """Those of `paths` that are in the project, from its root."""
        kept = []
        for path in dict.fromkeys(paths):
            relative = self._project.relative(path)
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
        standard = self._environment.cxx_standard
        return options.translate(words, str(self._project.folder), standard, self._report)

    def _view(self, extension: Extension) -> _View | None:
        srcs = self._inside(extension.sources, "source")
        if foreign := [name for name in srcs if not name.endswith(_COMPILED)]:
            self._report.untranslated(extension.name, f"{foreign[0]} is no C, C++ or CUDA.")
        elif not srcs:
            self._report.untranslated(extension.name, "setup.py lists no source for it.")
        if foreign or not srcs:
            return None
        macros = [
            f"-D{n}" if value is None else f"-D{n}={value}" for n, value in extension.define_macros
        ]
        cxx = self._options([*macros, *(f"-U{n}" for n in extension.undef_macros), *extension.cxx])
        has_cu = any(name.endswith(".cu") for name in srcs)
        nvcc = self._options(extension.nvcc if has_cu else [])
        link = self._options(extension.extra_link_args)
        folders = [*extension.include_dirs, *cxx.include_dirs, *nvcc.include_dirs]
        includes = self._inside(folders, "include folder")
        for folder in extension.library_dirs:
            if not self._environment.supplies(folder):
                self._report.dropped(
                    f"-L{self._project.relative(folder) or folder}", "libraries come from deps."
                )

        root = self._project.root
        sources = Sources(
            [str(root / s) for s in srcs], [os.path.normpath(root / i) for i in [*includes, "."]]
        )
        objects = self._inside(extension.extra_objects, "object file")
        libraries = [*extension.libraries, *link.libraries, *cxx.libraries, *nvcc.libraries]
        view = _View(uses_cuda=has_cu or "cudart" in libraries)
        cuda_deps, linkopts = self._libraries(libraries, sources.text if view.uses_cuda else "")
        cuda_copts = [
            *(f"-D{each}" for each in nvcc.defines if each not in cxx.defines),
            *nvcc.flags,
        ]
        view.lists = {
            "srcs": sorted(srcs),
            "includes": includes,
            "local_defines": _literal(list(dict.fromkeys(cxx.defines))),
            "copts": _literal(cxx.flags),
            "cuda_copts": _literal(cuda_copts),
            "cuda_deps": cuda_deps,
            "linkopts": [
                *(f"$(location {name})" for name in objects),
                *_literal(link.flags + linkopts),
            ],
            "additional_linker_inputs": objects,
        }
        view.scalars = {"py_limited_api": "3.10"} if extension.py_limited_api else {}
        view.scalars |= (
            nvcc.attributes | cxx.attributes | ({"rdc": True} if extension.device_link else {})
        )
        view.pch = sources.largest_tier(cxx.defines, self._tier_table)
        view.included = set(self._inside(sorted(sources.included), "header"))
        return view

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


def _merge(module: str, cpu: _View, cuda: _View, cuda_only: bool, cpu_only: bool) -> Target:
    without, with_cuda = dict(cpu.lists), dict(cuda.lists)
    # These take effect only when CUDA is on, so they need no select.
    without["srcs"] = sorted(
        {*without["srcs"], *(s for s in with_cuda["srcs"] if s.endswith(".cu"))}
    )
    without["includes"] = with_cuda["includes"] = list(
        dict.fromkeys(cpu.lists["includes"] + cuda.lists["includes"])
    )
    without["cuda_defines"] = with_cuda["cuda_defines"] = [
        each for each in with_cuda["local_defines"] if each not in without["local_defines"]
    ]
    with_cuda["local_defines"] = [
        d for d in with_cuda["local_defines"] if d in without["local_defines"]
    ]
    # The CUDA-only extensions of a project are written alike, with or without a .cu file.
    needs_headers = cuda_only or not (
        with_cuda["cuda_defines"] or any(s.endswith(".cu") for s in with_cuda["srcs"])
    )
    if cuda.uses_cuda and needs_headers and not with_cuda["cuda_deps"]:
        with_cuda["cuda_deps"] = ["@fatwood//libs:cudart"]
    for name in ("cuda_copts", "cuda_deps"):
        without[name] = with_cuda[name]

    values = {name: by_device(without[name], with_cuda[name]) for name in with_cuda}
    srcs = values.pop("srcs")
    attributes: dict[str, Value] = {name: value for name, value in values.items() if value}
    attributes.update({**cpu.scalars, **cuda.scalars})
    if cuda_only:
        attributes["target_compatible_with"] = Call("requires_cuda")
    folders = {*with_cuda["includes"], *map(os.path.dirname, without["srcs"] + with_cuda["srcs"])}
    pch = max(cpu.pch, cuda.pch, key=TIERS.index)
    included = cpu.included | cuda.included
    files = {*included, *without["srcs"], *with_cuda["srcs"]}
    return Target(
        module, srcs, attributes, pch, cuda_only, cpu_only, included, files, folders - {"", "."}
    )

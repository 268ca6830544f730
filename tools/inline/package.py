"""Turns the arguments of `load` into the files of a Bazel package."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.errors import UserError
from tools.migrate import archs, cuda_libraries, options
from tools.migrate.report import Report
from tools.migrate.sources import Sources
from tools.migrate.starlark import Call, Value, render

TARGET = "extension"

_SYSTEM_FOLDERS = ("/usr/local/lib", "/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib")
_FOR_DEBUGGING = re.compile(r"-O[01gs]|-g[1-3]?|-ggdb\d?")


@dataclass(frozen=True)
class Request:
    """Paths are absolute."""

    module: str
    sources: list[str]
    texts: dict[str, str]  # Further sources, by their names.
    cflags: list[str]
    cuda_cflags: list[str]
    ldflags: list[str]
    include_paths: list[str]
    supplied: list[str]  # The folders of torch, CUDA and Python, which the rules have.
    with_cuda: bool
    archs: str
    cxx_standard: int


def _options(words: Sequence[str], request: Request) -> options.Options:
    """torch hands these to a shell, so one may hold several."""
    words = [part for word in words for part in shlex.split(word)]
    result = options.translate(words, os.getcwd(), request.cxx_standard, Report())
    pairs = zip(["", *words], words, strict=False)
    result.flags += [w for before, w in pairs if _FOR_DEBUGGING.fullmatch(w) and before[:2] != "-X"]
    return result


def _library(name: str, folders: Sequence[str]) -> str:
    patterns = [*map(glob.escape, folders), *_SYSTEM_FOLDERS]
    names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
    for path in (p for folder in patterns for n in names for p in glob.glob(f"{folder}/{n}")):
        return path
    raise UserError(f"there is no library for -l{name}. Give its folder with -L in extra_ldflags.")


def _place(path: str) -> str:
    """Files keep their places among each other. A label cannot hold every character."""
    return "root" + re.sub(r"[^\w./+=,@~-]", lambda c: f"_{ord(c[0]):x}_", path, flags=re.ASCII)


def files(request: Request) -> dict[str, bytes]:
    """By their names in the package, with its BUILD file."""
    for path in request.sources:
        if not os.path.isfile(path):
            raise UserError(f"the source {path} does not exist.")
    cxx, cuda, link = (
        _options(words, request) for words in (request.cflags, request.cuda_cflags, request.ldflags)
    )
    folders = [
        os.path.normpath(folder)
        for folder in (*request.include_paths, *cxx.include_dirs, *cuda.include_dirs)
        if not any(Path(folder).is_relative_to(top) for top in request.supplied)
    ]
    searched = [os.getcwd(), *folders]
    forced = {n: min(Sources.find(n, searched), default="") for n in (*cxx.forced, *cuda.forced)}
    sources = Sources(
        [*request.sources, *filter(None, forced.values())],
        folders,
        in_memory=request.texts.values(),
    )
    headers = sorted({*sources.included, *filter(None, forced.values())} - {*request.sources})

    words = [part for word in request.ldflags for part in shlex.split(word)]
    library_folders = [os.path.abspath(w[2:]) for w in options.whole(words) if w.startswith("-L")]
    labels, others = cuda_libraries.split(link.libraries, sources.text * request.with_cuda)
    linked = [os.path.abspath(flag) for flag in link.flags if os.path.isfile(flag)]
    linked += [_library(name, library_folders) for name in others]
    linkopts = [f"$(location {_place(path)})" for path in linked]
    linkopts += options.literal([flag for flag in link.flags if not os.path.isfile(flag)])
    linkopts += options.literal([f"-Wl,-rpath,{os.path.dirname(path)}" for path in linked])

    def flags(own: options.Options) -> list[str]:
        includes = [
            w for n in own.forced for w in ("-include", _place(forced[n]) if forced[n] else n)
        ]
        return options.literal([*own.flags, *(f"-D{define}" for define in own.defines), *includes])

    # torch gives neither compiler NDEBUG, nor nvcc the other's defines.
    named = archs.spell(archs.of_options(options.whole(request.cuda_cflags), [80]))
    attributes: dict[str, Value] = {
        "name": TARGET,
        "module_name": request.module,
        "srcs": [*map(_place, dict.fromkeys(request.sources)), *request.texts],
        "hdrs": [*map(_place, headers)],
        "includes": [".", *map(_place, folders)],
        "copts": ["-UNDEBUG", *flags(cxx)],
        "linkopts": linkopts,
        "additional_linker_inputs": [*map(_place, dict.fromkeys(linked))],
    }
    attributes.update(cuda.attributes)
    attributes.update(cxx.attributes)
    if request.with_cuda:
        undefined = [f"-U{define.partition('=')[0]}" for define in cxx.defines]
        attributes["cuda_copts"] = options.literal(undefined) + flags(cuda)
        attributes["cuda_deps"] = labels or ["@fatwood//libs:cudart"]
        attributes["archs"] = named or request.archs
    call = Call("torch_extension", [], {k: v for k, v in attributes.items() if v})
    build = f'load("@fatwood//:torch_libs.bzl", "torch_extension")\n\n{render(call)}\n'
    result = {_place(p): Path(p).read_bytes() for p in (*request.sources, *headers, *linked)}
    return result | {
        name: text.encode() for name, text in {**request.texts, "BUILD": build}.items()
    }

"""Reads the targets that CMake's file API describes, as extensions and their parts."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from tools.migrate.extension import Extension

Target = Mapping[str, Any]

_LINKED = ("OBJECT_LIBRARY", "SHARED_LIBRARY", "STATIC_LIBRARY")
_LIBRARY = re.compile(r"(?:-l|(?:.*/)?lib)([^/]+?)(?:\.a|\.so[.\d]*)?")
# What CMake adds for its own way of compiling, and the standard of C, which the rules leave open.
_ITS_OWN = re.compile(r"-flto.*|-fno-fat-lto-objects|-forward-unknown.*|-std=(?:gnu|c)\d\d|-fPIE")


def _words(fragments: Iterable[Mapping[str, str]]) -> list[str]:
    words = (word for fragment in fragments for word in shlex.split(fragment["fragment"]))
    return [word for word in words if not _ITS_OWN.fullmatch(word)]


def _compiles(target: Target) -> list[Extension]:
    """One for each set of options. C++ comes first, and the first CUDA files go with it."""
    result: list[Extension] = []
    for group in sorted(target.get("compileGroups", []), key=lambda g: g["language"] != "CXX"):
        options = _words(group.get("compileCommandFragments", []))
        options += [f"-D{define['define']}" for define in group.get("defines", [])]
        is_cuda = group["language"] == "CUDA"
        if not (is_cuda and result and not result[0].nvcc):
            result.append(Extension(cxx=[] if is_cuda else options, is_from_cmake=True))
        own = result[0] if is_cuda and not result[0].nvcc else result[-1]
        own.nvcc = options if is_cuda else []
        own.sources += [target["sources"][index]["path"] for index in group["sourceIndexes"]]
        own.include_dirs += [folder["path"] for folder in group.get("includes", [])]
        own.device_link |= bool({"-rdc=true", "-dc"} & set(options))
    return result


def read(targets: list[Target]) -> tuple[list[Extension], dict[str, Extension]]:
    """Returns the shared libraries, and by name the parts that those are linked from."""
    by_id = {target["id"]: target for target in targets}
    own_files = {target.get("nameOnDisk") for target in targets}
    extensions = []
    parts: dict[str, Extension] = {}
    for target in targets:
        if target["type"] not in (*_LINKED, "MODULE_LIBRARY"):
            continue
        main, *others = _compiles(target) or [Extension()]
        named = {f"{target['name']}_{number}": part for number, part in enumerate(others, 2)}
        linked = [by_id.get(item["id"]) for item in target.get("dependencies", [])]
        main.parts = [*named, *(t["name"] for t in linked if t and t["type"] in _LINKED)]
        for word in _words(target.get("link", {}).get("commandFragments", [])):
            if os.path.basename(word) in own_files:
                continue
            library = _LIBRARY.fullmatch(word)
            if library and (word.startswith("-l") or not word.startswith("-")):
                main.libraries.append(library[1])
            elif word.startswith("-Wl,") and not word.startswith(("-Wl,-rpath", "-Wl,--dep")):
                main.link.append(word)
        parts |= named | {target["name"]: main}
        if target["type"] in ("MODULE_LIBRARY", "SHARED_LIBRARY"):
            main.file = f"cmake:{target['name']}"
            extensions.append(main)
    return extensions, parts

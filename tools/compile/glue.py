"""Compiles a file of bindings without optimising torch's glue again.

Glue is the inline code of autograd's custom functions, of operator registration and of pybind11,
most of which is the same in every such file. Each kind is compiled once, from a sample, beside the
precompiled headers. A file's own copies are dropped before they are optimised, and the sample's
object is linked into the file's. A linker would likewise have kept one copy of each.
"""

import os
import re
from collections.abc import Sequence

from tools.compile import clang, llvm
from tools.compile.unit import Unit

# The tier that a sample is built on: the smallest that a file needs to use it, and what it says.
_KINDS = {
    "autograd": (
        "library",
        r"\bAutogradContext\b|\bRegisterOperators\b|\bTORCH_LIBRARY(?:_FRAGMENT|_IMPL)?\b",
    ),
    "python": ("python", r"\bPYBIND11_MODULE\b|\b(?:py|pybind11)\s*::\s*(?:module_?|class_)\b"),
}
# What runs once, as a module is loaded or as compiled autograd traces a graph.
_COLD = re.compile(
    rb"^_ZNK?5torch8autograd7CppNodeI.*(?:13compiled_args|16apply_with_saved)E"
    rb"|^_ZNK?5torch7Library|^_ZN5torch11CppFunction|^_ZNO?3c1017RegisterOperators"
    rb"|^_ZN8pybind11(?:7module_3def|6class_I|12cpp_functionC|12cpp_function10initializeI)"
    rb"|^_ZL\d+(?:pybind11_init_|TORCH_LIBRARY_)"
)


def names_path(glue: str) -> str:
    return glue + ".names"


def useful(unit: Unit) -> list[str]:
    """The objects that have code of the file's."""
    objects = {os.path.basename(path).partition(".")[0]: path for path in unit.options.glue}
    return [
        objects[kind]
        for kind, (tier, pattern) in _KINDS.items()
        if kind in objects and unit.has_tier(tier) and re.search(pattern, unit.scan.text)
    ]


def front_end(unit: Unit) -> list[str]:
    """The mode in which clang leaves what `finish` takes."""
    return ["-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", f"{unit.scratch}/whole.bc"]


def finish(unit: Unit, objects: Sequence[str]) -> clang.Result:
    compiler, scratch = unit.options.compiler, unit.scratch
    module = llvm.Module(compiler, f"{scratch}/whole.bc")
    used = []
    for path in objects:
        with open(names_path(path)) as handle:
            used += [path] if module.drop_bodies(handle.read().split()) else []
    module.add_attributes(_COLD, ["minsize", "optsize"])
    module.save(f"{scratch}/own.bc")
    # Bitcode has no pragmas, so the optimiser's warnings could not be turned off by them.
    flags = [*unit.options.flag, "-w", "-c", f"{scratch}/own.bc", "-o", f"{scratch}/own.o"]
    if (result := clang.run([compiler, *flags])).returncode:
        return result
    linker = os.path.join(os.path.dirname(compiler), "ld.lld")
    return clang.run([linker, "-r", f"{scratch}/own.o", *used, "-o", unit.options.output])

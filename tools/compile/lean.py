"""Leaves out the parts of torch's umbrella headers that a file does not name.

Each part keeps its declarations in a namespace of its own, so a file that needs one and slips
through the patterns here fails to compile, and is then compiled with the full headers.
"""

import re
from collections.abc import Sequence

from tools.compile.scan import Scan

UMBRELLAS = ("torch/all.h", "torch/python.h", "torch/script.h")

_ARCHIVES = r"\btorch\s*::\s*(?:save|load|pickle_\w+)\b"
_FRONT_END = r"\btorch\s*::\s*(?:python|OrderedDict|ExpandingArray)\b|\bpython\s*::"
_PYBIND = r"\bpy\s*::|\bpybind11\b|\bPYBIND11_|\bTHP[A-Z]|\bHANDLE_TH_ERRORS\b|\btorch/csrc/.*py"
_PYTHON_API = r"\b_?Py[A-Z_]|\bPY_[A-Z]|\bMETH_[A-Z]"
# What Python.h includes of the C library. Without the first two, abs(-0.5f) would call abs(int).
_C_HEADERS = ("math.h", "stdlib.h", "assert.h", "errno.h", "stdio.h", "string.h", "unistd.h")


def _namespace(name: str) -> str:
    return rf"\b{name}\s*::|\btorch\s*(?:::|/)\s*{name}\b"


# Part: what a file that needs it says. All but the last two are headers of torch/all.h.
_PARTS = {
    "autograd": _namespace("autograd"),
    "data": _namespace("data"),
    "fft": _namespace("fft"),
    "jit": _namespace("jit"),
    "nested": _namespace("nested"),
    "nn": _namespace("nn") + r"|\bTORCH_MODULE|" + _FRONT_END,
    "optim": _namespace("optim"),
    "serialize": _namespace("serialize") + "|" + _ARCHIVES,
    "special": _namespace("special"),
    "jit_serialization": _namespace("jit") + "|" + _ARCHIVES,
    "registration": r"\bclass_\b|\bCustomClassHolder\b|\bRegisterOperators\b",
}
# What torch/jit.h leads to, and files use without the rest of it.
_REGISTRATION = ("ATen/core/op_registration/op_registration.h", "torch/custom_class.h")


def _macro(part: str) -> str:
    return f"FATWOOD_WITHOUT_{part.upper()}"


def overlay(header: str, includes: Sequence[str]) -> str:
    """The text that stands in for one of the umbrellas, given what the original includes."""
    lines = ["#pragma once"]
    if header != "torch/python.h":
        for name in includes:
            part = name.removeprefix("torch/").removesuffix(".h")
            if name.startswith("torch/csrc/jit/serialization/"):
                part = "jit_serialization"
            elif name.startswith("torch/csrc/jit/"):
                part = "jit"
            line = f"#include <{name}>"
            lines += [f"#ifndef {_macro(part)}", line, "#endif"] if part in _PARTS else [line]
        lines.append(f"#ifndef {_macro('registration')}")
        lines += [*(f"#include <{name}>" for name in _REGISTRATION), "#endif"]
    else:
        # The body of torch/python.h does nothing but bind torch::nn modules.
        lines += [f"#ifndef {_macro('nn')}", f"#include_next <{header}>"]
        lines += [f"#elif !defined({_macro('python')})"]
        lines += [f"#include <{name}>" for name in includes if not name.startswith("torch/nn")]
        lines += ["#else", *(f"#include <{name}>" for name in _C_HEADERS), "#endif"]
    return "\n".join(lines) + "\n"


def unused_parts(scan: Scan) -> set[str]:
    if not scan.complete:
        return set()
    unused = {part for part, pattern in _PARTS.items() if not re.search(pattern, scan.text)}
    needs_python = re.search(_PYBIND, scan.text) or (
        re.search(_PYTHON_API, scan.text) and not re.search(r'[<"]Python\.h[>"]', scan.text)
    )
    if "nn" in unused and not needs_python:
        unused.add("python")
    return unused


def flags(unused: set[str], overlay_dir: str) -> list[str]:
    """Flags that leave out `unused`. They must precede torch's include folders."""
    return ["-isystem", overlay_dir, *(f"-D{_macro(p)}" for p in sorted(unused))] if unused else []

"""Runs setup.py as far as its configuration, and writes that down: inspect_setup.py DEVICE OUT.

This runs on the lock's Python, in a copy of the project. It builds nothing.
"""

import json
import os
import re
import sys
import types
from typing import Any

import setuptools  # type: ignore[import-untyped]
import torch
from torch.utils import cpp_extension

_LISTS = (
    "define_macros",
    "extra_link_args",
    "libraries",
    "undef_macros",
)
_PATHS = ("extra_objects", "include_dirs", "library_dirs", "sources")


def _pretend(has_gpu: bool) -> None:
    """Shows setup.py a machine with one GPU and a toolkit, or with neither."""
    gpu = types.SimpleNamespace(major=8, minor=0, name="GPU", multi_processor_count=108)
    answers: dict[str, object] = {"is_available": has_gpu, "device_count": int(has_gpu)}
    if has_gpu:
        answers |= {"current_device": 0, "get_device_capability": (8, 0), "init": None}
        answers |= {"get_device_properties": gpu, "get_device_name": gpu.name}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    cpp_extension.CUDA_HOME = os.environ.get("CUDA_HOME")


def _distribution() -> Any:
    from distutils.core import run_setup

    # It would have pip install setup_requires. It also sees keywords that setuptools then ignores.
    keywords: dict[str, Any] = {}
    setuptools._install_setup_requires = keywords.update
    if not os.path.exists("setup.py"):
        with open("setup.py", "w") as handle:
            handle.write("import setuptools\nsetuptools.setup()\n")
    sys.path[0] = os.getcwd()
    distribution: Any = run_setup(os.path.abspath("setup.py"), ["bdist_wheel"], stop_after="config")
    distribution.script_name = "setup.py"
    distribution.set_defaults()
    distribution.tests_require = keywords.get("tests_require") or []
    return distribution


def _extension(extension: Any, package: str | None) -> dict[str, object]:
    options = extension.extra_compile_args or []
    if not isinstance(options, dict):
        options = {"cxx": options, "nvcc": options}
    return {
        "name": f"{package}.{extension.name}" if package else extension.name,
        "cxx": [str(option) for option in options.get("cxx", [])],
        "nvcc": [str(option) for option in options.get("nvcc", [])],
        "device_link": "nvcc_dlink" in options,
        "py_limited_api": bool(getattr(extension, "py_limited_api", False)),
        **{name: list(getattr(extension, name) or []) for name in _LISTS},
        **{name: [os.path.abspath(p) for p in getattr(extension, name) or []] for name in _PATHS},
    }


def _entry_points(groups: Any) -> dict[str, list[str]]:
    """setuptools takes the groups, and each one's entries, as text or as a collection."""
    if isinstance(groups, str):
        parts = re.split(r"^\s*\[(.*)\]\s*$", groups, flags=re.MULTILINE)
        groups = dict(zip(parts[1::2], parts[2::2], strict=True))
    texts = {k: v if isinstance(v, str) else "\n".join(v) for k, v in (groups or {}).items()}
    return {group: re.findall(r"^\s*([^#\s].*\S)", text, re.M) for group, text in texts.items()}


def _describe(distribution: Any) -> dict[str, object]:
    python = distribution.get_command_obj("build_py")
    python.ensure_finalized()
    data = [
        os.path.join(folder, name) for _, folder, _, names in python.data_files for name in names
    ]
    known = ("setuptools.", "torch.", "pybind11.", "distutils.", "wheel.")
    return {
        "name": distribution.get_name(),
        "version": distribution.get_version(),
        "python_requires": str(getattr(distribution, "python_requires", None) or ""),
        "summary": distribution.metadata.description or "",
        "entry_points": _entry_points(getattr(distribution, "entry_points", None)),
        "requires": [str(each) for each in distribution.install_requires or []],
        "tests_require": distribution.tests_require,
        "extras": {
            name: [str(each) for each in value]
            for name, value in (distribution.extras_require or {}).items()
        },
        "modules": {
            f"{package}.{module}".lstrip("."): os.path.abspath(path)
            for package, module, path in python.find_all_modules()
        },
        "data": [os.path.abspath(path) for path in data],
        "abi_suffix": not getattr(
            distribution.get_command_obj("build_ext"), "no_python_abi_suffix", False
        ),
        "own_commands": sorted(
            name
            for name, command in distribution.cmdclass.items()
            if name.startswith(("build", "bdist")) and not command.__module__.startswith(known)
        ),
        "libraries": [name for name, _ in distribution.libraries or []],
        "extensions": [
            _extension(extension, distribution.ext_package)
            for extension in distribution.ext_modules or []
        ],
    }


if __name__ == "__main__":
    device, output = sys.argv[1:]
    _pretend(has_gpu=device == "cuda")
    description = _describe(_distribution())
    with open(output, "w") as file:
        json.dump(description, file, default=str)

"""`load` and `load_inline` with the arguments of torch's, built by Fatwood's rules.

docs/how-to/load-inline.md is the guide.
"""

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

__all__ = ["load", "load_inline"]

_Path = str | os.PathLike[str]
_Words = Sequence[str] | None

_RULES = Path(__file__).with_name("_rules.tar.gz")
_IMPLICIT_FOR_CUDA = "#include <torch/types.h>\n#include <cuda.h>\n#include <cuda_runtime.h>"

_lock = threading.Lock()
_loaded: dict[
    str, dict[str, Any]
] = {}  # By name and by digest of the sources, what `load` returned.


def _rules() -> Path:
    """Unpacks the rules, which come with this package, into Fatwood's cache folder."""
    if not _RULES.is_file():
        raise RuntimeError(
            "This fatwood comes without its rules. Install its wheel, or in Bazel depend on "
            "@fatwood//python:cpp_extension."
        )
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fatwood")
    cache = Path(os.environ.get("FATWOOD_CACHE") or home).absolute() / "inline"
    folder = cache / f"rules-{hashlib.sha256(_RULES.read_bytes()).hexdigest()[:20]}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as partial:
            shutil.unpack_archive(_RULES, unpacked := Path(partial, "rules"))
            try:
                unpacked.rename(folder)
            except OSError:
                if not folder.is_dir():  # Unless another process got there first.
                    raise
    return folder


def _archs() -> str:
    """As torch chooses them, or empty for the rules' default."""
    if (named := os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()) and named != "native":
        return named
    gpus = sorted({torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())})
    return ";".join(f"{major}.{minor}" for major, minor in gpus) + "+PTX" * bool(gpus)


def _build(request: Mapping[str, object], loaded: list[str], verbose: bool) -> list[str]:
    """Returns the module's name, the digest of its sources, and its file."""
    rules = _rules()
    job = {"request": request, "rules": rules.name, "verbose": verbose, "python": sys.executable}
    result = subprocess.run(
        [sys.executable, "-I", rules / "tools/run.py", "inline"],
        input=json.dumps(job | {"loaded": loaded, "torch": os.path.dirname(torch.__file__)}),
        stdout=subprocess.PIPE,
        stderr=None if verbose else subprocess.PIPE,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise RuntimeError(f"Error building extension '{request['module']}': {result.stderr or ''}")
    return result.stdout.splitlines()


def _open(module: str, library: str, is_python_module: bool) -> Any:
    if not is_python_module:
        torch.ops.load_library(library)
        return library
    spec = importlib.util.spec_from_file_location(module, library)
    assert spec and spec.loader  # noqa: PT018
    result = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(result)
    return result


def _load(
    name: str,
    request: dict[str, Any],
    include_paths: Sequence[_Path] | None,
    build_directory: _Path | None,
    verbose: bool,
    is_python_module: bool,
) -> Any:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name an extension. Use letters, digits and _.")
    supplied = [os.path.dirname(torch.__file__), sysconfig.get_path("include"), "/usr/local/cuda"]
    request |= {
        "archs": _archs() if request["with_cuda"] else "",
        "include_paths": [os.path.abspath(path) for path in include_paths or ()],
        "supplied": supplied + [os.environ[key] for key in ("CUDA_HOME",) if os.environ.get(key)],
    }
    with _lock:
        # A process cannot hold two modules of one name, so the build names changed sources anew.
        versions = _loaded.setdefault(name, {})
        module, digest, library = _build(request | {"module": name}, list(versions), verbose)
        if digest not in versions:
            versions[digest] = _open(module, library, is_python_module)
        if build_directory is not None:
            os.makedirs(build_directory, exist_ok=True)
            copy = Path(build_directory, os.path.basename(library))
            copy.unlink(missing_ok=True)  # Another process may have it loaded.
            shutil.copyfile(library, copy)
        return versions[digest]


def _refuse_sycl(*arguments: object) -> None:
    if any(arguments):
        raise ValueError("Fatwood builds no SYCL. Use torch.utils.cpp_extension for that.")


def _flags(cflags: _Words, cuda_cflags: _Words, ldflags: _Words) -> dict[str, list[str]]:
    given = {"cflags": cflags, "cuda_cflags": cuda_cflags, "ldflags": ldflags}
    return {name: list(words or ()) for name, words in given.items()}


def load(
    name: str,
    sources: _Path | Sequence[_Path],
    extra_cflags: _Words = None,
    extra_cuda_cflags: _Words = None,
    extra_sycl_cflags: _Words = None,
    extra_ldflags: _Words = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Builds C++ and CUDA files, and returns their module, or the path of a loaded library."""
    _refuse_sycl(with_sycl, extra_sycl_cflags)
    if is_standalone:
        raise ValueError("Fatwood's load builds no program. Use torch_cc_test, or a cc_binary.")
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    paths = [os.path.abspath(path) for path in listed]
    has_cuda = bool(with_cuda) or any(path.endswith(".cu") for path in paths)
    request = {"sources": paths, "texts": {}, "with_cuda": has_cuda}
    request |= _flags(extra_cflags, extra_cuda_cflags, extra_ldflags)
    return _load(name, request, extra_include_paths, build_directory, verbose, is_python_module)


def _bindings(
    functions: str | Sequence[str] | Mapping[str, str], wrap: bool, gil_not_used: bool
) -> list[str]:
    names = [functions] if isinstance(functions, str) else functions
    docs = names if isinstance(names, Mapping) else {name: name for name in names}
    tag = ", pybind11::mod_gil_not_used()" if gil_not_used else ""
    lines = [f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m{tag}) {{"]
    for name, doc in docs.items():
        target = f"torch::wrap_pybind_function({name})" if wrap else name
        literal = "".join(
            chr(c) if chr(c).isalnum() and c < 128 else f"\\{c:03o}" for c in doc.encode()
        )
        lines.append(f'm.def("{name}", {target}, "{literal}");')
    return [*lines, "}"]


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: _Words = None,
    extra_cuda_cflags: _Words = None,
    extra_sycl_cflags: _Words = None,
    extra_ldflags: _Words = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
) -> Any:
    """As `load`, from strings. `functions` names those to bind, or maps them to docstrings."""
    _refuse_sycl(with_sycl, extra_sycl_cflags, sycl_sources)
    cpp, cuda = ([s] if isinstance(s, str) else list(s or ()) for s in (cpp_sources, cuda_sources))
    if not no_implicit_headers:
        cpp = ["#include <torch/extension.h>", *cpp]
        cuda = [_IMPLICIT_FOR_CUDA, *cuda] if cuda else []
    if functions is not None:
        cpp += _bindings(functions, with_pytorch_error_handling, gil_not_used)
    texts = {file: "\n".join(s) + "\n" for file, s in (("main.cpp", cpp), ("cuda.cu", cuda)) if s}
    request = {"sources": [], "texts": texts, "with_cuda": bool(with_cuda or cuda)}
    request |= _flags(extra_cflags, extra_cuda_cflags, extra_ldflags)
    return _load(name, request, extra_include_paths, build_directory, verbose, is_python_module)

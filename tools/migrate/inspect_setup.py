"""Has a project's back end build its wheel, with a note in place of each compiled extension.

This runs on the lock's Python, in a copy of the project. Each line of its input is a job, as JSON,
and it answers each with a line. A job runs in a child, so torch is imported only once. It is one
file, and imports nothing of Fatwood's, since a project may have a `tools` package of its own.
"""

import contextlib
import email.message
import importlib
import importlib.util
import json
import os
import re
import shlex
import signal
import site
import sys
import sysconfig
import traceback
import types
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any

PLACEHOLDER = b"An extension that was not compiled: "
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"

_LISTS = ("libraries", "library_dirs", "include_dirs")
_ENVIRON = re.compile(r"(?:\bos|_collections_abc)(?:>|\.py)$")  # The code behind os.getenv.
_KNOWN_COMMANDS = (
    "setuptools.",
    "torch.",
    "pybind11.",
    "distutils.",
    "wheel.",
    "Cython.",
    "skbuild.",
)

# What a child learns. It is written down even if the build fails.
_facts: dict[str, Any] = {
    "reads_archs": False,
    "extensions": [],
    "copies": {},
    "own_commands": [],
    "libraries": [],
    "tests_require": [],
    "requires": [],
    "variables": [],
}


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _pretend(gpus: list[list[int]]) -> None:
    """Shows setup.py a machine with GPUs of these capabilities, and notes whether it looks."""
    import torch
    from torch.utils import cpp_extension

    def capability(device: Any = None) -> tuple[int, ...]:
        _facts["reads_archs"] = True
        return tuple(gpus[device if isinstance(device, int) else 0])

    def properties(device: Any = None) -> object:
        major, minor = capability(device)
        return types.SimpleNamespace(major=major, minor=minor, name="GPU", multi_processor_count=1)

    def read_variable(original: Any, variables: object, name: str) -> Any:
        _facts["reads_archs"] |= name == ARCH_LIST
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        if next((c for c in callers if c != __file__ and not _ENVIRON.search(c)), "") == "<string>":
            _facts["variables"].append(name)
        return original(variables, name)

    cuda: Any = torch.cuda
    cuda.is_available, cuda.device_count = lambda: bool(gpus), lambda: len(gpus)
    if gpus:
        cuda.current_device, cuda.init, cuda.get_device_name = int, tuple, lambda *_: "GPU"
        cuda.get_device_capability, cuda.get_device_properties = capability, properties
    _wrap(type(os.environ), "__getitem__", read_variable)

    # These would judge the machine's compilers, which the rules do not use.
    helpers: Any = cpp_extension
    helpers.CUDA_HOME = os.environ.get("CUDA_HOME")
    helpers._check_cuda_version = lambda *_: None
    helpers.get_compiler_abi_compatibility_and_version = lambda *_: (True, "0.0.0")
    helpers.is_ninja_available = lambda: True


def _arch_list() -> str:
    """TORCH_CUDA_ARCH_LIST as it now is, with numbers for names such as Hopper."""
    from torch.utils import cpp_extension

    reads_archs = _facts["reads_archs"]
    text = os.environ.get(ARCH_LIST, "").replace("native", "")
    with contextlib.suppress(ValueError):  # torch knows fewer numbers than nvcc.
        options = cpp_extension._get_cuda_arch_flags() if text else []
        text = ";".join(option.rpartition("=")[2] for option in options)
    _facts["reads_archs"] = reads_archs
    return text


def _describe(command: Any, extension: Any, usual: set[str]) -> dict[str, object]:
    """The extension as it reaches the compiler, after all that command classes do to it."""
    compiler = command.compiler

    def added(*programs: str) -> list[str]:
        """What CFLAGS and the like add to Python's own options."""
        lists = [(getattr(compiler, name, None) or [])[1:] for name in programs]
        lists = [[word for word in words if word not in usual] for words in lists]
        return lists[0] + [word for word in lists[1] if word not in lists[0]]

    options = extension.extra_compile_args or []
    if not isinstance(options, dict):
        options = {"cxx": options, "nvcc": options}
    # Projects that call nvcc without torch's help have their own names for the other compiler.
    host: Any = next((options[key] for key in ("cxx", "gcc", "g++", "c++") if key in options), [])
    macros = [*compiler.macros, *extension.define_macros, *zip(extension.undef_macros)]
    flags = [
        f"-U{name}" if not value else f"-D{name}" + ("" if value[0] is None else f"={value[0]}")
        for name, *value in macros
    ]
    lists = {name: [*getattr(extension, name), *getattr(compiler, name)] for name in _LISTS}
    path = command.get_ext_fullpath(extension.name)
    return {
        "file": os.path.relpath(path, command.build_lib),
        "sources": [os.path.abspath(path) for path in extension.sources],
        "cxx": [*added("compiler_so", "compiler_so_cxx"), *flags, *host],
        "nvcc": [*flags, *options.get("nvcc", [])],
        "link": [*added("linker_so", "linker_so_cxx"), *(extension.extra_link_args or [])],
        "arch_list": _arch_list(),
        "device_link": "nvcc_dlink" in options,
        "libraries": lists["libraries"],
        "library_dirs": [os.path.abspath(path) for path in lists["library_dirs"]],
        "include_dirs": [os.path.abspath(path) for path in lists["include_dirs"]],
        "cython": getattr(extension, "cython_directives", None) or {},
        "is_cxx": (extension.language or "").lower() == "c++",
        "objects": [os.path.abspath(path) for path in extension.extra_objects + compiler.objects],
    }


def _refuse_built_wheels() -> None:
    """Some projects download a wheel of themselves if there is one, and compile only if not."""

    def urlopen(original: Any, url: Any, *args: Any, **kwargs: Any) -> Any:
        if (address := str(getattr(url, "full_url", url))).endswith(".whl"):
            raise urllib.error.HTTPError(address, 404, "Not Found", email.message.Message(), None)
        return original(url, *args, **kwargs)

    _wrap(urllib.request, "urlopen", urlopen)


def _leave_cython_to_the_rules() -> None:
    """Extensions then keep their .pyx files, with the directives that they would be given."""
    extension = importlib.import_module("setuptools.extension").Extension
    extension._convert_pyx_sources_to_lang = lambda _: None
    if not importlib.util.find_spec("Cython"):
        return
    build, dependencies = map(
        importlib.import_module, ("Cython.Build", "Cython.Build.Dependencies")
    )
    main = importlib.import_module("Cython.Compiler.Main")

    def cythonize(modules: Any, exclude: Any = None, **keywords: Any) -> Any:
        folders = keywords.get("include_path") or ["."]
        context = main.Context.from_options(main.CompilationOptions(include_path=folders))
        given = {name: keywords.get(name) for name in ("aliases", "language")}
        extensions, _ = dependencies.create_extension_list(modules, exclude, context, **given)
        for each in extensions:
            own = getattr(each, "cython_directives", None) or {}
            each.cython_directives = {**(keywords.get("compiler_directives") or {}), **own}
            if level := keywords.get("language_level"):
                each.cython_directives.setdefault("language_level", level)
            each.include_dirs = [*each.include_dirs, *folders]
        return extensions

    build.cythonize = dependencies.cythonize = cythonize  # type: ignore[attr-defined]
    if command := sys.modules.get("Cython.Distutils.build_ext"):  # setuptools has imported it.
        vars(command)["cythonize"] = cythonize


def _watch(own_commands: bool, has_cmake: bool) -> None:
    """Notes what setuptools would compile, and where it copies each file from."""
    import setuptools  # type: ignore[import-untyped]

    modules = ["file_util", "command.build_ext", "command.build_scripts", "dist"]
    file_util, build_ext, build_scripts, dist = (
        importlib.import_module(f"distutils.{name}") for name in modules
    )
    commands = sysconfig.get_config_vars("CC", "CFLAGS", "CCSHARED", "LDSHARED", "LDCXXSHARED")
    usual = {word for text in commands for word in shlex.split(text or "")}

    def note_copy(source: Any, target: Any) -> None:
        if not isinstance(source, int) and not isinstance(target, int):
            source, target = os.path.abspath(source), os.path.abspath(target)
            _facts["copies"][target] = _facts["copies"].get(source, source)

    def copy_file(original: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(source, *args, **kwargs)
        note_copy(source, result[0])
        return result

    def copy_scripts(original: Any, command: Any) -> Any:
        for script in command.scripts:
            note_copy(script, os.path.join(command.build_dir, os.path.basename(script)))
        return original(command)

    def build_extension(command: Any, extension: Any) -> None:
        _facts["extensions"].append(description := _describe(command, extension, usual))
        path = command.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as handle:
            handle.write(PLACEHOLDER + str(description["file"]).encode())

    def run_commands(original: Any, distribution: Any) -> Any:
        for name, command in list(distribution.cmdclass.items()):
            if not f"{command.__module__}.".startswith(_KNOWN_COMMANDS):
                _facts["own_commands"].append(name)
                if not own_commands:
                    del distribution.cmdclass[name]
        _facts["libraries"] = [name for name, _ in distribution.libraries or []]
        distribution.libraries = None
        # An extension with no sources stands for a build by another program, such as Meson.
        if not has_cmake and not all(each.sources for each in distribution.ext_modules or []):
            distribution.cmdclass.pop("build_ext", None)
        return original(distribution)

    def setup(original: Any, **keywords: Any) -> Any:
        tests = keywords.get("tests_require") or []  # setuptools ignores it by now.
        _facts["tests_require"] = tests.splitlines() if isinstance(tests, str) else list(tests)
        return original(**keywords)

    _wrap(file_util, "copy_file", copy_file)
    _wrap(build_scripts.build_scripts, "copy_scripts", copy_scripts)
    _wrap(dist.Distribution, "run_commands", run_commands)
    _wrap(setuptools, "setup", setup)
    build_ext.build_ext.build_extension = build_extension
    sys.addaudithook(lambda event, args: note_copy(*args) if event == "shutil.copyfile" else None)


def _explain(error: Exception) -> str:
    """The error, at the project's last line on the way to it."""
    frames = traceback.extract_tb(error.__traceback__)
    # setuptools runs setup.py as a string.
    own = [f for f in frames if f.filename.startswith((os.getcwd() + os.sep, "<string>"))]
    where = [f"{os.path.relpath(f.filename)}:{f.lineno}: " for f in own[-1:]]
    return "".join(where).replace("<string>", "setup.py") + f"{type(error).__name__}: {error}"


def _run(job: dict[str, Any]) -> int:
    """Returns the child's exit status."""
    signal.alarm(job["seconds"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.environ.update(job["variables"])
    os.chdir(job["folder"])
    sys.path[:0] = [os.path.abspath(folder) for folder in [*job["backend_path"], "."]]
    sys.argv = ["setup.py"]
    try:
        _pretend(job["gpus"])
        _refuse_built_wheels()
        _leave_cython_to_the_rules()
        _watch(job["own_commands"], job["has_cmake"])
        module, _, attribute = job["backend"].partition(":")
        backend = importlib.import_module(module)
        backend = getattr(backend, attribute) if attribute else backend
        if job["wheels"]:
            backend.build_wheel(job["wheels"])
        else:
            _facts["requires"] = backend.get_requires_for_build_wheel()
    except SystemExit as error:
        print(error.code if isinstance(error.code, str) else "")
        return 1
    except Exception as error:  # Any that the project's code raises.
        print(_explain(error))
        return 1
    finally:
        with open(job["facts"], "w") as handle:
            json.dump(_facts, handle, default=str)
    return 0


def _serve() -> None:
    sys.path.pop(0)  # This folder, whose modules would hide the project's.
    site.addsitedir(os.environ["PYTHONPATH"])
    for name in ("setuptools.build_meta", "torch.utils.cpp_extension"):
        importlib.import_module(name)
    for line in sys.stdin:
        if not (child := os.fork()):
            os._exit(_run(json.loads(line)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()

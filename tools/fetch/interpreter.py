"""Lays out a locked CPython: `python/` to run it, and `include/` to compile against it."""

import re
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tools import platforms
from tools.errors import UserError
from tools.fetch import bytecode, conda, python_home, store, support
from tools.fetch.lockfile import UPDATE, Lock

_LAYOUT = "1"  # Part of the store's keys: raise it when this file's output changes.
_UNUSED = r"(?:.*__pycache__|test/|idlelib/|tkinter/|turtledemo/|lib2to3/|ensurepip/|config-3)"
_PLACES = {
    r"bin/python3\.\d\d": "python/bin/python3",
    # No libgomp, libgcc or libstdc++: the interpreter's RPATH would put them before torch's.
    r"lib/lib(?!gomp|gcc|stdc)[\w-]+\.so\.(?:\d+|1\.0(?<=bz2\.so\.1\.0))": r"python/\g<0>",
    rf"lib/python3\.\d\d/(?!{_UNUSED}).*": r"python/\g<0>",
    r"include/python3\.\d\d/(.*)": r"include/\1",
}


@dataclass(frozen=True)
class Interpreter:
    root: Path
    version: str  # Major and minor.

    @property
    def executable(self) -> Path:
        return self.root / "python/bin/python3"


def release(lock: Lock) -> str:
    """The full version of the lock's Python."""
    for package in lock.conda_packages("python"):
        if package.name == "python":
            return package.version
    raise UserError(f"{lock.path} has no python in conda.python. Add it, and run {UPDATE}.")


def _minor(lock: Lock) -> str:
    return ".".join(release(lock).split(".")[:2])


def on_host(lock: Lock) -> Interpreter:
    """A Python of the lock's minor version that this machine can run. Their bytecode is alike."""
    own = lock.on(platforms.HOST)
    is_alike = own and "python" in own.conda and _minor(own) == _minor(lock)
    return fetch(own if own and is_alike else support.python(_minor(lock)))


def fetch(lock: Lock) -> Interpreter:
    bare = _fetch_bare(lock)

    def fill(folder: Path) -> None:
        store.link_tree(bare.root, folder)
        compiler = _compiler(lock, folder)
        python_home.complete(lock.conda_packages("python"), folder / "python", compiler)

    key = store.entry("cpython-home", bare.root.name, python_home.RECIPE)
    return Interpreter(store.ensure(key, fill), bare.version)


def _compiler(lock: Lock, root: Path) -> Path:
    """What makes the bytecode of the interpreter in `root`."""
    is_own = lock.platform == platforms.HOST
    return (Interpreter(root, _minor(lock)) if is_own else on_host(lock)).executable


def _fetch_bare(lock: Lock) -> Interpreter:
    """Its programs and modules, exactly as its packages have them."""
    packages = lock.conda_packages("python")

    def fill(folder: Path) -> None:
        conda.select(packages, _PLACES, folder)
        bytecode.compile_tree(_compiler(lock, folder), folder / "python/lib")

    key = store.entry("cpython", _LAYOUT, *(package.sha256 for package in packages))
    return Interpreter(store.ensure(key, fill), _minor(lock))


def api_symbols(python: Interpreter) -> list[str]:
    """The C symbols that the interpreter offers to extensions."""
    names: set[str] = set()
    for header in (python.root / "include").rglob("*.h"):
        names.update(re.findall(r"\b_?Py\w+", header.read_text(errors="replace")))
    probe = (
        "import ctypes, sys\n"
        "print(*(name for name in sys.stdin.read().split() if hasattr(ctypes.pythonapi, name)))"
    )
    command = [str(python.executable), "-I", "-B", "-c", probe]
    return subprocess.check_output(command, input=" ".join(sorted(names)), text=True).split()


def lay_out_compact(lock: Lock, target: Path) -> None:
    """Lays out the bare interpreter with its library in one archive.

    Every action that runs it lists and hashes its files, so it should have few.
    """
    python = _fetch_bare(lock)
    source = python.root / "python"
    library = Path("lib") / f"python{python.version}"
    store.link_tree(source / "bin", target / "bin")
    store.link_tree(source / library / "lib-dynload", target / library / "lib-dynload")
    for shared in source.glob("lib/*.so.*"):
        store.link_file(shared, target / "lib" / shared.name)
    name = f"lib/python{python.version.replace('.', '')}.zip"
    with zipfile.ZipFile(target / name, "w") as archive:
        for compiled in sorted((source / library).rglob("*.pyc")):
            package = compiled.parent.parent.relative_to(source / library)
            member = zipfile.ZipInfo(str(package / f"{compiled.name.split('.')[0]}.pyc"))
            archive.writestr(member, compiled.read_bytes())

"""Runs the project's own build without its compiles, and reads what came of it."""

import dataclasses
import json
import os
import re
import signal
import subprocess
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.errors import UserError
from tools.migrate import archs
from tools.migrate.cmake import programs as cmake_programs
from tools.migrate.cmake import targets as cmake_targets
from tools.migrate.environment import Environment
from tools.migrate.extension import Extension
from tools.migrate.inspect_setup import ARCH_LIST, PLACEHOLDER
from tools.migrate.scratch_copy import ScratchCopy

CPU = "cpu"  # A variant is this, or else a list of CUDA architectures.
ANY_GPU = ""  # Leaves the list to the project.

_TIMEOUT_SECONDS = 600
_LOG_LINES = 20
_STAGING = re.compile(r".*/bdist\.[^/]+/wheel/")  # Where setuptools lays a wheel out.
# Variables by which a setup.py is commonly told which devices to build for.
_DEVICE_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "FORCE_CUDA", "FORCE_ONLY_CPU", "FORCE_ONLY_CUDA")
_CUDA_PROGRAMS = ("nvcc", "nvidia-smi")
# Set by `bazel run` for this program, and misleading for any other.
_OURS = ("PYTHON", "RUNFILES_", ARCH_LIST)

Origin = str | bytes  # A file of the project, from its root, or the contents of a generated one.


@dataclass(frozen=True)
class Backend:
    """As in pyproject.toml's [build-system]."""

    name: str = "setuptools.build_meta:__legacy__"
    path: tuple[str, ...] = ()


@dataclass
class Build:
    error: str  # The end of its output, if it failed.
    reads_archs: bool  # Whether it asked which GPUs to build for.
    own_commands: list[str]
    libraries: list[str]  # Of build_clib.
    tests_require: list[str]
    requires: list[str]  # What the back end asks for beyond [build-system].
    variables: list[str]  # Those of the environment that setup.py looked at.
    extensions: dict[str, Extension]
    written: dict[str, Path]  # What it wrote in the project, and where that is kept.
    parts: dict[str, Extension] = field(default_factory=dict)  # CMake's libraries.
    programs: list[str] = field(default_factory=list)  # What else of CMake's is in the wheel.
    # The wheel without its extensions. `.data/` and `.dist-info/` have no name before them.
    files: dict[str, Origin] = field(default_factory=dict)
    copied_from: dict[str, str] = field(default_factory=dict)  # For those, from the root.


class Builder:
    """Holds one process of the lock's Python, until it is closed."""

    def __init__(
        self, copy: ScratchCopy, folder: Path, backend: Backend, environment: Environment
    ) -> None:
        self._copy, self._folder, self._backend = copy, folder, backend
        self._environment, self._runs = environment, 0
        self.own_commands = True  # Whether the project's own command classes run.
        variables = {
            name: value
            for name, value in os.environ.items()
            if name not in _DEVICE_VARIABLES and not name.startswith(_OURS)
        }
        # A fixed seed, since lists of sources and options often pass through sets.
        variables |= environment.variables | {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
        self._cmake = cmake_programs.install(environment, copy.root)
        variables |= self._cmake
        variables["PATH"] = self._path = _without_cuda(variables["PATH"], environment.folder)
        self._log = environment.folder / "server.log"
        with self._log.open("w") as log:
            self._server = subprocess.Popen(
                [environment.python, Path(__file__).with_name("inspect_setup.py")],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def close(self) -> None:
        self._server.kill()
        self._server.communicate()

    def _variables(self, variant: str) -> dict[str, str]:
        if variant == CPU:
            return {}
        cuda, path = self._environment.cuda, self._path
        variables = {"CUDA_HOME": str(cuda), "FORCE_CUDA": "1", "PATH": f"{cuda}/bin:{path}"}
        return variables | ({ARCH_LIST: self._torch_list(variant)} if variant else {})

    def _torch_list(self, variant: str) -> str:
        text = self._environment.torch_archs if variant == "torch" else variant
        return archs.spell(archs.of_list(text))

    def _ask(self, job: dict[str, Any]) -> int:
        assert self._server.stdin and self._server.stdout  # noqa: PT018
        print(json.dumps(job, default=str), file=self._server.stdin, flush=True)
        if not (answer := self._server.stdout.readline()):
            raise UserError(f"cannot start the lock's torch and setuptools:\n{_tail(self._log)}")
        return int(answer)

    def run(self, variant: str, wheel: bool = True) -> Build:
        """Builds the wheel, or without `wheel` only asks what that requires."""
        self._runs += 1
        folder = self._environment.folder / f"run{self._runs}"
        folder.mkdir()
        gpus = [] if variant == CPU else archs.capabilities(self._torch_list(variant))
        variables = self._variables(variant) | {"FATWOOD_CMAKE_NOTES": str(folder)}
        variables["FATWOOD_CMAKE_COMPILERS"] = str(folder.with_name(f"compilers_{variant == CPU}"))
        job = {"folder": self._folder, "variables": variables, "gpus": gpus}
        job |= {"has_cmake": bool(self._cmake)}
        job |= {"backend": self._backend.name, "backend_path": self._backend.path}
        job |= {"own_commands": self.own_commands, "seconds": _TIMEOUT_SECONDS}
        job |= {"wheels": folder if wheel else "", "log": folder / "log", "facts": folder / "facts"}
        status = self._ask(job)
        if status == -signal.SIGALRM:
            raise UserError(f"setup.py was still running after {_TIMEOUT_SECONDS} s.")
        log = _tail(folder / "log").replace(str(self._copy.root), str(self._copy.original))
        if not (folder / "facts").exists():
            raise UserError(f"setup.py ended Python with the status {status}:\n{log}")

        facts = json.loads((folder / "facts").read_text())
        copies = facts.pop("copies")
        extensions = [Extension(**fields) for fields in facts.pop("extensions")]
        build = Build(
            error=(log or "It gave no message.") if status else "",
            extensions={extension.module: extension for extension in extensions},
            written={},
            **facts,
        )
        for path in sorted(folder.glob("*.cmake.json"), key=os.path.getmtime):
            libraries, parts = cmake_targets.read(json.loads(path.read_text()))
            build.extensions |= {library.file: library for library in libraries}
            build.parts |= parts
        members = {}
        for path in folder.glob("*.whl") if not status else ():
            members = self._read_wheel(path, copies, build)
        build.written = self._copy.take_changes(folder / "written")
        for place, data in members.items():
            build.files[place] = self._origin(place, data, build)
        return build

    def _read_wheel(self, path: Path, copies: dict[str, str], build: Build) -> dict[str, bytes]:
        """Returns its files. Notes their sources while the links that lead to them exist."""
        sources = {_STAGING.sub("", target): source for target, source in copies.items()}
        prefix, members = "-".join(path.name.split("-")[:2]), {}
        places: dict[str, list[str]] = {}
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                data = archive.read(name)
                if data.startswith(PLACEHOLDER):
                    places.setdefault(data.removeprefix(PLACEHOLDER).decode(), []).append(name)
                if name.endswith("/") or data.startswith(PLACEHOLDER):
                    continue
                own = name.lower().startswith(
                    (f"{prefix}.data/".lower(), f"{prefix}.dist-".lower())
                )
                members[place := name[len(prefix) :] if own else name] = data
                if source := sources.get(name):
                    relative = self._copy.relative(os.path.realpath(source))
                    build.copied_from[place] = relative or self._copy.relative(source) or ""
                elif not own and (found := self._copy.find(name, data)):
                    build.copied_from[place] = found  # Not every back end copies before it packs.
        path.unlink()
        known = {extension.file for extension in build.extensions.values()}
        build.programs = [name for key in places.keys() - known for name in places[key]]
        # A command class may have moved an extension, or copied it.
        moved = [
            dataclasses.replace(extension, file=place)
            for extension in build.extensions.values()
            for place in places.get(extension.file, [extension.file])
            if not place.startswith("cmake:")
        ]
        build.extensions = {extension.module: extension for extension in moved}
        return members

    def _origin(self, place: str, data: bytes, build: Build) -> Origin:
        source = build.copied_from.get(place, "")
        if place in (".dist-info/METADATA", ".dist-info/entry_points.txt"):
            return data
        if place.startswith(".dist-info/"):  # setuptools moves these about by other means.
            name = place.removeprefix(".dist-info/").removeprefix("licenses/")
            source = self._copy.relative(self._folder / name) or ""
        path = self._copy.original / source
        if not path.is_file():
            return data
        own, theirs = path.read_bytes(), data
        if place.startswith(".data/scripts/") and data.startswith(b"#!python"):
            own, theirs = (b"\n".join(text.splitlines()[1:]) for text in (own, theirs))
        return source if own == theirs else data


def _without_cuda(path: str, scratch: Path) -> str:
    """`path` with the machine's own nvcc and nvidia-smi hidden, since setup.py may run them."""
    folders = []
    for index, folder in enumerate(map(Path, path.split(os.pathsep))):
        if any((folder / name).exists() for name in _CUDA_PROGRAMS):
            programs, folder = list(folder.iterdir()), scratch / f"path{index}"
            folder.mkdir()
            for program in programs:
                if program.name not in _CUDA_PROGRAMS:
                    (folder / program.name).symlink_to(program)
        folders.append(str(folder))
    return os.pathsep.join(folders)


def _tail(log: Path) -> str:
    lines = log.read_text("utf-8", "replace").strip().splitlines()
    return "\n".join(f"    {line}" for line in lines[-_LOG_LINES:])

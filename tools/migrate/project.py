"""Learns what a project builds, by running its setup.py for the CPU and for CUDA."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.errors import UserError
from tools.migrate.environment import Environment
from tools.migrate.report import Report

_TIMEOUT_SECONDS = 600
_NOT_COPIED = ("bazel-*", "__pycache__", ".venv", "venv", ".tox", ".nox", "*.egg-info")
# Variables by which a setup.py is commonly told which devices to build for.
_DEVICE_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "FORCE_CUDA", "FORCE_ONLY_CPU", "FORCE_ONLY_CUDA")


@dataclass
class Extension:
    """A `setuptools.Extension`, with absolute paths."""

    name: str
    sources: list[str]
    include_dirs: list[str]
    define_macros: list[tuple[str, str | None]]
    undef_macros: list[str]
    cxx: list[str]
    nvcc: list[str]
    device_link: bool
    py_limited_api: bool
    libraries: list[str]
    library_dirs: list[str]
    extra_objects: list[str]
    extra_link_args: list[str]


@dataclass
class Setup:
    """What one run of setup.py passed to setuptools."""

    name: str
    version: str
    python_requires: str
    summary: str
    entry_points: dict[str, list[str]]
    requires: list[str]
    tests_require: list[str] | str
    extras: dict[str, list[str]]
    modules: dict[str, str]  # Dotted name: file.
    data: list[str]
    abi_suffix: bool
    own_commands: list[str]
    libraries: list[str]
    extensions: list[Extension]

    @property
    def all_requires(self) -> list[str]:
        """With those under a marker, which setuptools keeps as extras named `:MARKER`."""
        return self.requires + [
            f"{text}; {key[1:]}"
            for key, texts in self.extras.items()
            if key.startswith(":")
            for text in texts
        ]


@dataclass
class Project:
    root: Path  # A copy, in which setup.py has run.
    folder: Path  # Where setup.py is in that.
    setup: Setup  # For all but the extensions.
    cpu: dict[str, Extension]
    cuda: dict[str, Extension]

    def relative(self, path: str | Path) -> str | None:
        """The path from the root, or None for one that is outside."""
        result = os.path.relpath(path, self.root)
        return None if result.split("/")[0] == ".." else result


def copy(original: Path, target: Path) -> None:
    patterns = shutil.ignore_patterns(*_NOT_COPIED)

    def ignore(folder: str, names: list[str]) -> set[str]:
        # The cache folder, and so the target, may be inside the project.
        return patterns(folder, names) | {
            n for n in names if target.is_relative_to(Path(folder, n))
        }

    shutil.copytree(original, target, symlinks=True, ignore=ignore)


def _run(folder: Path, device: str, environment: Environment) -> Setup:
    output = environment.folder / f"{device}.json"
    variables = {k: v for k, v in os.environ.items() if k not in _DEVICE_VARIABLES}
    variables |= environment.variables
    if device == "cuda":
        variables |= {"CUDA_HOME": str(environment.cuda), "FORCE_CUDA": "1"}
        variables |= {"PATH": f"{environment.cuda}/bin:{variables['PATH']}"}
        variables.setdefault("TORCH_CUDA_ARCH_LIST", "8.0")
    script = Path(__file__).with_name("inspect_setup.py")
    command = [str(word) for word in (environment.python, script, device, output)]
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise UserError(f"it was still running after {_TIMEOUT_SECONDS} s") from error
    if result.returncode:
        raise UserError((result.stderr.strip().splitlines() or ["no message"])[-1])
    fields = json.loads(output.read_text())
    return Setup(**fields | {"extensions": [Extension(**each) for each in fields["extensions"]]})


def learn(root: Path, folder: Path, environment: Environment, report: Report) -> Project:
    setups, errors = {}, {}
    for device in ("cpu", "cuda") if environment.cuda else ("cpu",):
        try:
            setups[device] = _run(folder, device, environment)
        except UserError as error:
            errors[device] = error
    if not setups:
        raise UserError(
            f"setup.py failed: {list(errors.values())[-1]}\nIt has to run with the lock's torch. "
            "Name a package that it lacks with --requires."
        )
    for device, failure in errors.items():
        report.untranslated(f"the {device.upper()} build", f"setup.py failed with {failure}")
    cpu, cuda = (
        {each.name: each for each in setups[device].extensions} if device in setups else {}
        for device in ("cpu", "cuda")
    )
    if not (cpu or cuda):
        raise UserError(
            "setup.py lists no ext_modules, for the CPU or for CUDA. If a variable of the "
            "environment turns them on, set it."
        )
    setup = setups.get("cuda") or setups["cpu"]
    for command in setup.own_commands:
        report.untranslated(command, "the project's own command class. Check what it adds.")
    for library in setup.libraries:
        report.untranslated(library, "a library of build_clib. Write a cc_library for it.")
    return Project(root, folder, setup, cpu, cuda if "cuda" in setups else cpu)

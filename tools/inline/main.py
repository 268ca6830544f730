"""Builds an extension for `fatwood.cpp_extension`, in a workspace in the cache folder.

It reads a job as JSON, and prints the module's name, a digest of its sources and its file. Each
interpreter has one workspace, and each module a package in it, with copies of its sources. So the
first build leaves a running Bazel and precompiled headers for the next.
"""

import dataclasses
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import store, torch_facts
from tools.inline import package
from tools.migrate import workspace
from tools.migrate.starlark import quote

_MODULE = """\
bazel_dep(name = "fatwood")
local_path_override(module_name = "fatwood", path = {fatwood})

use_extension("@fatwood//:extensions.bzl", "torch").installed(name = "own", python = "./python")

register_toolchains("@fatwood//toolchains:all")
"""
# Set by an outer Bazel, and misread by this one.
_OUTER = ("BAZEL_REAL", "BUILD_WORK", "LD_PRELOAD", "PYTHON", "RUNFILES_", "TEST_")
# This server's builds are short, and never win back the cost of the optimising compiler.
_STARTUP = ["--nohome_rc", "--max_idle_secs=3600", "--host_jvm_args=-XX:TieredStopAtLevel=1"]


def _digest(files: Mapping[str, bytes]) -> str:
    listing = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in files.items())
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:20]


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Leaves alone those that are the same, so that Bazel sees no change."""
    for name, data in files.items():
        if not (path := folder / name).is_file() or path.read_bytes() != data:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


def _settings(python: str, torch: Path) -> dict[str, bytes]:
    """The workspace's own files. Its `python` finds the torch that the caller has imported."""
    script = (
        f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(torch.parent))} exec {shlex.quote(python)} "$@"\n'
    )
    files = {
        "MODULE.bazel": _MODULE.format(fatwood=quote(str(workspace.FATWOOD))),
        ".bazelrc": workspace.bazelrc([], [], by_path=True),
        "python": script + f"# {hashlib.sha256((torch / 'version.py').read_bytes()).hexdigest()}\n",
    }
    return {name: text.encode() for name, text in files.items()}


def _build(root: Path, request: package.Request, verbose: bool) -> Path:
    command = [str(workspace.FATWOOD / "tools/bazel"), *_STARTUP, "build", "--noshow_progress"]
    # The workspace keeps all that it builds, and a disk cache would cost a third of each build.
    command += ["--disk_cache="]
    command += ["--config=cuda"] if request.with_cuda else []
    result = subprocess.run(
        [*command, "--show_result=1", f"//modules/{request.module}:{package.TARGET}"],
        cwd=root,
        env={name: value for name, value in os.environ.items() if not name.startswith(_OUTER)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    # Messages then name the user's own files.
    log = re.sub(rf"\bmodules/{request.module}/root/", "/", result.stderr)
    if result.returncode:
        raise UserError(log)
    if verbose:
        sys.stderr.write(log)
    return Path(root, re.findall(r"^  (bazel-bin/\S+\.so)$", log, re.MULTILINE)[-1])


def main(_: Sequence[str]) -> int:
    job = json.load(sys.stdin)
    torch = Path(job["torch"])
    request = package.Request(**job["request"], cxx_standard=torch_facts.cxx_standard(torch))
    settings, files = _settings(job["python"], torch), package.files(request)
    # The caller lists what it has loaded under this name. Other sources need another, as in torch.
    digest = _digest(files)
    if number := [*job["loaded"], digest].index(digest):
        request = dataclasses.replace(request, module=f"{request.module}_v{number}")
        files = package.files(request)
    root = store.cache_folder() / "inline" / _digest(settings | {"rules": job["rules"].encode()})

    def fill(folder: Path) -> None:
        with store.locked(root / "lock"):
            if not (root / "bazel-bin").exists():
                store.progress("setting up its compilers and torch's headers, which is done once")
            _write(root, settings | {".bazelignore": b"built\n"})
            (root / "python").chmod(0o755)
            _write(root / "modules" / request.module, files)
            built = _build(root, request, job["verbose"])
            shutil.copyfile(built, folder / f"{request.module}.so")

    # A loaded library must not change, so each content has a folder of its own.
    built = store.ensure(root / "built" / _digest(files), fill)
    print(request.module, digest, built / f"{request.module}.so", sep="\n")
    return 0

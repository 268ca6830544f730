"""What a project's own build makes and compiles, beside what its migrated build does.

The project builds as pip would build it, with compilers that only write their arguments down.
"""

import email
import json
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

from tools.compile.flags import macros

_COMPILER = """#!/bin/sh
case "$1" in --version | -V) echo "g++ 12.2.0, release {cuda}, V{cuda}.0"; exit;; esac
case "$1" in -v) echo COLLECT_GCC=g++; exit;; -dump*) echo 12.2.0; exit;; esac
printf '%s\\0' "$(basename "$0")" "$@" > "$(mktemp "$COMMANDS/XXXXXXXX")"
while [ $# -gt 1 ]; do case "$1" in -o | -MF | --dependency-output) : > "$2";; esac; shift; done
"""
_BUILD = """
import os, re, sys, torch
gpu = re.match(r"(\\d+).(\\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
torch.cuda.is_available = lambda: bool(gpu)
torch.cuda.get_device_capability = lambda *_: (int(gpu[1]), int(gpu[2]))
from setuptools import build_meta
build_meta.__legacy__.build_wheel(sys.argv[1])
"""
# Macros of the toolchain's, and those by which the rules name a module and leave OpenMP off.
# torch's own ATen/Config.h defines AT_PARALLEL_OPENMP.
_NOT_THE_PROJECTS = re.compile(
    r"__\w+__|_FORTIFY_SOURCE|_GLIBCXX_USE_CXX11_ABI|PyInit_\w+|FATWOOD_\w+"
    r"|AT_PARALLEL_OPENMP"
)


def _compile(source, words, codes):
    """All that is compared of one compile."""
    defined = {
        name: value
        for name, value in macros(words).items()
        if value is not None and not _NOT_THE_PROJECTS.fullmatch(name)
    }
    return (defined.get("TORCH_EXTENSION_NAME"), source), {"macros": defined, "codes": set(codes)}


def own_build(project, environment, scratch, archs=None):
    """Returns its wheel's path and its compiles, for the CPU or for a list of architectures."""
    folder = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    root = shutil.copytree(project, folder / "project", symlinks=True)
    for name in ("commands", "bin", "lib64"):
        (folder / name).mkdir()
    version = subprocess.check_output([environment.cuda / "bin/nvcc", "--version"], text=True)
    for name in ("c++", "g++", "gcc", "nvcc"):
        (folder / "bin" / name).write_text(
            _COMPILER.format(cuda=re.search(r"release ([\d.]+)", version)[1])
        )
        (folder / "bin" / name).chmod(0o755)
    (folder / "tools").mkdir()
    for name in ("c++", "g++", "gcc"):
        (folder / "tools" / name).symlink_to(folder / "bin" / name)
    (folder / "tools/ninja").symlink_to(shutil.which("false"))  # The machine's, if any, is hidden.
    env = environment.variables | {"COMMANDS": str(folder / "commands"), "CC": "gcc", "CXX": "g++"}
    env["PATH"] = f"{folder}/tools:{env['PATH']}"
    if archs:
        env |= {"CUDA_HOME": str(folder), "FORCE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": archs}
    command = [environment.python, "-c", _BUILD, folder]
    result = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr

    compiles = {}
    for path in (folder / "commands").iterdir():
        words = path.read_text().split("\0")
        if "-c" in words:
            source = os.path.relpath(root / words[words.index("-c") + 1], root)
            codes = re.findall(r",code=(\w+)", " ".join(words))
            compiles.update([_compile(source, words, codes)])
    return next(folder.glob("*.whl")), compiles


def migrated_compiles(workspace, *options):
    """The same for `//:wheel`, from analysis alone."""
    query = "mnemonic('TorchCompile|CudaHostCompile', deps(//:wheel))"
    output = workspace.root.parent / "actions.json"
    arguments = ["--output=jsonproto", "--noinclude_artifacts", f"--output_file={output}"]
    workspace.run("aquery", *arguments, *options, query)
    compiles = {}
    for action in json.loads(output.read_text())["actions"]:
        pairs = [word.partition("=")[::2] for word in action["arguments"]]
        source = re.sub(r"^bazel-out/[^/]+/bin/", "", dict(pairs)["--source"])
        if not source.startswith("external/"):
            words = [
                value for kind in ("--flag", "--cuda_flag") for name, value in pairs if name == kind
            ]
            images = [value.split(":") for name, value in pairs if name == "--image"]
            codes = [{"elf": "sm_", "ptx": "compute_"}[kind] + arch for kind, arch, _ in images]
            compiles.update([_compile(source, words, codes)])
    return compiles


def wheel_contents(path):
    """Its files by name, without what must differ: binaries' bytes, tags, and torch's version."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for name in [name for name in files if name.endswith("/_torch_check.py")]:
        del files[name]
        init = name.replace("_torch_check", "__init__")
        files[init] = re.sub(
            rb"; from \. import _torch_check|from \. import _torch_check\n", b"", files[init]
        )
    for name, data in files.items():
        if name.endswith((".so", ".dist-info/RECORD", ".dist-info/WHEEL")):
            files[name] = None
        elif name.endswith("__init__.py"):
            files[name] = data.strip()
        elif name.endswith(("/entry_points.txt", "/top_level.txt")):
            files[name] = sorted(data.split())
        elif name.endswith(".dist-info/METADATA"):
            message = email.message_from_string(data.decode())
            fields = [(key, value) for key, value in message.items() if key != "Dynamic"]
            fields = [(k, str(Requirement(v)) if k == "Requires-Dist" else v) for k, v in fields]
            fields = [
                field
                for field in fields
                if not re.match(r"torch(?![\w.-])", field[1]) or field[0] != "Requires-Dist"
            ]
            files[name] = sorted(fields), message.get_payload().strip()
    return files

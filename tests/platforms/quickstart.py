"""Trains the quickstart with programs of any platform, and says what they should reach."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

LINUX, ARM, WINDOWS = "linux-x86_64", "linux-aarch64", "windows-x86_64"
TRIPLES = {LINUX: "x86_64-linux-gnu", ARM: "aarch64-linux-gnu", WINDOWS: "x86_64-w64-mingw32"}

# What examples/quickstart/quickstart.py prints. One of the 360 digits is 0.28.
ACCURACY = 97.5


def built(name, platform):
    """A file that this folder's BUILD file has built for that platform."""
    return Path(json.loads(os.environ["BUILT"])[f"{name}.{platform}"]).absolute()


def tools_for(platform):
    (root,) = Path("..").glob("*fatwood_compilers" + ("" if platform == LINUX else f".{platform}"))
    return root.absolute()


def compiler(platform):
    root = tools_for(platform)
    sysroot, libraries = root / "sysroot", root / "sysroot/usr/lib64"
    own = [f"--sysroot={sysroot}", f"-B{libraries}", f"-L{libraries}"]
    own = [f"--sysroot={sysroot}/usr", "-static"] if platform == WINDOWS else own
    common = [
        "--no-default-config",
        f"--target={TRIPLES[platform]}",
        "-fuse-ld=lld",
        "-Qunused-arguments",
    ]
    return [str(root / "clang/bin/clang"), *common, *own]


def runner(platform):
    """What goes before that platform's programs."""
    if platform == LINUX:
        return []
    (script,) = [*Path("..").glob(f"*fatwood_runner.{platform}/run")] or [None]
    if not script:
        pytest.skip("wine comes from Debian")
    return [script.absolute()]


def run(platform, *command, env=None, timeout=240, **options):
    env = {"PATH": os.environ["PATH"], "TMPDIR": "/tmp"} | (env or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run(
        [*runner(platform), *command], env=env, timeout=timeout, **pipes, **options
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def prepare(folder):
    """As `//:quickstart -- --keep` would."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in Path("examples/small_core").iterdir():
        if path.suffix == ".fw" or path.name == "checkpoint":
            shutil.copyfile(path, folder / path.name)
    package = Path(importlib.util.find_spec("sklearn").origin).parent
    rows = np.loadtxt(package / "datasets/data/digits.csv.gz", np.int64, delimiter=",")
    np.savetxt(folder / "digits.csv", rows, "%d", ",")
    return folder


def assert_trained(output, resumed_at=None):
    assert (f"Resumed at epoch {resumed_at}" if resumed_at else "Started at epoch 0") in output
    assert float(re.search(r"Epoch 20: ([\d.]+)%", output)[1]) == ACCURACY

"""What the core costs before it does any work: its size, its start, and a large program's load."""

import contextlib
import io
import re
import runpy
import statistics
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import torch

import fatwood
from benchmarks.runtime.core import Core
from benchmarks.runtime.timing import machine, memory_mb, print_table
from tests import models


def library_size() -> list[str]:
    with tarfile.open(next(Path("packages/core_archive").glob("*.tar.gz"))) as archive:
        (size,) = (member.size for member in archive if member.name.endswith(".so"))
    return ["`libfatwood_core.so`, stripped", f"{size / 1e6:.2f} MB"]


def quickstart(folder: Path) -> list[list[str]]:
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path("examples/quickstart/quickstart.py")["run"](folder)
    program, starts, peaks = Path("benchmarks/runtime/train").resolve(), [], []
    for _ in range(11):
        (folder / "saved_from_c").unlink(missing_ok=True)
        begin = time.monotonic_ns()
        output = subprocess.check_output([program], cwd=folder, text=True)
        starts.append((int(re.findall(r"First step: (\d+)", output)[0]) - begin) / 1e6)
        peaks.append(int(re.findall(r"VmHWM:\s+(\d+)", output)[0]) / 1e3)
    return [
        [
            "train.c, from its start to the end of the first step",
            f"{statistics.median(starts):.1f} ms",
        ],
        ["train.c, most memory resident", f"{max(peaks):.1f} MB"],
    ]


def large_program(folder: Path) -> list[list[str]]:
    path, request = folder / "large.fw", torch.ones(8, 2048)
    fatwood.export(models.mlp(*[2048] * 31), request, portable=True).save(path)
    core, before = Core(), (memory_mb("RssAnon"), memory_mb("RssFile"))

    def growth() -> str:
        own, shared = memory_mb("RssAnon") - before[0], memory_mb("RssFile") - before[1]
        return f"{own:.0f} MB of its own, {shared:.0f} MB of the file's"

    begin = time.perf_counter()
    call = core.request(path, [request])
    seconds, loaded = time.perf_counter() - begin, growth()
    call()
    return [
        [f"Loading a program of {path.stat().st_size / 1e6:.0f} MB", f"{seconds * 1e3:.0f} ms"],
        ["Memory after that", loaded],
        ["Memory after its first call, which packs its matrices", growth()],
    ]


def main() -> None:
    print(machine("torch"), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        rows = [library_size(), *quickstart(Path(folder)), *large_program(Path(folder))]
    print_table(["The core", "Measured"], rows)


if __name__ == "__main__":
    main()

"""Times one file of torch-scatter for Arm: with the rules, and with Arm's own g++ under qemu.

The second is how a machine of another architecture builds in an Arm container. It gets setup.py's
options, and leaves out setup.py's own time and the link.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.projects import CHECKOUT, PROJECTS, TORCH_LOCK, edit
from tests.e2e.workspace import LOAD, Workspace
from tools.fetch import conda, interpreter, lockfile, store, wheels
from tools.platforms import PLATFORMS

ARM = PLATFORMS["linux-aarch64"]

BUILD = """\
torch_extension(name = "one", srcs = ["{}"], hdrs = glob(["csrc/**/*.h"]), pch = "torch",
                includes = ["csrc"], local_defines = ["WITH_PYTHON"])
"""


def emulated(project: Path, source: str, folder: Path) -> float:
    conda.merge(lockfile.read(CHECKOUT / "locks/toolchain.json", ARM).conda_packages("gcc"), folder)
    lock = lockfile.read(TORCH_LOCK.path, ARM)
    python = interpreter.on_host(lock)
    torch = [package for package in lock.wheel_packages("torch") if package.name == "torch"]
    (tree,) = wheels.fetch(torch, python.version, python.executable, ARM)
    headers = [tree / "include/torch", tree / "include/torch/torch/csrc/api/include", Path("csrc")]
    headers.append(interpreter.fetch(lock).root / "include")
    (runner,) = Path("..").glob(f"*fatwood_runner.{ARM.name}/run")
    command = [str(runner.absolute()), f"{folder}/bin/{ARM.gcc_triple}-g++", "-c", source]
    options = ["-O3", "-fPIC", "-std=c++20", "-DNDEBUG", "-DWITH_PYTHON", "-fopenmp", "-w"]
    options += [f"-I{path}" for path in headers]
    start = time.perf_counter()
    subprocess.check_call([*command, *options, "-o", folder / "one.o"], cwd=project)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default=PROJECTS[0].edited[1])
    source = parser.parse_args().source
    with tempfile.TemporaryDirectory(dir=store.cache_folder()) as name:
        folder = Path(name)
        with Workspace.downstream(folder, {"BUILD": LOAD + BUILD.format(source)}) as workspace:
            PROJECTS[0].unpack(workspace.root)
            command = ["build", "--config=arm64", "--jobs=1", "--disk_cache=", "//:one"]
            workspace.run(*command, "--nobuild")
            times = {}
            for title in ("The rules, with no header precompiled", "The rules, after that"):
                edit(workspace.root / source)
                start = time.perf_counter()
                workspace.run(*command)
                times[title] = time.perf_counter() - start
            peer = emulated(workspace.root, source, folder / "gcc")
    print(f"| `{source}` | Seconds | Times as fast |\n| --- | ---: | ---: |")
    for title, seconds in {"g++ under qemu": peer, **times}.items():
        print(f"| {title} | {seconds:.0f} | {peer / seconds:.0f} |")


if __name__ == "__main__":
    main()

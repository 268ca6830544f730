"""What needs no outside project: switching variants, analysing many targets, starting a test."""

import subprocess
import time
import timeit
from pathlib import Path

from tests.e2e.workspace import LOAD, Workspace, compiled, copy_checkout
from tools.migrate.environment import Environment


def switching(folder: Path) -> list[str]:
    """Lists what //:_C compiles as each switch is turned on."""
    copy_checkout(folder / "source")
    lines, configs = [], ["--config=inference"]
    with Workspace(folder) as workspace:
        seen = set(compiled(workspace.spawns("build", *configs, "//:_C")))
        for config in ("training_apis", "training", "cuda", "nccl"):
            configs.append(f"--config={config}")
            names = set(compiled(workspace.spawns("build", *configs, "//:_C")))
            files = len({name.split()[0] for name in names - seen})
            lines.append(f"//:_C, {configs[-1]}: {files} new sources, {len(names & seen)} again")
            seen |= names
    return lines


def analysis(folder: Path) -> list[str]:
    """Analyses ever more extensions, each with both libraries, on a warm server."""
    target = 'add_torch_libs(name = "e{0}", srcs = ["m{0}.cpp"], cpu_srcs = ["c{0}.cpp"], cuda_srcs = ["k{0}.cu"])\n'  # noqa: E501
    counts = (20, 100, 200)
    files = {f"n{n}/BUILD": LOAD + "".join(map(target.format, range(n))) for n in counts}
    lines = []
    with Workspace.downstream(folder, files) as workspace:
        workspace.run("build", "--nobuild", "--config=cuda", "//...")
        for count in counts:
            times = []
            for _ in range(3):
                workspace.run("clean")
                start = time.perf_counter()
                workspace.run("build", "--nobuild", "--config=cuda", f"//n{count}:all")
                times.append(time.perf_counter() - start)
            heap = workspace.run("info", "--config=cuda", "used-heap-size-after-gc").split()[-1]
            lines.append(f"Analysis of {count} extensions: {min(times):.1f} s, {heap} of heap")
    return lines


def test_start(folder: Path, env: Environment) -> list[str]:
    """Compares a whole sandboxed pytest that imports torch with the bare import."""
    files = {"BUILD": LOAD + 'torch_py_test(name = "t", srcs = ["t.py"])'}
    files["t.py"] = "import torch\ndef test(): assert torch.__version__"
    with Workspace.downstream(folder, files) as workspace:
        spawns = workspace.spawns("test", "--runs_per_test=5", "--local_test_jobs=1", "//:t")
    tests = [spawn["metrics"] for spawn in spawns if spawn["mnemonic"] == "TestRunner"]
    ours = min(float(metrics["executionWallTime"].removesuffix("s")) for metrics in tests)
    command = [str(env.python), "-c", "import torch"]
    bare = min(timeit.repeat(lambda: subprocess.check_call(command, env=env.variables), number=1))
    return [f"A test that imports torch: {ours:.2f} s, {ours / bare:.2f} times the bare import"]

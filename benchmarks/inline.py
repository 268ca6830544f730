"""Times `load_inline` for a second kernel, in a new process, after a first has been built."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks.measure import Cost, measure
from tools.migrate.environment import Environment

_SCRIPT = Path(__file__).with_name("time_load_inline.py")


def _second_kernel(python: str, variables: Mapping[str, str], module: str, *options: str) -> Cost:
    seconds = []

    def run() -> None:
        number = str(time.time_ns() % 10**9)  # No cache has seen it.
        command = [python, str(_SCRIPT), module, number, *options]
        seconds.append(float(subprocess.check_output(command, env=variables).split()[-1]))

    run()
    peak_mb = measure(run).peak_mb
    return Cost(seconds[-1], peak_mb)


def cases(environment: Environment) -> dict[str, tuple[Cost, Cost]]:
    own = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ours = _second_kernel(sys.executable, own, "fatwood.cpp_extension")
    theirs = environment.variables | {"TORCH_EXTENSIONS_DIR": str(environment.folder / "inline")}
    peer = (str(environment.python), theirs, "torch.utils.cpp_extension")
    return {
        "load_inline, a second small kernel": (_second_kernel(*peer), ours),
        "The same, against torch's use_pch": (_second_kernel(*peer, "use_pch"), ours),
    }

"""What the runtime's benchmarks share: the clock, memory, and tables."""

import contextlib
import importlib.metadata
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

THREADS = 2

_CACHES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("FATWOOD_CACHE") or _CACHES / "fatwood", "benchmarks")


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def memory_mb(field: str = "VmRSS") -> float:
    """A line of /proc/self/status: the resident memory, or with VmHWM its peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def machine(*packages: str) -> str:
    """The processor and the packages' versions, as a sentence."""
    facts = Path("/proc/cpuinfo").read_text()
    name = re.findall(r"model name\s*: (.*)", facts)[0]
    vectors = "AVX-512" if "avx512f" in facts else "AVX2" if "avx2" in facts else "no AVX2"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return f"{name} with {vectors}, on {THREADS} threads: {versions}."


def as_time(duration: float) -> str:
    milliseconds = duration * 1e3
    return f"{milliseconds:.3g} ms" if milliseconds < 999 else f"{milliseconds:.0f} ms"


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(heads: Sequence[str], rows: Sequence[Sequence[str]], end: str = "\n") -> None:
    for row in [heads, ["---", *["---:"] * (len(heads) - 1)], *rows]:
        print_row(row)
    print(end=end, flush=True)


def in_turns(
    functions: Sequence[Callable[[], object]],
    rounds: int = 15,
    pause: float = 0,
    seconds_each: float = 0.02,
) -> list[float]:
    """The median seconds of a call of each. They take turns, so a drift slows all alike.

    The `pause` before a turn lets another library's threads stop spinning.
    """
    for function in functions:
        function()
    counts = [max(1, int(seconds_each / seconds(function))) for function in functions]

    def turn(function: Callable[[], object], count: int) -> float:
        time.sleep(pause)
        return statistics.median(seconds(function) for _ in range(count))

    turns = [list(map(turn, functions, counts)) for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*turns, strict=True)]


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"])
            stack.enter_context(process)
            stack.callback(process.kill)
        yield

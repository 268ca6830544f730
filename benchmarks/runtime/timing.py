"""What the runtime's benchmarks share: the clock, memory, and tables."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def memory_mb(field: str = "VmRSS") -> float:
    """A line of /proc/self/status: the resident memory, or with VmHWM its peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def print_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in [heads, ["---", *["---:"] * (len(heads) - 1)], *rows]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def in_turns(functions: Sequence[Callable[[], object]], rounds: int = 15) -> list[float]:
    """The median seconds of a call of each. They take turns, so a drift slows all alike."""
    for function in functions:
        function()
    counts = [max(1, int(0.02 / seconds(function))) for function in functions]
    turns = [
        [
            statistics.median(seconds(f) for _ in range(n))
            for f, n in zip(functions, counts, strict=True)
        ]
        for _ in range(rounds)
    ]
    return [statistics.median(each) for each in zip(*turns, strict=True)]

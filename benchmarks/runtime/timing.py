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

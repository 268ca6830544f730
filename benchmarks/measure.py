"""Times a piece of work, and watches the memory of the processes that do it."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil  # type: ignore[import-untyped]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float  # Of the largest single process. Bazel's server is not counted.


def total(costs: Iterable[Cost]) -> Cost:
    costs = list(costs)
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_mb for cost in costs))


def measure(work: Callable[[], object], server_pid_file: Path | None = None) -> Cost:
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.5):
            # Processes come and go while they are listed.
            with contextlib.suppress(OSError, ValueError, psutil.Error):
                root = psutil.Process(int(server_pid_file.read_text()) if server_pid_file else None)
                for process in root.children(recursive=True):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        work()
        seconds = time.perf_counter() - start
    finally:
        done.set()
        watcher.join()
    return Cost(seconds, peak / 1024)

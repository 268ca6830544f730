"""Fatwood's profiler beside torch.profiler."""

import contextlib
import importlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from benchmarks.runtime.timing import memory_mb, print_table, seconds
from fatwood.profiler import profile, span

loops = importlib.import_module("benchmarks.runtime.profiler_loops")

Setting = Callable[[], contextlib.AbstractContextManager[Any]]
ROUNDS = 25
CALLS = 5_000
EXPORTED = 200_000

# Times an op in a process that has not imported Fatwood, and again once it has run a profile.
OFF = """
import timeit, torch
x = torch.ones(4)
least = lambda: min(timeit.repeat(x.neg_, number=20_000, repeat=100)) / 20_000 * 1e9
before = least()
import fatwood
with fatwood.profiler.profile():
    x.neg_()
print(before, least())
"""


def theirs() -> torch.profiler.profile:
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])


@contextlib.contextmanager
def empty_callback() -> Iterator[None]:
    handle = loops.add_empty_callback()
    yield
    loops.remove_callback(handle)


def ns_per_call(loop: Callable[[int], None], settings: Mapping[str, Setting]) -> dict[str, float]:
    """The settings take turns. The lower quartile leaves out what other programs disturbed."""
    times: dict[str, list[float]] = {name: [] for name in settings}
    for _ in range(ROUNDS):
        for name, setting in settings.items():
            with setting():
                times[name] += [seconds(lambda: loop(CALLS)) / CALLS * 1e9 for _ in range(4)]
    return {name: statistics.quantiles(each)[0] for name, each in times.items()}


def blocks(manager: Callable[[str], Any]) -> Callable[[int], None]:
    def loop(count: int) -> None:
        for _ in range(count):
            with manager("a span's name"):
                pass

    return loop


def python_ops(count: int) -> None:
    tensor = torch.ones(4)
    for _ in range(count):
        tensor.neg_()


def export_ms(recording: Any, export: str, suffix: str) -> float:
    recording.start()
    loops.ops(EXPORTED)
    with tempfile.TemporaryDirectory() as folder:
        write = getattr(recording, export)
        return 1e3 * (seconds(recording.stop) + seconds(lambda: write(f"{folder}/trace{suffix}")))


def compared(what: str, peer: float, ours: float, unit: str = "ns") -> list[str]:
    return [what, f"{peer:.0f} {unit}", f"{ours:.0f} {unit}", f"**{peer / ours:.1f}**"]


def main() -> None:
    with profile():
        loops.ops(1_000_000)
        early = memory_mb()
        loops.ops(9_000_000)
        loops.spans(90_000_000)
        late = memory_mb()

    settings: dict[str, Setting] = {
        "off": contextlib.nullcontext,
        "torch": theirs,
        "ours": profile,
        "floor": empty_callback,
    }
    rows = []
    for caller, loop in [("Python", python_ops), ("C++", loops.ops)]:
        op = ns_per_call(loop, settings)
        added = {name: time - op["off"] for name, time in op.items()}
        rows.append(compared(f"Added to an op called from {caller}", added["torch"], added["ours"]))
    native = ns_per_call(loops.spans, {"off": contextlib.nullcontext, "ours": profile})
    rows.append(compared("A C++ span, against their cost per op", added["torch"], native["ours"]))
    python = ns_per_call(blocks(span), {"off": contextlib.nullcontext, "ours": profile})
    peer = ns_per_call(blocks(torch.profiler.record_function), {"torch": theirs})["torch"]
    rows.append(compared("A Python span, against `record_function`", peer, python["ours"]))
    peer = statistics.median(export_ms(theirs(), "export_chrome_trace", ".json") for _ in range(3))
    for name, suffix in [("Perfetto", ".pftrace"), ("JSON", ".json")]:
        ours = statistics.median(export_ms(profile(), "export", suffix) for _ in range(3))
        rows.append(compared(f"Stop and export {EXPORTED:,} events as {name}", peer, ours, "ms"))
    print_table(["Cost", "torch.profiler", "Fatwood", "Times cheaper"], rows)

    before, after = map(float, subprocess.check_output([sys.executable, "-c", OFF]).split())
    print_table(
        ["Also measured", "Result"],
        [
            ["The floor: an empty `RecordFunction` callback", f"{added['floor']:.0f} ns an op"],
            [
                "An op before importing Fatwood, and after a profile",
                f"{before:.0f}, {after:.0f} ns",
            ],
            ["A span with no profile: C++, Python", f"{native['off']:.0f}, {python['off']:.0f} ns"],
            ["Resident memory after 1 and 100 million events", f"{early:.1f}, {late:.1f} MB"],
        ],
    )


if __name__ == "__main__":
    main()

"""Runs the benchmarks of the large models and of the batcher, and holds them against our goals."""

import argparse
import contextlib
import copy
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

import fatwood
from benchmarks.runtime import large_serving, large_training, serving
from benchmarks.runtime.large_models import LARGE, parse_options
from benchmarks.runtime.large_training import lead
from benchmarks.runtime.sides import Side
from benchmarks.runtime.timing import THREADS, in_turns, machine, print_table
from benchmarks.runtime.workloads import WORKLOADS

LIBRARIES = {"fatwood": "libfatwood.so", "core": "the core"}

Steps = dict[str, dict[str, Side]]  # By model and side.
Row = list[str]


def has_bfloat16() -> bool:
    facts = Path("/proc/cpuinfo").read_text()
    return "avx512_bf16" in facts or "amx_bf16" in facts


def peak_rate() -> float:
    """Operations a second of a large product, by the quicker of torch's kernel and ours."""
    left, layer = torch.randn(1536, 1536), torch.nn.Linear(1536, 1536).requires_grad_(False)
    ours = fatwood.export(layer, left, portable=True)
    calls = [lambda: layer(left), lambda: ours(left)]
    return 2 * 1536**3 / min(in_turns(calls, pause=0.05))


def operations(name: str) -> tuple[float, float]:
    """In the products and direct convolutions of a step, and of a request.

    A backward pass counts as two forward ones. Attention counts whole, though a mask may hide half.
    """
    work = LARGE[name]
    model, batch = work.model().eval(), work.inputs()
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        torch.no_grad(),
        FlopCounterMode(display=False) as counter,
    ):
        model(batch[:1])
    return 3 * len(batch) * counter.get_total_flops(), counter.get_total_flops()


def row(title: str, found: Iterable[float], each: float, mean: float | None, sign: int = 1) -> Row:
    """With a sign of -1, less is better."""
    if not (ratios := list(found)):
        return [title, "", "", "", "", "not run"]
    worst, middle = min(ratios, key=lambda x: sign * x), statistics.geometric_mean(ratios)
    is_met = sign * worst >= sign * each and (mean is None or middle >= mean)
    cells = [f"{worst:.2f}", str(each), f"{middle:.2f}", str(mean or "")]
    return [title, *cells, "yes" if is_met else "**no**"]


def steps_of(names: Sequence[str], options: argparse.Namespace) -> Steps:
    large_training.print_heads(options)
    found = {name: large_training.measure(name, options) for name in names}
    print()
    return found


def small_wrapper_leads() -> Iterator[float]:
    for name, work in WORKLOADS.items():
        with contextlib.ExitStack() as stack:
            ours, eager = (Side(side, name, stack) for side in ("wrapper", "eager"))
            for side in [ours, eager] * 7:
                side.take_turn(0 if side.times else 3)
        print(f"  {work.title}: eager over TorchModule {eager.over(ours):.2f}", file=sys.stderr)
        yield eager.over(ours)


def rows_of(steps: Steps, narrow: Steps, requests: dict[str, dict[str, float]]) -> Iterator[Row]:
    for side, library in LIBRARIES.items():
        for kind, convolves, goals in (
            ("transformers", False, (1.05, 1.1)),
            ("convolutional", True, (1.3, 1.5)),
        ):
            leads = (
                lead(x, side) for name, x in steps.items() if LARGE[name].convolves == convolves
            )
            yield row(f"Training, float32, {kind}: {library}", leads, *goals)
        leads = (lead(sides, side) for sides in narrow.values())
        yield row(f"Training, bfloat16: {library}", leads, 1.1, 1.3)
        leads = (large_serving.lead(times, side) for times in requests.values())
        yield row(f"One request: {library}", leads, 1.0, 1.15)
    large = [lead(sides, "wrapper", ["eager"]) for sides in steps.values()]
    yield row(
        "The wrapper, against eager, with the small models",
        [*large, *small_wrapper_leads()],
        1.0,
        1.2,
    )
    yield row("The batcher, against onnxruntime", [serving.lead_at_mixed_lengths()], 1.3, None)
    for side, title, most in (
        ("fatwood", "libfatwood.so", 0.8),
        ("core", "the core", 0.8),
        ("limited", "the least limit", 0.5),
    ):
        shares = (sides[side].own_mb / sides["eager"].own_mb for sides in steps.values())
        yield row(f"Peak memory over eager's: {title}", shares, most, None, -1)
    slower = (sides["limited"].over(sides["fatwood"]) for sides in steps.values())
    yield row("Time with the least limit, over that with none", slower, 1.33, None, -1)


def shares_of_peak(name: str, peak: float, sides: dict[str, Side], times: dict[str, float]) -> Row:
    step, request = operations(name)
    rates = [step / statistics.median(sides[side].times) for side in LIBRARIES]
    rates += [request / times[side] for side in LIBRARIES]
    return [LARGE[name].title, *(f"{rate / peak:.0%}" for rate in rates)]


def main() -> int:
    options = parse_options(__doc__, ["all"], seconds=20)
    options.sides = [*large_training.SIDES, *large_serving.SIDES]
    torch.set_num_threads(THREADS)
    print(machine("torch", "onnxruntime", "openvino", "executorch"), end="\n\n")
    steps, in_bfloat16 = steps_of(options.only, options), copy.copy(options)
    in_bfloat16.precision, in_bfloat16.sides = "bfloat16", [*LIBRARIES, *large_training.PEERS]
    narrow = steps_of(options.only, in_bfloat16) if has_bfloat16() else {}
    large_serving.print_heads()
    requests = {name: large_serving.measure(name, options) for name in options.only}
    if not all([*steps.values(), *narrow.values(), *requests.values()]):
        return 1

    peak = peak_rate()
    heads = [
        f"{work}, {library}" for work in ("A step", "A request") for library in LIBRARIES.values()
    ]
    shares = [shares_of_peak(name, peak, steps[name], requests[name]) for name in options.only]
    print()
    print_table([f"Share of {peak / 1e9:.0f} GFLOP/s", *heads], shares)
    heads = ["Work", "Worst model", "Goal", "Geometric mean", "Goal", "Met"]
    print_table(heads, list(rows_of(steps, narrow, requests)))
    return 0


if __name__ == "__main__":
    sys.exit(main())

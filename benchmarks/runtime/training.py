"""A training step, from artifacts or with TorchModule, beside torch and ONNX Runtime training."""

import argparse
import contextlib
import statistics
import sys

from benchmarks.runtime.kernels import matrix_rate
from benchmarks.runtime.sides import Side
from benchmarks.runtime.timing import as_time, print_table
from benchmarks.runtime.workloads import WORKLOADS

SIDES = {
    "fatwood": "Fatwood",
    "wrapper": "TorchModule",
    "eager": "Eager",
    "compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
}
ROUNDS = 15


def measure(workload: str, names: list[str]) -> dict[str, Side]:
    sides = {}
    with contextlib.ExitStack() as stack:
        for name in names:
            try:
                sides[name] = Side(name, workload, stack)
            except ChildProcessError as error:
                if name == names[0]:
                    raise
                print(f"{SIDES[name]} fails on {workload}: {error}", file=sys.stderr)
        for count in [2] + [0] * ROUNDS:
            for side in sides.values():
                side.take_turn(count)
    for side in sides.values():
        del side.times[0]  # That turn warmed it up.
    # Dropout's masks differ between the sides, which moves distilgpt2's loss a little.
    losses = {name: side.losses[0] for name, side in sides.items()}
    if max(losses.values()) > 1.02 * min(losses.values()):
        sys.exit(f"The sides' first losses on {workload} differ: {losses}")
    return sides


def _step(side: Side, ours: Side) -> str:
    text = as_time(statistics.median(side.times))
    return text if side is ours else f"{text} (**{side.over(ours):.2f}**)"


def _start(side: Side, ours: Side) -> str:
    return (f"{side.preparation:.1f} + " if side.preparation else "") + f"{side.first_step:.2f} s"


def _peak(side: Side, ours: Side) -> str:
    return f"{side.peak_mb:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--ours", choices=list(SIDES)[:2], default="fatwood")
    parser.add_argument("--peers", nargs="+", choices=list(SIDES)[2:], default=list(SIDES)[2:])
    options = parser.parse_args()
    names = [options.ours, *options.peers]
    results = {each: measure(each, names) for each in options.only}
    for title, cell in [
        ("Step (times ours)", _step),
        ("Peak memory", _peak),
        ("Artifacts + first step", _start),
    ]:
        rows = [
            [WORKLOADS[workload].title]
            + [cell(sides[name], sides[names[0]]) if name in sides else "fails" for name in names]
            for workload, sides in results.items()
        ]
        print_table([title, *(SIDES[name] for name in names)], rows)

    rate, rows = max(matrix_rate() for _ in range(3)), []
    for workload, sides in results.items():
        ours, *peers = sides.values()
        floor = WORKLOADS[workload].operations() / rate
        lead = min(peer.over(ours) for peer in peers)
        cells = [
            f"**{lead:.2f}**",
            f"{floor * 1e3:.3g} ms",
            f"{statistics.median(ours.times) / floor:.1f}",
        ]
        rows.append([WORKLOADS[workload].title, *cells])
    heads = [
        "Times faster than the fastest peer",
        f"Floor, at {rate / 1e9:.0f} GFLOP/s",
        "Step over floor",
    ]
    print_table(["Work", *heads], rows)


if __name__ == "__main__":
    main()

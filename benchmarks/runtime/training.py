"""A training step, from artifacts or with TorchModule, beside torch and ONNX Runtime training."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.runtime.kernels import matrix_rate
from benchmarks.runtime.timing import print_table
from benchmarks.runtime.workloads import WORKLOADS

SIDES = {
    "fatwood": "Fatwood",
    "wrapper": "TorchModule",
    "eager": "Eager",
    "compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
}
ROUNDS = 15
TURN_SECONDS = 0.25


class Side:
    def __init__(self, side: str, workload: str, stack: contextlib.ExitStack) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        program = "benchmarks/runtime/" + ("ort_trainer" if side == "onnxruntime" else "trainer")
        command = [program, side, workload, folder]
        self._log = Path(folder, "log")
        options: dict[str, Any] = {
            "env": os.environ | {"TORCHINDUCTOR_CACHE_DIR": folder},
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": stack.enter_context(self._log.open("w")),
            "text": True,
        }
        self.preparation = self._last = 0.0
        if side in ("fatwood", "onnxruntime"):
            with subprocess.Popen([*command, "prepare"], **options) as self._process:
                self.preparation = self._answer()
        self._process = stack.enter_context(subprocess.Popen(command, **options))
        self.first_step, self.loss = self._answer()
        self.times: list[float] = []
        self.take_turn(2)
        self.times.clear()

    def _answer(self) -> Any:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise ChildProcessError(self._log.read_text().strip().splitlines()[-1][:300])

    def take_turn(self, count: int = 0) -> None:
        time.sleep(0.1)  # The last side's threads stop spinning.
        print(count or max(2, int(TURN_SECONDS / self._last)), file=self._process.stdin, flush=True)
        self._last, self.peak_mb = self._answer()
        self.times.append(self._last)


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
        for _ in range(ROUNDS):
            for side in sides.values():
                side.take_turn()
    # Dropout's masks differ between the sides, which moves distilgpt2's loss a little.
    losses = {name: side.loss for name, side in sides.items()}
    if max(losses.values()) > 1.02 * min(losses.values()):
        sys.exit(f"The sides' first losses on {workload} differ: {losses}")
    return sides


def _ratio(side: Side, ours: Side) -> float:
    return statistics.median(a / b for a, b in zip(side.times, ours.times, strict=True))


def _step(side: Side, ours: Side) -> str:
    milliseconds = statistics.median(side.times) * 1e3
    text = f"{milliseconds:.3g} ms" if milliseconds < 999 else f"{milliseconds:.0f} ms"
    return text if side is ours else f"{text} (**{_ratio(side, ours):.2f}**)"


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
        lead = min(_ratio(peer, ours) for peer in peers)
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

"""How the core's work on the six large models divides among threads that the machine need not have.

divided.cpp times each part of each kernel. That leaves out their contest for memory and caches.
"""

import argparse
import ctypes
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import fatwood
from benchmarks.runtime.core import Core
from benchmarks.runtime.large_models import LARGE, NAMES
from benchmarks.runtime.timing import print_row, print_table, seconds
from fatwood.training import artifacts

LIBRARY = Path(__file__).with_name("libdivided.so")
COUNTS = (2, 4, 16)


def gains(call: Callable[[], object]) -> list[str]:
    library = ctypes.CDLL(str(LIBRARY))
    library.fatwood_seconds_saved.restype = ctypes.c_double

    def modelled() -> float:
        before: float = library.fatwood_seconds_saved()
        return seconds(call) - float(library.fatwood_seconds_saved() - before)

    times, repeats = [], max(1, int(0.3 / min(seconds(call), seconds(call))))
    for threads in (1, *COUNTS):
        library.fatwood_set_threads(threads)
        times.append(min(modelled() for _ in range(repeats)))
    return [f"{times[0] / time:.1f}" for time in times[1:]]


def measure(name: str, with_steps: bool, folder: Path) -> list[str]:
    work, core = LARGE[name], Core(LIBRARY)
    model, batch = work.model(), work.batch()
    request = batch[0][:1].clone()
    fatwood.export(model.eval(), request, portable=True).save(folder / "model.fw")
    cells = [work.title, *gains(core.request(folder / "model.fw", [request]))]
    if with_steps:
        artifacts.generate_artifacts(
            model.train(),
            loss=artifacts.LossType.CrossEntropyLoss,
            optimizer=artifacts.OptimType.AdamW,
            artifact_directory=folder,
            example_inputs=batch[:1],
            portable=True,
        )
        cells += gains(core.step(folder, batch, work.rate))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LARGE, default=NAMES, metavar="MODEL")
    parser.add_argument("--steps", action="store_true", help="time training steps too")
    options = parser.parse_args()
    torch.manual_seed(0)
    works = ["A request", "A step"][: 1 + options.steps]
    heads = [f"{work}, {count} threads" for work in works for count in COUNTS]
    print_table(["Times faster than one thread", *heads], [], end="")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            print_row(measure(name, options.steps, Path(folder)))


if __name__ == "__main__":
    main()

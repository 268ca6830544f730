"""A training step of six large models, from artifacts and with TorchModule, beside torch."""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.runtime.large_models import LARGE, parse_options, title_of
from benchmarks.runtime.sides import Side
from benchmarks.runtime.timing import (
    THREADS,
    as_time,
    busy_processes,
    machine,
    print_row,
    print_table,
)

OURS = {
    "fatwood": "Fatwood",
    "core": "The core",
    "wrapper": "TorchModule",
    "limited": "Least memory",
}
PEERS = {
    "eager": "Eager",
    "eager_channels_last": "Eager, channels-last",
    "compile": "torch.compile",
}
SIDES = OURS | PEERS
LEAST_ROUNDS, MOST_ROUNDS = 3, 15
TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2}


def start(
    model: str, names: list[str], options: argparse.Namespace, stack: contextlib.ExitStack
) -> dict[str, Side]:
    """Starts several at once, since capturing and tracing use one core. It reports a failure."""

    def started(name: str) -> Side | None:
        best = "compile_channels_last" if name == "compile" and LARGE[model].convolves else name
        try:
            return Side(best, model, stack, options.cache / "inductor", options.precision)
        except ChildProcessError as error:
            print(f"{SIDES[name]} fails on {model}: {error}", file=sys.stderr)
            return None

    with ThreadPoolExecutor(THREADS) as pool:
        sides = zip(names, pool.map(started, names), strict=True)
        return {name: side for name, side in sides if side}


def take_turns(sides: list[Side], seconds: float) -> None:
    """One step a turn, so that all sides have taken equally many."""
    begin = time.perf_counter()
    for done in range(1, MOST_ROUNDS + 1):
        for side in sides:
            side.take_turn(1)
        if done >= LEAST_ROUNDS and (time.perf_counter() - begin) * (done + 1) / done > seconds:
            return


def agrees(side: Side, eager: Side, tolerance: float) -> bool:
    """On the first loss, and on how far the first steps move it, which shows their gradients.

    Later losses drift apart, because AdamW magnifies the rounding of a gradient that is near 0.
    """
    first = eager.losses[0]
    pairs = zip(side.losses[:LEAST_ROUNDS], eager.losses, strict=False)
    return all(
        abs(own - loss) <= tolerance * first + 0.05 * abs(loss - first) for own, loss in pairs
    )


def lead(sides: dict[str, Side], name: str, peers: Iterable[str] = PEERS) -> float:
    """The best of the peers' times, over that side's."""
    return min(sides[peer].over(sides[name]) for peer in peers if peer in sides)


def measure(model: str, options: argparse.Namespace) -> dict[str, Side]:
    """Prints the model's row. Returns the sides, if all ran and agreed with eager torch."""
    work = LARGE[model]
    names = [name for name in SIDES if name in options.sides or name == "eager"]
    names = [name for name in names if work.convolves or name != "eager_channels_last"]
    with contextlib.ExitStack() as stack:
        sides = start(model, names, options, stack)
        if "eager" not in sides:
            return {}
        stack.enter_context(busy_processes(options.beside))
        take_turns(list(sides.values()), options.seconds)

    cells = dict.fromkeys(SIDES, "") | dict.fromkeys(names, "fails")
    for name, side in sides.items():
        is_right = agrees(side, sides["eager"], TOLERANCES[options.precision])
        cells[name] = as_time(statistics.median(side.times)) if is_right else "wrong"
        losses = " ".join(f"{loss:.5f}" for loss in side.losses[: LEAST_ROUNDS + 1])
        print(
            f"  {model}, {SIDES[name]}: losses {losses}; peak {side.own_mb:.0f} MB; "
            f"{len(side.times)} steps of {as_time(min(side.times))} to {as_time(max(side.times))}",
            file=sys.stderr,
        )
    pairs = [("fatwood", list(PEERS)), ("core", list(PEERS)), ("wrapper", ["eager"])]
    leads = [
        f"**{lead(sides, name, peers):.2f}**" if name in sides else "" for name, peers in pairs
    ]
    print_row([title_of(work, work.inputs()), *cells.values(), *leads])
    return {} if {"fails", "wrong"} & set(cells.values()) else sides


def print_heads(options: argparse.Namespace) -> None:
    leads = ["Best peer over Fatwood", "Best peer over the core", "Eager over TorchModule"]
    print_table([f"Step, {options.precision}", *SIDES.values(), *leads], [], end="")


def fill_cache(model: str, options: argparse.Namespace) -> bool:
    with contextlib.ExitStack() as stack:
        sides = start(model, ["compile"], options, stack)
    print(f"{model} is {'' if sides else 'not '}compiled.", flush=True)
    return bool(sides)


def main() -> int:
    options = parse_options(__doc__, list(SIDES), seconds=40)
    if not options.prepare:
        print(machine("torch"), end="\n\n")
        print_heads(options)
    task = fill_cache if options.prepare else measure
    return sum(not task(model, options) for model in options.only)


if __name__ == "__main__":
    sys.exit(main())

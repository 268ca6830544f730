"""One request to each of six large models, beside eager torch and three inference engines."""

import argparse
import copy
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import fatwood
from benchmarks.runtime import engines
from benchmarks.runtime.core import Core
from benchmarks.runtime.large_models import LARGE, parse_options, title_of
from benchmarks.runtime.timing import (
    THREADS,
    as_time,
    busy_processes,
    in_turns,
    machine,
    print_row,
    print_table,
)

SIDES = {
    "fatwood": "Fatwood",
    "core": "The core",
    "eager": "Eager",
    "eager_channels_last": "Eager, channels-last",
    "onnxruntime": "onnxruntime",
    "openvino": "OpenVINO",
    "executorch": "ExecuTorch",
}
OURS = ("fatwood", "core")
TOLERANCE = 1e-3  # Of the largest output.
PAUSE = TURN_SECONDS = 0.15


def built(name: str) -> tuple[nn.Module, Tensor]:
    """The model in eval mode, and one request.

    Batch norms get the statistics of a batch. With their initial ones the values fade from layer
    to layer, and any two sides would agree.
    """
    torch.manual_seed(0)
    model, (batch, _) = LARGE[name].model(), LARGE[name].batch()
    torch.optim.swa_utils.update_bn([batch], model)
    return model.eval().requires_grad_(False), batch[:1].clone()


def peers_file(side: str, name: str, model: nn.Module, request: Tensor, cache: Path) -> str:
    is_onnx = side != "executorch"
    path = cache / f"{name}-torch{torch.__version__}.{'onnx' if is_onnx else 'pte'}"
    if not path.exists():
        with path.with_suffix(".partial").open("wb") as file:
            (engines.export_onnx if is_onnx else engines.export_executorch)(model, request, file)
        Path(file.name).replace(path)
    return str(path)


def caller(side: str, name: str, model: nn.Module, request: Tensor, cache: Path) -> Any:
    if side == "fatwood":
        return partial(fatwood.export(model, request), request)
    if side == "core":
        with tempfile.TemporaryDirectory() as folder:
            fatwood.export(model, request, portable=True).save(path := Path(folder, "model.fw"))
            return Core().request(path, [request])
    if side == "eager":
        return partial(model, request)
    if side == "eager_channels_last":
        layout: Any = {"memory_format": torch.channels_last}
        return partial(copy.deepcopy(model).to(**layout), request.to(**layout))
    call = getattr(engines, side)(peers_file(side, name, model, request, cache), [request], THREADS)
    return lambda: call()[0]


def measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Prints the model's row. Returns the sides' seconds, if all agreed with eager torch."""
    work, (model, request) = LARGE[name], built(name)
    sides = [side for side in SIDES if side in options.sides or side == "eager"]
    sides = [side for side in sides if work.convolves or side != "eager_channels_last"]
    cells, expected = dict.fromkeys(SIDES, ""), model(request)
    calls: dict[str, Callable[[], Any]] = {}
    round_seconds = 0.0
    for side in sides:
        try:
            call = caller(side, name, model, request, options.cache)
            begin, output = time.perf_counter(), torch.as_tensor(call())
        except Exception:
            print(f"{SIDES[side]} fails on {name}:", traceback.format_exc(-3), file=sys.stderr)
            cells[side] = "fails"
            continue
        round_seconds += PAUSE + max(TURN_SECONDS, time.perf_counter() - begin)
        error = (output - expected).abs().max() / expected.abs().max()
        print(f"  {name}, {SIDES[side]}: off by {error:.1e} of the largest", file=sys.stderr)
        if output.shape == expected.shape and error <= TOLERANCE:
            calls[side] = call
        else:
            cells[side] = "wrong"

    rounds = min(15, max(3, int(options.seconds / round_seconds)))
    with torch.inference_mode(), busy_processes(options.beside):
        medians = in_turns(list(calls.values()), rounds, PAUSE, TURN_SECONDS)
    times = dict(zip(calls, medians, strict=True))
    cells |= {side: as_time(median) for side, median in times.items()}
    leads = [f"**{lead(times, side):.2f}**" if side in times else "" for side in OURS]
    print_row([title_of(work, request), *cells.values(), *leads])
    return times if len(calls) == len(sides) else {}


def lead(times: dict[str, float], side: str) -> float:
    return min(seconds for name, seconds in times.items() if name not in OURS) / times[side]


def print_heads() -> None:
    leads = ["Best peer over Fatwood", "Best peer over the core"]
    print_table(["One request", *SIDES.values(), *leads], [], end="")


def main() -> int:
    options = parse_options(__doc__, list(SIDES), seconds=20)
    torch.set_num_threads(THREADS)
    if options.prepare:
        for name in options.only:
            for side in ("onnxruntime", "executorch"):
                print(peers_file(side, name, *built(name), options.cache), flush=True)
        return 0
    print(machine("torch", "onnxruntime", "openvino", "executorch"), end="\n\n")
    print_heads()
    return sum(not measure(name, options) for name in options.only)


if __name__ == "__main__":
    sys.exit(main())

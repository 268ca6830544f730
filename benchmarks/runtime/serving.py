"""Inference beside eager torch and onnxruntime: one request at a time, and with 32 clients."""

import argparse
import importlib
import io
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import fatwood
from benchmarks.runtime import engines
from benchmarks.runtime.timing import THREADS, in_turns, print_table
from tests import models

CLIENTS = 32

Call = Callable[[], Any]


@dataclass
class Work:
    title: str
    inputs: tuple[Tensor, ...]
    program: fatwood.Program
    eager: Call
    onnx_file: bytes

    def onnxruntime(self, threads: int) -> Call:
        call = engines.onnxruntime(self.onnx_file, self.inputs, threads)
        np.testing.assert_allclose(call()[0], self.program(*self.inputs), atol=1e-4)
        return call


def own(title: str, model: nn.Module, x: Tensor) -> Work:
    two, file = torch.cat([x, x]), io.BytesIO()
    engines.export_onnx(
        model.eval(), two, file, input_names=["x"], dynamic_axes={"x": {0: "batch"}}
    )
    program = fatwood.export(model, two, ({0: torch.export.Dim("batch")},))
    return Work(title, (x,), program, partial(model, x), file.getvalue())


def minilm(length: int) -> Work:
    hub, transformers = map(importlib.import_module, ("huggingface_hub", "transformers"))
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    tokens = torch.randint(1000, 20000, (1, length))
    inputs = tokens, torch.ones_like(tokens), torch.zeros_like(tokens)
    title, file = f"MiniLM, {length} tokens", Path(path).read_bytes()
    return Work(title, inputs, fatwood.onnx.load(path), partial(model, *inputs), file)


WORKS: dict[str, Callable[[], Work]] = {
    "mlp": lambda: own("MLP 32-64-64-10", models.mlp(32, 64, 64, 10), torch.randn(1, 32)),
    "encoder": lambda: own("Encoder, 32 tokens", models.Encoder(), torch.randint(1000, (1, 32))),
    "minilm16": partial(minilm, 16),
    "minilm128": partial(minilm, 128),
}


def one_at_a_time(work: Work) -> list[str]:
    sides: list[Call] = [partial(work.program, *work.inputs), work.eager, work.onnxruntime(THREADS)]
    with torch.inference_mode():
        ours, *peers = in_turns(sides, pause=0.15, seconds_each=0.1)
    cells = [f"{each * 1e6:.0f} µs (**{each / ours:.2f}**)" for each in peers]
    return [work.title, f"{ours * 1e6:.0f} µs", *cells]


def under_load(call: Call) -> tuple[float, float]:
    """Requests a second, and their p99. Each client sends its next when it has its answer."""
    times: list[float] = []
    barrier = threading.Barrier(CLIENTS + 1)
    end = time.perf_counter() + 1

    def client() -> None:
        barrier.wait()
        # From the last answer, so that a client's wait for a core or for the GIL counts.
        last = start
        while last < end:
            call()
            now = time.perf_counter()
            times.append(now - last)
            last = now

    threads = [threading.Thread(target=client) for _ in range(CLIENTS)]
    for thread in threads:
        thread.start()
    start = time.perf_counter()
    barrier.wait()
    for thread in threads:
        thread.join()
    return len(times) / (time.perf_counter() - start), float(np.percentile(times, 99))


def with_clients(work: Work) -> list[str]:
    with fatwood.serving.Batcher(work.program, CLIENTS, 1.0) as batcher:
        sides = [lambda: batcher.submit(*work.inputs).result()]
        sides += [work.onnxruntime(THREADS), work.onnxruntime(1)]
        turns = []
        for _ in range(7):
            for side in sides:
                time.sleep(0.15)
                turns.append(under_load(side))
    cells = [work.title]
    for index in range(len(sides)):
        rates, tails = zip(*turns[index :: len(sides)], strict=True)
        lead = statistics.median(a[0] / b for a, b in zip(turns[:: len(sides)], rates, strict=True))
        text = f"{statistics.median(rates):,.0f}/s, {statistics.median(tails) * 1e3:.2f} ms"
        cells.append(f"{text} (**{lead:.2f}**)" if index else text)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    works = {name: WORKS[name]() for name in parser.parse_args().only}
    heads = ["One request (times ours)", "Fatwood", "Eager", "onnxruntime"]
    print_table(heads, list(map(one_at_a_time, works.values())))
    heads = ["Throughput, p99 (our lead)", "Batcher", "onnxruntime", "onnxruntime, 1 thread a call"]
    print_table(heads, [with_clients(work) for name, work in works.items() if "minilm" not in name])


if __name__ == "__main__":
    main()

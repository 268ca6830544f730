"""Inference beside eager torch and onnxruntime: one request at a time, and with 32 clients."""

import argparse
import contextlib
import importlib
import io
import random
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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

# Narrow ones, since on a CPU a run of its own costs a request only as much as a few more tokens.
BUCKETS = [*range(8, 49, 4), *range(56, 129, 8)]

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


def minilm_file() -> str:
    hub = importlib.import_module("huggingface_hub")
    return str(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def sentence(length: int) -> tuple[Tensor, ...]:
    tokens = torch.randint(1000, 20000, (1, length))
    return tokens, torch.ones_like(tokens), torch.zeros_like(tokens)


def minilm(length: int) -> Work:
    path, transformers = minilm_file(), importlib.import_module("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    inputs = sentence(length)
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


Serve = Callable[[tuple[Tensor, ...]], Any]


def sentences(count: int) -> list[tuple[Tensor, ...]]:
    """Log-normal in length, about 24 tokens. Nine in ten have 8 to 64, and none over 128."""
    generator = random.Random(0)
    lengths = (round(24 * generator.lognormvariate(0, 0.7)) for _ in range(count))
    return [sentence(min(max(length, 8), 128)) for length in lengths]


def onnxruntime_settings(path: str) -> dict[str, Serve]:
    package = importlib.import_module("onnxruntime")

    def serve(session: Any, turn: Any, request: tuple[Tensor, ...]) -> Any:
        feeds = {name: tensor.numpy() for name, tensor in zip(names, request, strict=True)}
        with turn:
            return session.run(None, feeds)[0]

    sides: dict[str, Serve] = {}
    for threads in (1, THREADS):
        options = package.SessionOptions()
        options.intra_op_num_threads = threads
        session = package.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [port.name for port in session.get_inputs()]
        title, calls = f"onnxruntime, threads a call: {threads}", THREADS // threads
        sides[title] = partial(serve, session, contextlib.nullcontext())
        sides[f"{title}, calls at once: {calls}"] = partial(
            serve, session, threading.Semaphore(calls)
        )
    return sides


def at_mixed_lengths(rounds: int = 3) -> dict[str, list[float]]:
    """Each side's requests a second in each round, for the same sentences to MiniLM."""
    path, requests = minilm_file(), sentences(10 * CLIENTS)
    program = fatwood.onnx.load(path)
    with (
        fatwood.serving.Batcher(program, CLIENTS, length_buckets=BUCKETS) as padding,
        fatwood.serving.Batcher(program, CLIENTS) as plain,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        sides: dict[str, Serve] = {
            "Batcher": lambda request: padding.submit(*request).result(),
            "Batcher, with no padding": lambda request: plain.submit(*request).result(),
            **onnxruntime_settings(path),
        }
        expected = list(clients.map(sides["Batcher"], requests))
        rates: dict[str, list[float]] = {title: [] for title in sides}
        for _ in range(rounds):
            for title, serve in sides.items():
                time.sleep(0.15)
                start = time.perf_counter()
                answers = list(clients.map(serve, requests))
                rates[title].append(len(requests) / (time.perf_counter() - start))
                for answer, wanted in zip(answers, expected, strict=True):
                    assert (torch.as_tensor(answer) - wanted).abs().max() < 1e-4, title
        assert not padding.why_not_joined, padding.why_not_joined
    return rates


def lead_over(rates: dict[str, list[float]], title: str) -> float:
    pairs = zip(rates["Batcher"], rates[title], strict=True)
    return statistics.median(ours / theirs for ours, theirs in pairs)


def lead_at_mixed_lengths(rates: dict[str, list[float]] | None = None) -> float:
    """The batcher's requests a second, over those of onnxruntime at its best setting."""
    rates = rates or at_mixed_lengths()
    return min(lead_over(rates, title) for title in rates if title.startswith("onnxruntime"))


def print_mixed_lengths() -> None:
    rates = at_mixed_lengths()
    rows = [
        [title, f"{statistics.median(found):.0f}", f"{lead_over(rates, title):.2f}"]
        for title, found in rates.items()
    ]
    rows.append(["onnxruntime at its best", "", f"**{lead_at_mixed_lengths(rates):.2f}**"])
    print_table(["MiniLM at mixed lengths", "Requests a second", "Our lead"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*WORKS, "mixed"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    chosen = parser.parse_args().only
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    if works := {name: WORKS[name]() for name in chosen if name in WORKS}:
        heads = ["One request (times ours)", "Fatwood", "Eager", "onnxruntime"]
        print_table(heads, list(map(one_at_a_time, works.values())))
    if small := [work for name, work in works.items() if "minilm" not in name]:
        heads = ["Throughput, p99 (our lead)", "Batcher", "onnxruntime"]
        print_table([*heads, "onnxruntime, 1 thread a call"], list(map(with_clients, small)))
    if "mixed" in chosen:
        print_mixed_lengths()


if __name__ == "__main__":
    main()

"""Plans Llama 70B's training step in one process, for 512 GPUs, from the meta device."""

import concurrent.futures
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from typing import Any

import accelerate
import numpy as np
import torch

from benchmarks.runtime import llamas
from benchmarks.runtime.timing import memory_mb, print_table
from fatwood import distributed as fd

LARGE = "Llama 70B"
ROWS, LENGTH, LIMIT = 512, 4096, 80e9
CASES = {(64, 8): 0, (8, 8, 8): 32}  # By the placement's shape: a pipeline's micro-batches.
AMONG_MACHINES, INSIDE = (fd.Link(bandwidth=x, latency=2e-5) for x in (5e10, 4e11))


def write(folder: str) -> list[str]:
    with accelerate.init_empty_weights():
        model = llamas.llama(LARGE)
    llamas.write_artifacts(model, folder, LENGTH, "bfloat16")
    return []


def plan(folder: str, mesh: tuple[int, ...]) -> list[str]:
    examples = [torch.empty(ROWS, LENGTH, dtype=torch.long, device="meta")] * 2
    ranks = fd.placement("cuda", np.arange(512).reshape(mesh))
    links = [AMONG_MACHINES] * (len(mesh) - 1) + [INSIDE]
    costs = fd.Costs(flops=6e14, memory_bandwidth=3e12, links=links)
    if CASES[mesh]:
        found = fd.pipeline(folder, examples, ranks, CASES[mesh], LIMIT, costs=costs)
    else:
        found = fd.plan(folder, examples, ranks, LIMIT, costs=costs)
    return [f"{found.cost:.2f} s and {found.memory / 1e9:.1f} GB", f"{found.gap:.1%}"]


def _measured(work: Callable[..., list[str]], *arguments: Any) -> list[str]:
    start = time.perf_counter()
    cells = work(*arguments) or ["", ""]
    seconds = time.perf_counter() - start
    return [f"**{seconds:.0f} s**", f"**{memory_mb('VmHWM') * 2**20 / 1e9:.1f} GB**", *cells]


def measured(work: Callable[..., list[str]], *arguments: Any) -> list[str]:
    """In a process of its own, for its peak memory."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def print_large() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [["`generate_artifacts`", *measured(write, folder)]]
        for mesh, micro_batches in CASES.items():
            title = f"`{'pipeline' if micro_batches else 'plan'}` on {' x '.join(map(str, mesh))}"
            rows.append([title, *measured(plan, folder, mesh)])
    print_table([f"{LARGE} for 512 GPUs", "Time", "Peak memory", "Its step", "Gap"], rows)


if __name__ == "__main__":
    print_large()

"""A language model's step on several ranks, beside DDP and FSDP2: its time and its memory."""

import argparse
import ctypes
import functools
import gc
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from benchmarks.runtime import llamas, planning
from benchmarks.runtime.ranks import on_ranks, together
from benchmarks.runtime.timing import machine, memory_mb, print_table
from fatwood import distributed as fd

RANKS = {"SmolLM2-135M": 2, "Llama of 19M": 4}
ROWS, LENGTH = 2, 256  # For each rank.

Step = Callable[[], torch.Tensor]


def tokens() -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(16384, (ROWS * fd.world_size(), LENGTH), generator=generator)


def stepping(model: Any) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-6, weight_decay=0, fused=True)
    own = tokens().chunk(fd.world_size())[fd.rank()]

    def step() -> torch.Tensor:
        loss = model(input_ids=own, labels=own, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return fd.all_reduce(loss.detach()) / fd.world_size()

    return step


def ddp(name: str) -> Step:
    wrap = torch.nn.parallel.DistributedDataParallel
    return stepping(wrap(llamas.llama(name), gradient_as_bucket_view=True))


def fsdp2(name: str, reshards: bool) -> Step:
    """It is quickest if it keeps weights for the backward pass, and smallest if it does not."""
    model, mesh = llamas.llama(name), init_device_mesh("cpu", (fd.world_size(),))
    for part in [*model.model.layers, model]:
        fully_shard(part, mesh=mesh, reshard_after_forward=reshards and part is not model)
    return stepping(model)


def planned(folder: Path, limit: float | None) -> fd.Plan:
    ranks = fd.placement("cpu", range(fd.world_size()))
    return fd.plan(folder, [tokens()] * 2, ranks, limit, costs=fd.measure_costs(ranks))


def ours(plan: fd.Plan, folder: Path) -> Step:
    return functools.partial(fd.Trainer(plan, folder / "checkpoint").step, tokens(), tokens())


def report(folder: Path, **figures: float) -> None:
    if fd.rank() == 0:
        (folder / "figures.json").write_text(json.dumps(figures))


def run(name: str, work: Callable[..., None], folder: Path, *arguments: object) -> Any:
    on_ranks(RANKS[name], work, name, folder, *arguments)
    return json.loads((folder / "figures.json").read_text())


def trimmed_mb() -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return memory_mb("RssAnon")


def measure_memory(name: str, folder: Path, limit: float | None) -> None:
    """FSDP2's, with no limit. It counts from before there are weights, and only during steps."""
    plan = planned(folder, limit) if limit else None
    with torch.device("meta"):
        llamas.llama(name)  # For what it imports.
    before = trimmed_mb()
    step = ours(plan, folder) if plan else fsdp2(name, True)
    trimmed_mb()
    Path("/proc/self/clear_refs").write_text("5")
    (seconds,) = together([step], 1, 3 if plan else 1)
    own = (memory_mb("VmHWM") - memory_mb("RssFile") - before) * 2**20
    peak = fd.all_gather(torch.tensor([own])).max().item()
    planned_figures = {"planned": plan.memory, "estimate": plan.cost} if plan else {}
    report(folder, peak=peak, seconds=seconds, **planned_figures)


def measure_times(name: str, folder: Path, rounds: int) -> None:
    plan = planned(folder, None)
    steps = {"ddp": ddp(name), "fsdp2": fsdp2(name, False), "seconds": ours(plan, folder)}
    for _ in range(2):  # The second loss shows the first gradients.
        losses = torch.stack([step() for step in steps.values()])
        torch.testing.assert_close(losses.min(), losses.max(), rtol=2e-3, atol=0)
    times = dict(zip(steps, together(list(steps.values()), 1, rounds), strict=True))
    report(folder, **times, estimate=plan.cost)


def write_artifacts(name: str, folder: str) -> None:
    llamas.write_artifacts(llamas.llama(name), folder, LENGTH)


def column_for(name: str, rounds: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        on_ranks(1, write_artifacts, name, scratch)  # Whose memory then goes back.
        folder = Path(scratch)
        # Freed tensors then go back to the system at once, which is FSDP2's best case.
        with mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="65536"):
            theirs = run(name, measure_memory, folder, None)["peak"]
        limited = run(name, measure_memory, folder, 0.9 * theirs)
        free = run(name, measure_times, folder, rounds)

    def estimated(figures: dict[str, float]) -> str:
        return f"{figures['estimate']:.2f} s (**{figures['estimate'] / figures['seconds']:.2f}**)"

    def sized(size: float) -> str:
        return f"{size / 1e6:.0f} MB (**{limited['peak'] / size:.2f}**)"

    lead = min(free["ddp"], free["fsdp2"]) / free["seconds"]
    return {
        "DDP's step": f"{free['ddp']:.2f} s",
        "FSDP2's step": f"{free['fsdp2']:.2f} s",
        "Our step (the better peer's over it)": f"{free['seconds']:.2f} s (**{lead:.2f}**)",
        "The plan's estimate (over the step)": estimated(free),
        "With a limit: our step": f"{limited['seconds']:.2f} s",
        "With a limit: the plan's estimate (over the step)": estimated(limited),
        "With a limit: our peak memory": f"{limited['peak'] / 1e6:.0f} MB",
        "FSDP2's peak memory (ours over it)": sized(theirs),
        "The plan's figure (ours over it)": sized(limited["planned"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=[*RANKS, planning.LARGE], default=[*RANKS, planning.LARGE]
    )
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(machine("torch", "transformers"), end="\n\n")
    names = [name for name in RANKS if name in options.only]
    if columns := [column_for(name, options.rounds) for name in names]:
        heads = [f"{name} on {RANKS[name]} ranks" for name in names]
        rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
        print_table([f"{ROWS} x {LENGTH} tokens a rank", *heads], rows)
    if planning.LARGE in options.only:
        planning.print_large()


if __name__ == "__main__":
    main()

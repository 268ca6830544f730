"""Profiles a step of a pipeline, merges the ranks' traces, and prints the result as an SVG."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.runtime.ranks import on_ranks
from fatwood import distributed as fd
from fatwood import profiler
from fatwood.training import artifacts
from tests import models

STAGES = 2  # Each needs a core of its own, or its spans include the others' turns.
MICRO_BATCHES = 6
COLOURS = {"forward": "#f0b27a", "backward": "#c8641e", "wait": "#dddddd", "optimizer": "#7fa8c9"}


def record(folder: str) -> None:
    torch.manual_seed(0)  # Every rank is given the same batch.
    batch = torch.randn(1536, 1024), torch.randint(1024, (1536,))
    if fd.rank() == 0:
        artifacts.generate_artifacts(
            models.mlp(*[1024] * 9),
            example_inputs=batch[:1],
            loss=artifacts.LossType.CrossEntropyLoss,
            optimizer=artifacts.OptimType.AdamW,
            artifact_directory=folder,
        )
    torch.distributed.barrier()
    plan = fd.pipeline(folder, batch, fd.placement("cpu", range(STAGES)), MICRO_BATCHES)
    trainer = fd.Trainer(plan, f"{folder}/checkpoint")
    for _ in range(3):
        trainer.step(*batch)
    with profiler.profile(record_ops=False) as recording:
        trainer.step(*batch)
    recording.export(f"{folder}/rank{fd.rank()}.json")


def draw(events: list[dict[str, Any]]) -> str:
    """A row for each rank, with its outermost spans."""
    pattern = re.compile(rf"(?:stage \d+ )?({'|'.join(COLOURS)}) ?(\d*)")
    spans = [(x, found) for x in events if (found := pattern.fullmatch(x["name"]))]
    ranks = sorted({x["pid"] for x, _ in spans})
    start = min(x["ts"] for x, _ in spans)
    length = max(x["ts"] + x["dur"] for x, _ in spans) - start
    left, width, pitch = 60, 720, 34
    bottom = 10 + pitch * len(ranks)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="790" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="780" y="{bottom + 14}" text-anchor="end">{length / 1e3:.0f} ms</text>',
    ]
    parts += [f'<text x="8" y="{29 + pitch * i}">rank {i}</text>' for i in range(len(ranks))]
    for event, found in spans:
        x, size = left + (event["ts"] - start) * width / length, event["dur"] * width / length
        top = 10 + pitch * ranks.index(event["pid"])
        parts.append(
            f'<rect x="{x:.1f}" y="{top}" width="{size:.1f}" height="28" '
            f'fill="{COLOURS[found[1]]}" stroke="white"/>'
        )
        if found[2]:
            middle = f'x="{x + size / 2:.1f}" y="{top + 19}" text-anchor="middle"'
            parts.append(f"<text {middle}>{found[2]}</text>")
    for i, (name, colour) in enumerate(COLOURS.items()):
        x = left + 110 * i
        parts.append(f'<rect x="{x}" y="{bottom + 3}" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 18}" y="{bottom + 14}">{name}</text>')
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        on_ranks(STAGES, record, scratch)
        merged = Path(scratch, "merged.json")
        profiler.merge(sorted(Path(scratch).glob("rank*.json")), merged)
        print(draw(json.loads(merged.read_text())["traceEvents"]))

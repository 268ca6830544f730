"""Profiles a step on 2 ranks, merges their traces, and prints the result as an SVG."""

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.runtime.drawing import Span, draw
from benchmarks.runtime.ranks import on_ranks
from fatwood import distributed as fd
from fatwood import profiler
from fatwood.distributed.sbp import broadcast, split
from fatwood.training import artifacts
from tests import models

RANKS = 2  # Each needs a core of its own, or its spans include the others' turns.
MICRO_BATCHES = 6
LIGHT, DARK, GREY, BLUE, GREEN = "#f0b27a", "#c8641e", "#dddddd", "#7fa8c9", "#86b89a"


def record(folder: str, is_piped: bool) -> None:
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
    ranks = fd.placement("cpu", range(RANKS))
    if is_piped:
        plan = fd.pipeline(folder, batch, ranks, MICRO_BATCHES)
    else:
        pins = {"input": split(0), "*.weight": split(0), "*.bias": broadcast}
        links = [fd.Link(bandwidth=1e12)]  # So that it moves the weights, and not activations.
        costs = fd.Costs(flops=5e10, memory_bandwidth=1e10, links=links)
        plan = fd.plan(folder, batch, ranks, pins=pins, costs=costs)
    trainer = fd.Trainer(plan, f"{folder}/checkpoint")
    for _ in range(3):
        trainer.step(*batch)
    with profiler.profile(record_ops=not is_piped) as recording:
        trainer.step(*batch)
    recording.export(f"{folder}/rank{fd.rank()}.json")


def pipeline_picture(events: list[dict[str, Any]]) -> str:
    """A row for each rank, with its outermost spans."""
    colours = {"forward": LIGHT, "backward": DARK, "wait": GREY, "optimizer": BLUE}
    pattern = re.compile(rf"(?:stage \d+ )?({'|'.join(colours)}) ?(\d*)")
    spans = [Span(x, *found.groups()) for x in events if (found := pattern.fullmatch(x["name"]))]
    ranks = sorted({span.event["pid"] for span in spans})
    rows = [
        (f"rank {i}", [x for x in spans if x.event["pid"] == pid]) for i, pid in enumerate(ranks)
    ]
    return draw(rows, colours)


def overlap_picture(events: list[dict[str, Any]]) -> str:
    """One rank's products and waits, over as many rows as its transfers need."""
    kinds = {"node aten::mm": "product", "node aten::addmm": "product"}
    kinds["node fatwood_comm::wait"] = "wait"
    first = min(event["pid"] for event in events if event["name"] in kinds)
    own = sorted((x for x in events if x["pid"] == first and "dur" in x), key=lambda x: x["ts"])
    lanes: list[list[Span]] = []
    for event in (event for event in own if event["name"] in ("all_gather", "reduce_scatter")):
        free = (x for x in lanes if x[-1].event["ts"] + x[-1].event["dur"] <= event["ts"])
        if not (lane := next(free, [])):
            lanes.append(lane)
        lane.append(Span(event, event["name"]))
    work = [Span(event, kinds[event["name"]]) for event in own if event["name"] in kinds]
    rows = [("work", work), *(("transfers" * (not i), lane) for i, lane in enumerate(lanes))]
    return draw(rows, {"product": DARK, "wait": GREY, "all_gather": BLUE, "reduce_scatter": GREEN})


def main() -> None:
    pictures = {"pipeline": pipeline_picture, "overlap": overlap_picture}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", choices=pictures)
    chosen = parser.parse_args().picture
    with tempfile.TemporaryDirectory() as scratch:
        on_ranks(RANKS, record, scratch, chosen == "pipeline")
        merged = Path(scratch, "merged.json")
        profiler.merge(sorted(Path(scratch).glob("rank*.json")), merged)
        print(pictures[chosen](json.loads(merged.read_text())["traceEvents"]))


if __name__ == "__main__":
    main()

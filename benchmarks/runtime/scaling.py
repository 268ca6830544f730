"""Memory over 100,000 training steps, and the time to load programs of up to 100,000 nodes."""

import tempfile
from functools import partial
from pathlib import Path

import torch

import fatwood
from benchmarks.runtime.timing import memory_mb, print_table, seconds
from fatwood.training import api, artifacts
from tests import models


def memory(folder: Path) -> None:
    artifacts.generate_artifacts(
        torch.nn.Sequential(torch.nn.Dropout(0.1), models.mlp(32, 64, 64, 10)),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.AdamW(max_grad_norm=1),
        artifact_directory=folder,
        example_inputs=torch.ones(2, 32),
    )
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.fw", state)
    optimizer = api.Optimizer(folder / "optimizer_model.fw", module)
    rows = []
    for step in range(1, 100_001):
        size = 1 + step % 500
        module(torch.randn(size, 32).numpy(), torch.randint(10, (size,)).numpy())
        optimizer.step()
        module.lazy_reset_grad()
        if step in (1_000, 10_000, 100_000):
            rows.append([f"{step:,}", f"{memory_mb():.1f} MB"])
    print_table(["Steps, of 500 batch sizes", "Resident memory"], rows)


def _chain(nodes: int, x: torch.Tensor) -> torch.Tensor:
    for _ in range(nodes // 2):
        x = x.sin() + x
    return x


def loading(folder: Path) -> None:
    rows = []
    for nodes in (1_000, 10_000, 100_000):
        model = models.Function(partial(_chain, nodes))
        fatwood.export(model, torch.ones(2)).save(folder / "chain.fw")
        best = min(seconds(partial(fatwood.load, folder / "chain.fw")) for _ in range(5))
        rows.append([f"{nodes:,}", f"{best * 1e3:.1f} ms", f"{best / nodes * 1e6:.1f} µs"])
    print_table(["Nodes", "Load", "For each node"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        memory(Path(temporary))
        loading(Path(temporary))

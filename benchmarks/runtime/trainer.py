"""One side of the training benchmark, in a process of its own. sides.py drives it.

`trainer SIDE WORKLOAD FOLDER PRECISION prepare` writes the side's artifacts. Without `prepare` it
takes a first step, and then times as many steps as each line of its input asks for. A side of
torch's whose name ends in `_channels_last` has its model and its images in that format. The side
`limited` is Fatwood with the least memory limit that it can meet.
"""

import importlib
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.runtime.core import Core
from benchmarks.runtime.large_models import LARGE
from benchmarks.runtime.sides import WITH_ARTIFACTS
from benchmarks.runtime.timing import THREADS, memory_mb
from benchmarks.runtime.workloads import WORKLOADS, Workload


def _package(side: str, part: str) -> Any:
    return importlib.import_module(
        f"{side if side == 'onnxruntime' else 'fatwood'}.training.{part}"
    )


def prepare(side: str, model: nn.Module, work: Workload, folder: Path, precision: str) -> None:
    artifacts = _package(side, "artifacts")
    options: dict[str, Any] = {
        "loss": artifacts.LossType.CrossEntropyLoss,
        "optimizer": artifacts.OptimType.AdamW,
        "artifact_directory": folder,
    }
    inputs = work.batch()[:1]
    if side != "onnxruntime":
        options |= {"portable": side == "core", "precision": precision, "example_inputs": inputs}
        try:
            artifacts.generate_artifacts(
                model, memory_limit=1 if side == "limited" else None, **options
            )
        except ValueError as error:
            if side != "limited":
                raise
            least = int(re.findall(r"\d+", str(error))[0])
            artifacts.generate_artifacts(model, memory_limit=least, **options)
        return
    path = str(folder / "model.onnx")
    torch.onnx.export(
        model,
        inputs,
        path,
        dynamo=False,
        opset_version=17,
        do_constant_folding=False,
        training=torch.onnx.TrainingMode.TRAINING,
    )
    graph = importlib.import_module("onnx").load(path)
    held = [each.name for each in graph.graph.initializer]
    trained = [name for name in held if name in dict(model.named_parameters())]
    frozen = [name for name in held if name not in trained]
    artifacts.generate_artifacts(graph, requires_grad=trained, frozen_params=frozen, **options)


def from_artifacts(side: str, work: Workload, folder: Path) -> Callable[[], object]:
    """The same lines serve Fatwood and onnxruntime, apart from the suffix and the threads."""
    if side == "core":
        return Core().step(folder, work.batch(), work.rate)
    api, suffix, options = _package(side, "api"), "fw", None
    if side == "onnxruntime":
        suffix, options = "onnx", importlib.import_module(side).SessionOptions()
        options.intra_op_num_threads = THREADS
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / f"training_model.{suffix}", state, session_options=options)
    optimizer = api.Optimizer(folder / f"optimizer_model.{suffix}", module)
    optimizer.set_learning_rate(work.rate)
    batch = [each.numpy() for each in work.batch()]

    def step() -> object:
        loss = module(*batch)
        optimizer.step()
        module.lazy_reset_grad()
        return loss

    return step


def from_model(side: str, model: nn.Module, work: Workload, precision: str) -> Callable[[], object]:
    inputs, labels = work.batch()
    if side.endswith("_channels_last"):
        layout: Any = {"memory_format": torch.channels_last}
        model, inputs = model.to(**layout), inputs.to(**layout)
    optimizer = torch.optim.AdamW(
        model.parameters(), work.rate, eps=1e-6, weight_decay=0, fused=True
    )
    if side == "wrapper":
        model = importlib.import_module("fatwood").training.TorchModule(model, on_failure="error")

    def forward() -> Any:
        if precision == "float32":
            return nn.functional.cross_entropy(model(inputs), labels)
        with torch.autocast("cpu", getattr(torch, precision)):
            return nn.functional.cross_entropy(model(inputs), labels)

    loss_of = torch.compile(forward) if side.startswith("compile") else forward

    def step() -> object:
        loss = loss_of()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def main(side: str, name: str, place: str, precision: str, task: str = "") -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The peers print.
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    work, folder = (WORKLOADS | LARGE)[name], Path(place)
    uses_artifacts = side in WITH_ARTIFACTS
    if uses_artifacts:
        _package(side, "api")
    model = work.model() if task or not uses_artifacts else None
    if model and not task:
        importlib.import_module("torch._dynamo")  # Torch's optimizers do.
    weights = sum(x.nbytes for x in [*model.parameters(), *model.buffers()]) if model else 0
    imported = memory_mb() - weights / 2**20

    start = time.perf_counter()
    if model and task:
        prepare(side, model, work, folder, precision)
        print(time.perf_counter() - start, file=answers)
        return
    step = from_model(side, model, work, precision) if model else from_artifacts(side, work, folder)
    loss: Any = step()
    print(json.dumps([time.perf_counter() - start, float(loss)]), file=answers)
    for line in sys.stdin:
        times = []
        for _ in range(int(line)):
            start, loss = time.perf_counter(), step()
            times.append(time.perf_counter() - start)
        print(
            json.dumps([statistics.median(times), memory_mb("VmHWM"), imported, float(loss)]),
            file=answers,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A training step on 2 gloo ranks, sharded and as a pipeline, beside DistributedDataParallel."""

import functools
import tempfile
from collections.abc import Callable

import torch
from torch import nn

from benchmarks.runtime.ranks import on_ranks, together
from benchmarks.runtime.timing import print_table
from benchmarks.runtime.workloads import WORKLOADS
from fatwood import distributed as fd
from fatwood.training import artifacts

RANKS = 2
MICRO_BATCHES = 2
NAMES = ["wide_mlp", "encoder", "resnet18", "distilgpt2"]


def compare(folder: str, name: str, costs: fd.Costs) -> list[str]:
    work, placement = WORKLOADS[name], fd.placement("cpu", range(RANKS))
    # Each rank's share is the batch of the benchmark for one process.
    share = work.batch()
    batch = [torch.cat([each] * RANKS) for each in share]
    model = work.model()
    if fd.rank() == 0:
        artifacts.generate_artifacts(
            model,
            example_inputs=share[:1],
            loss=artifacts.LossType.CrossEntropyLoss,
            optimizer=artifacts.OptimType.AdamW,
            artifact_directory=folder,
        )
    torch.distributed.barrier()
    plans = [fd.plan(folder, batch, placement, costs=costs)]
    # Batch norm mixes the rows, so its batch cannot be cut into micro-batches.
    if not any(isinstance(part, nn.BatchNorm2d) for part in model.modules()):
        plans.append(fd.pipeline(folder, batch, placement, MICRO_BATCHES, costs=costs))
    trainers = [fd.Trainer(each, f"{folder}/checkpoint") for each in plans]
    replica = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-6, weight_decay=0, fused=True)

    def data_parallel() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(replica(share[0]), share[1])
        torch.autograd.backward(loss)
        optimizer.step()
        return loss

    steps: list[Callable[[], torch.Tensor]] = [data_parallel]
    steps += [functools.partial(each.step, *batch) for each in trainers]
    # Dropout's masks differ between the sides, which moves distilgpt2's loss a little.
    first = torch.stack([step().detach() for step in steps])
    torch.testing.assert_close(first.min(), first.max(), rtol=0.02, atol=0)
    peers, *own = together(steps, calls=max(1, int(0.1 / plans[0].cost)), rounds=7)
    cells = [f"{each * 1e3:.4g} ms (**{peers / each:.2f}**)" for each in own]
    cells += ["refused"] * (2 - len(plans))
    return [work.title, f"{peers * 1e3:.4g} ms", *cells, f"{plans[0].cost * 1e3:.4g} ms"]


def measure(folder: str) -> None:
    costs = fd.measure_costs(fd.placement("cpu", range(RANKS)))
    rows = [compare(folder, name, costs) for name in NAMES]
    if fd.rank() == 0:
        print_table(["Each rank's share", "DDP", "Sharded", "Pipeline", "Sharded, estimated"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        on_ranks(RANKS, measure, scratch)

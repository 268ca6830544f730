"""The two ways to make a plan. Their machinery loads on first use, as torch's tracer is slow to."""

import math
import operator
import os
from collections.abc import Mapping, Sequence

import torch

from fatwood import _build
from fatwood.distributed import _costs, _job, _layout
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import Placement
from fatwood.distributed._plan import Plan
from fatwood.distributed._tensor import Sbps


def _meet(placement: Placement) -> None:
    """Rank 0 may still be writing the artifacts."""
    if _job.has_ranks(placement._flat):
        _job.agree(f"a plan on {placement}", _job.everyone())


def plan(
    artifact_directory: str | os.PathLike[str],
    example_inputs: Sequence[torch.Tensor],
    placement: Placement,
    memory_limit: float | None = None,
    *,
    pins: Mapping[str, Sbps] | None = None,
    costs: Costs | None = None,
    time_limit: float = 20.0,
    prefix: str = "",
) -> Plan:
    """Chooses a layout for every tensor of a training step, for the least compute plus transfer.

    In a job that has the placement's ranks, every rank calls this and gets rank 0's answer.
    Elsewhere it plans alone, for any number of ranks.

    Args:
        artifact_directory: What `generate_artifacts` wrote, with a loss and an optimizer.
        example_inputs: The largest batch, with its targets. Only the shapes count, so meta tensors
            do. The costs and the memory are for these sizes, and steps may have others.
        placement: The ranks that share the step.
        memory_limit: Bytes for each rank, counted as in `Plan.memory`.
        pins: Layouts for inputs and weights, by name or by a pattern such as "*.bias".
        costs: By default, typical speeds for the placement's type. See also `measure_costs`.
        time_limit: The seconds after which HiGHS gives the best that it has.
        prefix: As for `generate_artifacts`.
    """
    _build.require_training_apis("distributed.plan")
    from fatwood.distributed._planning import sharded
    from fatwood.distributed._planning.artifacts import Artifacts

    limit = math.inf if memory_limit is None else memory_limit
    if not (limit >= 0 and time_limit > 0):
        raise ValueError(
            f"memory_limit is {memory_limit} and time_limit is {time_limit}. Give numbers above 0."
        )
    costs = _costs.costs_for(_layout.checked(placement), costs)
    _meet(placement)
    artifacts = Artifacts.read(artifact_directory, prefix)
    shapes = artifacts.shapes_of(example_inputs)
    return sharded.ShardedPlan(
        artifacts, shapes, placement, costs, limit, pins or {}, float(time_limit)
    )


def pipeline(
    artifact_directory: str | os.PathLike[str],
    example_inputs: Sequence[torch.Tensor],
    placement: Placement,
    micro_batches: int,
    *,
    reduction: str | None = None,
    costs: Costs | None = None,
    prefix: str = "",
) -> Plan:
    """Cuts a training step into balanced stages, one for each rank along the first axis.

    Along a second axis, whole pipelines are replicas that share the batch. Each replica cuts its
    share into `micro_batches`. The loss and the gradients are those of one process, or this raises
    a ValueError that names the op at fault. `reduction` changes nothing, since the step shows
    whether its loss is a "mean" or a "sum". The other arguments are as for `plan`.
    """
    _build.require_training_apis("distributed.pipeline")
    from fatwood.distributed._planning import pipeline
    from fatwood.distributed._planning.artifacts import Artifacts

    if operator.index(micro_batches) < 1:
        raise ValueError(f"micro_batches is {micro_batches}, and must be at least 1.")
    if reduction not in (None, "mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}. Give 'mean' or 'sum'.")
    costs = _costs.costs_for(_layout.checked(placement), costs)
    _meet(placement)
    artifacts = Artifacts.read(artifact_directory, prefix)
    shapes = artifacts.shapes_of(example_inputs)
    return pipeline.PipelinePlan(artifacts, shapes, placement, costs, micro_batches)

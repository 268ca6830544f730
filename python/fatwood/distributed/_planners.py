"""The two ways to make a plan. Their machinery loads on first use, as torch's tracer is slow to."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from fatwood import _build
from fatwood.distributed import _costs, _job, _layout
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import Placement
from fatwood.distributed._plan import Plan
from fatwood.distributed._tensor import Sbps

if TYPE_CHECKING:
    from fatwood.distributed._planning.task import Wishes


def _meet(placement: Placement) -> None:
    """Rank 0 may still be writing the artifacts."""
    if _job.has_ranks(placement._flat):
        _job.agree(f"a plan on {placement}", _job.everyone())


def _wishes(limit: float | None, pins: Mapping[str, Sbps] | None, seconds: float) -> "Wishes":
    from fatwood.distributed._planning.task import Wishes

    if not ((limit is None or limit >= 0) and seconds > 0):
        raise ValueError(
            f"memory_limit is {limit} and time_limit is {seconds}. Give numbers above 0."
        )
    return Wishes(math.inf if limit is None else limit, pins or {}, float(seconds))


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
        memory_limit: Bytes for each rank, counted as in `Plan.memory`. To fit, a plan shards more,
            or has the backward pass compute results again.
        pins: Layouts for inputs and weights, by name or by a pattern such as "*.bias". After
            "optimizer/", a pattern is for the optimizer's state.
        costs: By default, typical speeds for the placement's type. See also `measure_costs`.
        time_limit: The seconds after which HiGHS gives the best that it has.
        prefix: As for `generate_artifacts`.
    """
    _build.require_training_apis("distributed.plan")
    from fatwood.distributed._planning import sharded
    from fatwood.distributed._planning.artifacts import Artifacts

    wishes = _wishes(memory_limit, pins, time_limit)
    costs = _costs.costs_for(_layout.checked(placement), costs)
    _meet(placement)
    artifacts = Artifacts.read(artifact_directory, prefix)
    shapes = artifacts.shapes_of(example_inputs)
    return sharded.ShardedPlan(artifacts, shapes, placement, costs, wishes)


def pipeline(
    artifact_directory: str | os.PathLike[str],
    example_inputs: Sequence[torch.Tensor],
    placement: Placement,
    micro_batches: int,
    memory_limit: float | None = None,
    *,
    pins: Mapping[str, Sbps] | None = None,
    reduction: str | None = None,
    costs: Costs | None = None,
    time_limit: float = 20.0,
    prefix: str = "",
) -> Plan:
    """Cuts a training step into balanced stages, one for each rank along the first axis.

    Along a second axis, whole pipelines are replicas that share the batch. Each replica cuts its
    share into `micro_batches`. Along a third, the ranks of a stage split its tensors, as in `plan`.

    The loss and the gradients are those of one process, or this raises a ValueError that names the
    op at fault. `pins` are for weights, with an sbp for each axis after the first. `reduction`
    changes nothing, since the step shows whether its loss is a "mean" or a "sum". The other
    arguments are as for `plan`.
    """
    _build.require_training_apis("distributed.pipeline")
    from fatwood.distributed._planning import pipeline
    from fatwood.distributed._planning.artifacts import Artifacts

    if operator.index(micro_batches) < 1:
        raise ValueError(f"micro_batches is {micro_batches}, and must be at least 1.")
    if reduction not in (None, "mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}. Give 'mean' or 'sum'.")
    wishes = _wishes(memory_limit, pins, time_limit)
    costs = _costs.costs_for(_layout.checked(placement, 3), costs)
    _meet(placement)
    artifacts = Artifacts.read(artifact_directory, prefix)
    shapes = artifacts.shapes_of(example_inputs)
    return pipeline.PipelinePlan(artifacts, shapes, placement, costs, micro_batches, wishes)

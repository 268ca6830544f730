"""Tensors and training across processes. docs/distributed.md and parallelism.md are the guides."""

from fatwood.distributed import sbp
from fatwood.distributed._checkpoints.whole import join_checkpoint
from fatwood.distributed._collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    receive,
    reduce_scatter,
    send,
)
from fatwood.distributed._costs import Costs, Link
from fatwood.distributed._dispatch import SignatureError
from fatwood.distributed._job import init, rank, world_size
from fatwood.distributed._layout import Placement as placement
from fatwood.distributed._measure import measure_costs
from fatwood.distributed._plan import Plan
from fatwood.distributed._planners import pipeline, plan
from fatwood.distributed._tensor import GlobalTensor, from_dtensor, to_global
from fatwood.distributed._trainer import Trainer

__all__ = [
    "Costs",
    "GlobalTensor",
    "Link",
    "Plan",
    "SignatureError",
    "Trainer",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "from_dtensor",
    "init",
    "join_checkpoint",
    "measure_costs",
    "pipeline",
    "placement",
    "plan",
    "rank",
    "receive",
    "reduce_scatter",
    "sbp",
    "send",
    "to_global",
    "world_size",
]

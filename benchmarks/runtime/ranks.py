"""Starts a benchmark's ranks on loopback, and times what they do together."""

import os
import socket
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.runtime.timing import seconds
from fatwood import distributed as fd


def _as_rank(rank: int, work: Callable[..., None], arguments: Sequence[object]) -> None:
    os.environ["RANK"] = str(rank)
    fd.init()
    work(*arguments)
    torch.distributed.barrier()


def on_ranks(count: int, work: Callable[..., None], *arguments: object) -> None:
    """Each has one thread."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    os.environ.update(
        MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE=str(count), OMP_NUM_THREADS="1"
    )
    processes: Any = torch.multiprocessing
    processes.spawn(_as_rank, (work, arguments), count)


def together(
    functions: Sequence[Callable[[], object]], calls: int, rounds: int = 15
) -> list[float]:
    """The median seconds of a call of each, until the last rank is done. They take turns."""

    def turn(function: Callable[[], object]) -> float:
        def repeat() -> None:
            for _ in range(calls):
                function()
            torch.distributed.barrier()

        torch.distributed.barrier()
        return seconds(repeat) / calls

    turns = [list(map(turn, functions)) for _ in range(rounds + 1)][1:]
    return [statistics.median(each) for each in zip(*turns, strict=True)]

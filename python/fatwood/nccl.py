"""Collectives between GPUs, on the locked NCCL. They need `--config=nccl`."""

from typing import Literal

import torch

from fatwood import _C

__all__ = ["Communicator", "unique_id"]


def unique_id() -> bytes:
    """Names a new group. One rank calls this, and sends the result to the others."""
    return _C.nccl_unique_id()


class Communicator:
    """One rank's end of a group. Creating it blocks until every rank has done so.

    As a context manager, it closes at the end of the block.
    """

    def __init__(self, unique_id: bytes, rank: int, world_size: int, device: int) -> None:
        self._native: _C.Communicator | None = _C.nccl_connect(unique_id, rank, world_size, device)

    def all_reduce(
        self, tensor: torch.Tensor, op: Literal["sum", "product", "min", "max", "mean"] = "sum"
    ) -> None:
        """Reduces a contiguous tensor in place across all ranks, on the current stream."""
        reductions = _C.Reduction.__members__
        if op not in reductions:
            raise ValueError(f"op is {op!r}. It can be {', '.join(reductions)}.")
        if self._native is None:
            raise RuntimeError("The communicator is closed. Create another.")
        self._native.all_reduce(tensor, reductions[op])

    def close(self) -> None:
        self._native = None

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

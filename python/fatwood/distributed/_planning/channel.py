"""Carries tensors from one stage of a pipeline to the next, without holding up the sender."""

import collections
from collections.abc import Sequence

import torch

from fatwood import _C
from fatwood._graph import Value
from fatwood.distributed import _job
from fatwood.profiler import span


class Channel:
    """One direction between two ranks. NCCL would block a send behind a receive in one group."""

    def __init__(self, source: int, target: int, name: str, device: torch.device) -> None:
        self._way, self._device = (source, target, f" {name} {device.type}"), device
        self._sending: collections.deque[_C.Transfer] = collections.deque()
        # NCCL connects on first use, and could then wait for a send that is still under way.
        if _job.rank() == source:
            self.send([torch.zeros(1, dtype=torch.uint8, device=device)])
            self.settle()
        else:
            self.receive([Value(0, torch.uint8, (1,))])

    def send(self, tensors: Sequence[torch.Tensor]) -> None:
        self._sending.append(_C.start_passing(tensors, *self._way))

    def settle(self, left: int = 0) -> None:
        """Waits until no more than `left` sends are under way."""
        while len(self._sending) > left:
            self._sending.popleft().wait()

    def receive(self, values: Sequence[Value]) -> list[torch.Tensor]:
        tensors = [torch.empty(x.shape, dtype=x.dtype, device=self._device) for x in values]
        with span("wait"):
            _C.start_passing(tensors, *self._way).wait()
        return tensors

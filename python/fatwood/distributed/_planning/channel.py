"""Carries tensors from one stage of a pipeline to the next, without holding up the sender."""

import collections
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from fatwood._graph import Value
from fatwood.distributed import _job
from fatwood.profiler import span

_CONNECTED: weakref.WeakSet[Any] = weakref.WeakSet()


class Channel:
    """One direction between two ranks. NCCL would block a send behind a receive in one group."""

    def __init__(self, source: int, target: int, name: str, device: torch.device) -> None:
        self._group: Any = _job.group(sorted((source, target)), f" {name} {device.type}")
        self._source, self._target, self._device = source, target, device
        self._sending: collections.deque[list[Any]] = collections.deque()
        if self._group not in _CONNECTED:
            self._connect()

    def _connect(self) -> None:
        """NCCL connects on first use, and could then wait for a send that is still under way."""
        if _job.rank() == self._source:
            self.send([torch.zeros(1, dtype=torch.uint8, device=self._device)])
            self.settle()
        else:
            self.receive([Value(0, torch.uint8, (1,))])
        _CONNECTED.add(self._group)

    def _wait(self, start: Any) -> Any:
        try:
            return start()
        except RuntimeError as error:
            raise torch.distributed.DistBackendError(
                f"The transfer from rank {self._source} to rank {self._target} failed. A rank may "
                f"have ended, or may not have made the same call in time. The cause: {error}"
            ) from None

    def send(self, tensors: Sequence[torch.Tensor]) -> None:
        peer = int(self._target > self._source)
        dense = [each.contiguous().view(-1).view(torch.uint8) for each in tensors if each.numel()]
        self._sending.append(self._wait(lambda: [self._group.send([x], peer, 0) for x in dense]))

    def settle(self, left: int = 0) -> None:
        """Waits until no more than `left` sends are under way."""
        while len(self._sending) > left:
            self._wait(lambda: [each.wait() for each in self._sending.popleft()])

    def receive(self, values: Sequence[Value]) -> list[torch.Tensor]:
        peer = int(self._source > self._target)
        tensors = [torch.empty(x.shape, dtype=x.dtype, device=self._device) for x in values]
        dense = [each.view(-1).view(torch.uint8) for each in tensors if each.numel()]
        with span("wait"):
            self._wait(lambda: [x.wait() for x in [self._group.recv([y], peer, 0) for y in dense]])
        return tensors

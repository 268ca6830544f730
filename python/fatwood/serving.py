"""Serves a program to many callers, by joining their requests. docs/serving.md is the guide."""

import concurrent.futures
import math
import threading
import weakref
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import torch

from fatwood import _C, _trees
from fatwood._program import Program

__all__ = ["Batcher", "DeadlineError", "QueueFullError", "Statistics"]

DeadlineError = _C.DeadlineError
QueueFullError = _C.QueueFullError


@dataclass(frozen=True)
class Statistics:
    """Since the batcher began. Each accepted request ends in one of the four counts."""

    queue_depth: int
    answered: int
    failed: int
    cancelled: int
    expired: int
    refused: int  # The queue was full.
    batch_sizes: dict[int, int]  # How many batches had each number of rows.
    p50_ms: float  # From submit to answer, of those that were answered.
    p90_ms: float
    p99_ms: float


class _Future(concurrent.futures.Future[Any]):
    _batcher: _C.Batcher
    _number: int

    def cancel(self) -> bool:
        """If its batch has started, the result is dropped."""
        cancelled = super().cancel()
        if cancelled:
            self._batcher.cancel(self._number)
        return cancelled

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


def _deliver(native: _C.Batcher, output: _trees.Tree) -> None:
    while answers := native.collect():
        for future, answer in answers:
            if future.set_running_or_notify_cancel():
                try:
                    result = _trees.build(output, answer() if callable(answer) else answer)
                except Exception as error:
                    future.set_exception(error.with_traceback(None))
                else:
                    future.set_result(result)
        answers = future = answer = result = None  # type: ignore[assignment]


def _close(native: _C.Batcher, delivery: threading.Thread) -> None:
    native.close()
    if delivery is not threading.current_thread():
        delivery.join()


def _checked(program: object) -> Program:
    if not isinstance(program, Program):
        raise TypeError(
            f"A batcher takes a Program, and this is a {type(program).__name__}. Use "
            "fatwood.export, fatwood.load or fatwood.onnx.load."
        )
    return program


class Batcher:
    """Runs requests of the same shape as one batch. Any thread may call it.

    Each row of the program's outputs must depend on the same row of its inputs alone.

    Args:
        program: It needs a symbolic batch size, in every input and output.
        max_batch_size: In rows. A request with more runs alone.
        max_delay_ms: How long a request may wait for others to join it.
        max_queue_size: How many requests may wait.
        workers: How many batches may run at once. Each uses torch's number of threads.
    """

    def __init__(
        self,
        program: Program,
        max_batch_size: int = 32,
        max_delay_ms: float = 1.0,
        *,
        max_queue_size: int = 1024,
        workers: int = 1,
    ) -> None:
        self._program = _checked(program)
        self._native = _C.Batcher(
            program._native, max_batch_size, max_delay_ms, max_queue_size, workers
        )
        self._delivery = threading.Thread(
            target=_deliver, args=(self._native, program._output), name="fatwood", daemon=True
        )
        self._delivery.start()
        weakref.finalize(self, _close, self._native, self._delivery)

    def submit(
        self, /, *inputs: Any, timeout_ms: float | None = None, **named: Any
    ) -> "concurrent.futures.Future[Any]":
        """A future of what `program(*inputs, **named)` gives. asyncio can await it.

        The inputs have one row or several, and are copied. If its batch has not started within
        `timeout_ms`, the request fails with DeadlineError.

        Raises:
            QueueFullError: `max_queue_size` requests are waiting.
            RuntimeError: The batcher is closed.
        """
        future = _Future()
        future._batcher = self._native
        try:
            tensors: list[torch.Tensor] = self._program._tensors(inputs, named)
        except (TypeError, ValueError) as error:
            future.set_exception(error)
            return future
        limit = math.inf if timeout_ms is None else timeout_ms
        future._number = self._native.submit(tensors, limit, future)
        return future

    def swap(self, program: Program) -> None:
        """Batches that start from now on use `program`, which must be called as the last was."""
        old, new = self._program, _checked(program)
        if (new._inputs, new._output) != (old._inputs, old._output):
            raise ValueError(
                "The new program's inputs or outputs differ from the old one's in a name or in "
                "their nesting. Give it a batcher of its own."
            )
        self._native.swap(new._native)
        self._program = new

    def statistics(self) -> Statistics:
        return Statistics(**self._native.statistics())

    def close(self) -> None:
        """Returns when every accepted request has its answer."""
        _close(self._native, self._delivery)

    def __enter__(self) -> "Batcher":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

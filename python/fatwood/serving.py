"""Serves a program to many callers, by joining their requests. docs/serving.md is the guide."""

import concurrent.futures
import contextlib
import functools
import math
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fatwood import _C, _rows, _trees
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
    _on_gpu: Sequence[torch.Tensor] = ()
    _call: Callable[[], Any] | None = None  # Of a program that can capture the graph that it lacks.

    def result(self, timeout: float | None = None) -> Any:
        """Once the answer is freed, its memory waits for what this stream has done with it."""
        result = super().result(timeout)
        for tensor in self._on_gpu:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return result

    def cancel(self) -> bool:
        """If its batch has started, the result is dropped."""
        cancelled = super().cancel()
        if cancelled:
            self._batcher.cancel(self._number)
        return cancelled

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


def _result_of(future: _Future, answer: Any, output: _trees.Tree) -> Any:
    call, future._call = future._call, None
    try:
        tensors = answer() if callable(answer) else answer
    except ValueError:
        if call is None:
            raise
        return call()
    if tensors and tensors[0].is_cuda:
        future._on_gpu = tensors
    return _trees.build(output, tensors)


def _deliver(native: _C.Batcher, output: _trees.Tree) -> None:
    while answers := native.collect():
        for future, answer in answers:
            if future.set_running_or_notify_cancel():
                try:
                    result = _result_of(future, answer, output)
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


def _served(native: _C.Session) -> _C.Served:
    return _C.Served(native, _rows.proofs_of(native.stored()), False)


class Batcher:
    """Runs requests of the same shape as one batch. Any thread may call it.

    It joins them only if the program's graph proves that each row of its outputs depends on the
    same row of its inputs alone. Otherwise each runs alone, and `why_not_joined` names the cause.

    Args:
        program: It needs a symbolic batch size, in every input and output. It may keep nothing of
            a request in its buffers.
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
        self._program, self._graphs = program, _checked(program)._native
        self._swapping, self._process = threading.RLock(), os.getpid()
        self._native = _C.Batcher(
            _served(self._graphs), max_batch_size, max_delay_ms, max_queue_size, workers
        )
        self._delivery = threading.Thread(
            target=_deliver, args=(self._native, program._output), name="fatwood", daemon=True
        )
        self._delivery.start()
        weakref.finalize(self, _close, self._native, self._delivery)
        self._wants_joining = max_batch_size > 1
        self._warn_unless_joined()

    @property
    def why_not_joined(self) -> str:
        """The op and the source line that keep requests apart. It is empty if they are joined."""
        return self._native.why_not_joined()

    def _warn_unless_joined(self) -> None:
        if self._wants_joining and (reason := self.why_not_joined):
            warnings.warn(f"The batcher runs each request alone. {reason}", stacklevel=3)

    def submit(
        self, /, *inputs: Any, timeout_ms: float | None = None, **named: Any
    ) -> "concurrent.futures.Future[Any]":
        """A future of what `program(*inputs, **named)` gives. asyncio can await it.

        The inputs have one row or several, and are copied. If its batch has not started within
        `timeout_ms`, the request fails with DeadlineError.

        Raises:
            QueueFullError: `max_queue_size` requests are waiting.
            RuntimeError: The batcher is closed, or another process made it.
        """
        if os.getpid() != self._process:
            raise RuntimeError(
                "The batcher's threads did not come through the fork. Make a new one."
            )
        future = _Future()
        future._batcher = self._native
        try:
            tensors: list[torch.Tensor] = self._program._tensors(inputs, named)
        except (TypeError, ValueError) as error:
            future.set_exception(error)
            return future
        if hasattr(program := self._program, "learn"):
            copies = [tensor.detach().clone() for tensor in tensors]
            values = [_trees.build(tree, copies) for tree in program._inputs.values()]
            future._call = functools.partial(program, *values)
            self._take_new_graphs()
        limit = math.inf if timeout_ms is None else timeout_ms
        future._number = self._native.submit(tensors, limit, future)
        return future

    def _take_new_graphs(self) -> None:
        """An ONNX model's program gains one for each new kind of call."""
        if self._program._native is not self._graphs:
            with self._swapping, contextlib.suppress(ValueError):  # The old ones then serve on.
                self._graphs = self._program._native
                self._native.swap(_served(self._graphs))

    def swap(self, program: Program) -> None:
        """Batches that start from now on use `program`, which must be called as the last was."""
        old, new = self._program, _checked(program)
        if (new._inputs, new._output) != (old._inputs, old._output):
            raise ValueError(
                "The new program's inputs or outputs differ from the old one's in a name or in "
                "their nesting. Give it a batcher of its own."
            )
        with self._swapping:
            self._native.swap(_served(graphs := new._native))
            self._program, self._graphs = new, graphs
        self._warn_unless_joined()

    def statistics(self) -> Statistics:
        return Statistics(**self._native.statistics())

    def close(self) -> None:
        """Returns when every accepted request has its answer."""
        _close(self._native, self._delivery)

    def __enter__(self) -> "Batcher":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

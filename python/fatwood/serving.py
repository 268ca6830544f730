"""Serves a program to many callers, by joining their requests. docs/serving.md is the guide."""

import concurrent.futures
import contextlib
import functools
import math
import operator
import os
import threading
import warnings
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fatwood import _C, _answers, _rows, _trees
from fatwood._program import Program
from fatwood._rows import ties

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


def _lengths(buckets: Iterable[int] | None) -> list[int]:
    if buckets is None:
        return []
    try:
        lengths = list(map(operator.index, buckets))
    except TypeError:
        raise TypeError(
            f"length_buckets is {buckets!r}, and must hold whole numbers, as [16, 32, 64] does."
        ) from None
    if not lengths:
        raise ValueError("length_buckets is empty. Give a length, or None for no padding.")
    return lengths


def _numbers(pad_values: Mapping[str, float] | None) -> dict[str, float]:
    try:
        return {str(name): float(value) for name, value in dict(pad_values or {}).items()}
    except (TypeError, ValueError):
        raise TypeError(
            f"pad_values is {pad_values!r}, and must give numbers by the inputs' names, as "
            '{"input_ids": 1} does.'
        ) from None


def _served(native: _C.Session, mask: str | None) -> _C.Served:
    if (tied := ties.with_ties(stored := native.stored(), mask)) is not stored:
        native = _C.session_like(native, tied)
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
        workers: How many batches may run at once, each on torch's number of threads. With 0, one
            batch has all the threads, until so many are ready that each thread can take its own.
        length_buckets: The longest length of each bucket, rising. Requests in one bucket are then
            padded and joined. The program is run here, to test that it ignores padded places.
        mask: The input that marks the tokens. By default it is `attention_mask`, or else the only
            one whose name ends in "mask".
        pad_values: What pads an input, by its name, if that is not 0 or the model relies on it.
    """

    def __init__(
        self,
        program: Program,
        max_batch_size: int = 32,
        max_delay_ms: float = 1.0,
        *,
        max_queue_size: int = 1024,
        workers: int = 0,
        length_buckets: Iterable[int] | None = None,
        mask: str | None = None,
        pad_values: Mapping[str, float] | None = None,
    ) -> None:
        self._program, self._graphs = program, _checked(program)._native
        self._swapping, self._process = threading.RLock(), os.getpid()
        buckets, numbers = _lengths(length_buckets), _numbers(pad_values)
        self._mask = (mask or "") if buckets else None
        self._native = _C.Batcher(
            _served(self._graphs, self._mask),
            max_batch_size,
            max_delay_ms,
            max_queue_size,
            workers,
            buckets,
            mask or "",
            numbers,
        )
        self._delivery = threading.Thread(
            target=_answers.deliver, args=(self._native,), name="fatwood", daemon=True
        )
        self._delivery.start()
        weakref.finalize(self, _close, self._native, self._delivery)
        self._wants_joining = max_batch_size > 1
        self._warn_unless_joined()

    @property
    def why_not_joined(self) -> str:
        """What keeps requests apart, or has stopped their padding. It is empty if nothing does."""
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
        program, call = self._program, None
        try:
            tensors = program._tensors(inputs, named)
        except (TypeError, ValueError) as error:
            refusal: concurrent.futures.Future[Any] = concurrent.futures.Future()
            refusal.set_exception(error)
            return refusal
        if hasattr(program, "learn"):
            copies = [tensor.detach().clone() for tensor in tensors]
            values = [_trees.build(tree, copies) for tree in program._inputs.values()]
            call = functools.partial(program, *values)
            self._take_new_graphs()
        request = self._native.submit(tensors, math.inf if timeout_ms is None else timeout_ms)
        return _answers.Answer(self._native, request, program._output, call)

    def _take_new_graphs(self) -> None:
        """An ONNX model's program gains one for each new kind of call."""
        if self._program._native is not self._graphs:
            with self._swapping, contextlib.suppress(ValueError):  # The old ones then serve on.
                self._graphs = self._program._native
                self._native.swap(_served(self._graphs, self._mask))

    def swap(self, program: Program) -> None:
        """Batches that start from now on use `program`, which must be called as the last was."""
        old, new = self._program, _checked(program)
        if (new._inputs, new._output) != (old._inputs, old._output):
            raise ValueError(
                "The new program's inputs or outputs differ from the old one's in a name or in "
                "their nesting. Give it a batcher of its own."
            )
        with self._swapping:
            self._native.swap(_served(graphs := new._native, self._mask))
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

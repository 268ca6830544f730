"""The batcher's futures."""

import concurrent.futures
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

import torch

from fatwood import _C, _trees

# How long `result` waits in native code, where Ctrl-C cannot reach it.
_NATIVE_SECONDS = 0.25

_NONE_YET = object()


class Answer(concurrent.futures.Future[Any]):
    """`result` takes the outputs straight from the worker.

    A Future's own state, with its condition and the thread that completes it, costs more than a
    small model's run. So that is made only when something else is asked of it.
    """

    _is_plain = False  # It has that state.
    _value: Any = _NONE_YET
    _on_gpu: Sequence[torch.Tensor] = ()

    def __init__(
        self,
        batcher: _C.Batcher,
        request: _C.Request,
        output: _trees.Tree,
        call: Callable[[], Any] | None,
    ) -> None:
        """`call` is that of a program that can capture the graph that it lacks."""
        self._batcher, self._request, self._output, self._call = batcher, request, output, call
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        """Future's methods, `wait` and `as_completed` all begin by reading that state."""
        with object.__getattribute__(self, "_lock"):
            if not self._is_plain:
                self._is_plain = True
                plain: concurrent.futures.Future[Any] = concurrent.futures.Future()
                if not self._batcher.watch(self._request, self):
                    self.complete(plain)
                vars(self).update(vars(plain))
        return object.__getattribute__(self, name)

    def _built(self) -> Any:
        """Once the request has its answer."""
        with self._lock:
            if self._value is _NONE_YET:
                try:
                    tensors = self._request.take()
                except ValueError:
                    if self._call is None:
                        raise
                    self._value = self._call()
                else:
                    if tensors and tensors[0].is_cuda:
                        self._on_gpu = tensors
                    self._value = _trees.build(self._output, tensors)
                self._call = None
            return self._value

    def complete(self, future: concurrent.futures.Future[Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                value = self._built()
            except Exception as error:
                future.set_exception(error.with_traceback(None))
            else:
                future.set_result(value)

    def result(self, timeout: float | None = None) -> Any:
        """Once the answer is freed, its memory waits for what this stream has done with it."""
        seconds = _NATIVE_SECONDS if timeout is None else max(0, min(timeout, _NATIVE_SECONDS))
        if self._is_plain:
            value = super().result(timeout)
        elif self._request.wait_for(seconds) and not self._is_plain:
            value = self._built()
        else:
            value = super().result(timeout and timeout - seconds)
        for tensor in self._on_gpu:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return value

    def cancel(self) -> bool:
        """If its batch has started, the result is dropped."""
        cancelled = super().cancel()
        if cancelled:
            self._batcher.cancel(self._request)
        return cancelled

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


def deliver(batcher: _C.Batcher) -> None:
    """Completes the futures that have their own state, until the batcher is closed."""
    while answers := batcher.collect():
        while answers:
            answer = answers.pop(0)
            answer.complete(answer)
        del answer

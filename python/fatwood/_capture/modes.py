"""The hooks through which the tracer sees torch's calls, and the ways around them."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fatwood._internals import eager, tracing


def is_traced(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, tracing.FakeTensor)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Ops on real tensors run, and are not recorded."""
    with eager.without_dispatch_modes(), eager.without_torch_function():
        yield


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """A trace function watches the model's Python, and would only slow torch's."""
    watcher = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(watcher)


class Ops(eager.TorchDispatchMode):
    def __init__(self, record: Callable[..., Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._record = record

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with unwatched():
            return self._record(func, args, kwargs or {})


class Functions(TorchFunctionMode):
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, args, kwargs or {})

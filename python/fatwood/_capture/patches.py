"""Changes to torch that tracing needs. Only the tracing thread sees them."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fatwood._capture import layers
from fatwood._capture.layers import attention
from fatwood._internals import Slot, tracing


@contextlib.contextmanager
def assigned(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if getattr(owner, name) is value:  # Another thread's setting stays.
            setattr(owner, name, before)


def for_this_thread(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()

    @functools.wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (replacement if threading.get_ident() == thread else original)(*args, **kwargs)

    return either


class _Flag:
    """`ours` for this thread while it traces, and `theirs` otherwise."""

    def __init__(self, ours: bool, theirs: object) -> None:
        self._ours, self._theirs = ours, bool(theirs)
        self.thread: int | None = threading.get_ident()

    def __bool__(self) -> bool:
        return self._ours if threading.get_ident() == self.thread else self._theirs


@contextlib.contextmanager
def _flagged(owner: object, name: str, value: bool) -> Iterator[None]:
    flag = _Flag(value, getattr(owner, name))
    try:
        with assigned(owner, name, flag):
            yield
    finally:
        flag.thread = None  # Dynamo may have saved it on another thread, to put it back later.


def _as_bool(function: Any, flag: str) -> contextlib.AbstractContextManager[None]:
    """Has a function that returns a flag return its truth. Callers and Dynamo hold the function."""
    code = (lambda: bool(_Flag)).__code__
    return assigned(function, "__code__", code.replace(co_names=("bool", flag)))


def _resampler(name: str) -> Callable[..., Any]:
    """The op's overload for scale factors fixes every size, so this computes the sizes itself."""

    def resample(input: Any, size: Any, *rest: Any) -> Any:
        *flags, scales = rest
        if size is None:
            pairs = zip(input.shape[2:], scales, strict=True)
            size = [n * int(s) if s == int(s) else torch.sym_int(n * s) for n, s in pairs]
        return getattr(torch.ops.aten, name).default(input, size, *flags, *(scales or ()))

    return resample


@contextlib.contextmanager
def as_if_exporting() -> Iterator[None]:
    """Tells libraries to skip the shortcuts that look at a tensor's values."""
    functions: dict[Slot, Callable[..., Any]] = {
        Slot(torch.nn.RNNBase, "flatten_parameters"): lambda self: None,
        Slot(torch.nn.RNNBase, "check_forward_args"): layers.check_forward_args,
        Slot(torch.nn.functional, "scaled_dot_product_attention"): attention.within_function,
        tracing.BACKWARD_PASS: layers.run_backward,
        tracing.CAUSAL_MASK_TEST: lambda mask, is_causal=None, size=None: is_causal is True,
        tracing.POOL_DIVISION: operator.floordiv,
        **tracing.DISTRIBUTION_CHECKS,
        **{slot: _resampler(slot.name) for slot in tracing.RESAMPLERS},
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(tracing.exporting())
        for test, flag in tracing.EXPORTING_FLAGS.items():
            stack.enter_context(_as_bool(test, flag.name))
            stack.enter_context(_flagged(*flag, True))
        stack.enter_context(_flagged(*tracing.ATTENTION_FAST_PATH, False))
        # It logs what it then raises.
        stack.enter_context(_flagged(tracing.FAKE_TENSOR_LOG, "disabled", True))
        for slot, function in functions.items():
            stack.enter_context(assigned(*slot, for_this_thread(slot.get(), function)))
        yield

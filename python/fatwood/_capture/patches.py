"""Changes to torch that tracing needs. Only the tracing thread sees them."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fatwood._capture import layers

_RESAMPLERS = [
    *(
        f"{kind}{rank}d"
        for kind in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    ),
    *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
]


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
    logger = logging.getLogger("torch._subclasses.fake_tensor")  # It logs what it then raises.
    functions: list[tuple[object, str, Callable[..., Any]]] = [
        (torch.nn.RNNBase, "flatten_parameters", lambda self: None),
        (torch.nn.RNNBase, "check_forward_args", layers.check_forward_args),
        (torch.autograd, "_engine_run_backward", layers.run_backward),
        (
            torch.nn.modules.transformer,
            "_detect_is_causal_mask",
            lambda mask, is_causal=None, size=None: is_causal is True,
        ),
        *((torch._C._nn, name, _resampler(name)) for name in _RESAMPLERS),
    ]
    with contextlib.ExitStack() as stack:
        for name in ("is_compiling", "is_exporting"):
            stack.enter_context(_as_bool(getattr(torch.compiler, name), f"_{name}_flag"))
            stack.enter_context(_flagged(torch.compiler, f"_{name}_flag", True))
        stack.enter_context(_flagged(torch.backends.mha, "_is_fastpath_enabled", False))
        stack.enter_context(_flagged(logger, "disabled", True))
        for owner, name, function in functions:
            patched = for_this_thread(getattr(owner, name), function)
            stack.enter_context(assigned(owner, name, patched))
        yield

"""Sets Dynamo up to follow eager torch exactly, for as long as it compiles one of our frames."""

import contextlib
import inspect
import logging
import operator
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from fatwood._internals import Slot, dynamo, guards, tracing
from fatwood.training._wrapper.breaks import Breaks

Patch = contextlib.AbstractContextManager[Any]


def _before(slot: Slot, first: Callable[..., None]) -> Patch:
    own = slot.get()

    def method(*args: Any, **kwargs: Any) -> Any:
        first(*args, **kwargs)
        return own(*args, **kwargs)

    return mock.patch.object(*slot, method)


def _refuse_hook(*args: Any, **kwargs: Any) -> None:
    raise dynamo.Unsupported("A hook reads what is true in the backward pass.")


def _refuse_stateful_backward(variable: Any, *args: Any, **kwargs: Any) -> None:
    backward = inspect.unwrap(dynamo.class_of(variable).backward)
    if torch.is_grad_enabled() and inspect.isfunction(backward):
        found = inspect.getclosurevars(backward)
        values = [*found.globals.values(), *found.nonlocals.values()]
        if not all(inspect.ismodule(value) or inspect.isroutine(value) for value in values):
            raise dynamo.Unsupported("This Function reads what is true in the backward pass.")


def _refuse_cache(variable: Any, *args: Any, **kwargs: Any) -> None:
    """Dynamo traces the function behind the cache. Those of these libraries are pure."""
    wrapper = dynamo.wrapper_of(variable)
    library = str(getattr(wrapper, "__module__", "")).partition(".")[0]
    if hasattr(wrapper, "cache_info") and library not in ("torch", "transformers"):
        raise dynamo.Unsupported("A cached function runs only once.")


def _leaving_to_python() -> Iterator[Patch]:
    """What Dynamo would imitate, and not faithfully."""
    yield _before(dynamo.HOOK_REGISTRATION, _refuse_hook)
    yield _before(dynamo.FUNCTION_CALL, _refuse_stateful_backward)
    yield _before(dynamo.CACHED_CALL, _refuse_cache)
    # Some of `random`'s draws would become tensors, and others constants.
    yield mock.patch.object(*dynamo.RANDOM_OBJECT_TEST, return_value=False)
    yield mock.patch.object(*dynamo.RANDOM_FUNCTIONS, return_value=set())


def _guarding_what_is_missing() -> Iterator[Patch]:
    yield _before(dynamo.ITEM_LOOKUP, guards.add_for_key)
    yield _before(dynamo.MODULE_LOOKUP, guards.add_for_attribute)


def _deferring_messages() -> Iterator[Patch]:
    """A fixed message is written after the graph has run, and so does not end it."""
    levels = ("debug", "info", "warn", "error")  # transformers adds methods, such as warning_once.
    methods = [method for name, method in vars(logging.Logger).items() if name.startswith(levels)]
    yield dynamo.configured({dynamo.DEFERRED_WRITERS: {print, warnings.warn, *methods}})
    yield mock.patch.object(*dynamo.WRITER_CALL, dynamo.defer_message)
    yield mock.patch.object(*dynamo.LOGGER_METHOD, dynamo.with_deferral(dynamo.LOGGER_METHOD.get()))
    yield mock.patch.object(*dynamo.WARN_ONCE)


def _noting(kind: Any, breaks: Breaks) -> Patch:
    own = kind.__init__

    def initialize(error: Any, *args: Any, **kwargs: Any) -> None:
        own(error, *args, **kwargs)
        breaks.note(error)

    return mock.patch.object(kind, "__init__", initialize)


def _refusing_logs(breaks: Breaks) -> Patch:
    def check(variable: Any, frame: Any, name: str, *args: Any, **kwargs: Any) -> None:
        log = dynamo.list_behind(variable, frame) if name in ("append", "extend") else None
        if log is not None and breaks.logs.keeps_growing(log):
            breaks.extends_log |= dynamo.is_outermost(frame)
            raise dynamo.Unsupported("This list keeps growing.")

    return _before(dynamo.LIST_METHOD, check)


def _keeping_lengths() -> Patch:
    """To learn their shapes Dynamo would unroll these layers, which fixes the length."""
    own = dynamo.RUN_NODE.get()

    def run_node(tracer: Any, node: Any, args: Any, kwargs: Any, module: Any) -> Any:
        is_layer = node.target in (torch.gru, torch.rnn_relu, torch.rnn_tanh) and not kwargs
        is_padded = is_layer and not isinstance(args[2], torch.Tensor)
        if not is_padded or torch.is_autocast_enabled(args[0].device.type):
            return own(tracer, node, args, kwargs, module)
        input, state, weights, *_, bidirectional, batch_first = args
        history = sum(tensor.sum() for tensor in (input, state, *weights))
        steps = input.transpose(0, 1) if batch_first else input
        output = input.new_empty(*steps.shape[:2], state.size(2) * (1 + bidirectional)) + history
        return output.transpose(0, 1) if batch_first else output, state + history

    return mock.patch.object(*dynamo.RUN_NODE, run_node)


def _starting_at(chosen: types.CodeType) -> Patch:
    """Even if it is in one of the files that Dynamo skips."""
    skips = dynamo.SKIP_TEST.get()
    return mock.patch.object(
        *dynamo.SKIP_TEST, lambda code, *a, **k: code is not chosen and skips(code, *a, **k)
    )


@contextlib.contextmanager
def strictly(code: types.CodeType, breaks: Breaks) -> Iterator[None]:
    """Dynamo compiles one frame at a time, so under its lock no other compile sees these."""
    with dynamo.compile_lock, contextlib.ExitStack() as stack:
        for patch in [
            dynamo.configured(dynamo.EXACT_SETTINGS),
            *_leaving_to_python(),
            *_guarding_what_is_missing(),
            *_deferring_messages(),
            *(_noting(kind, breaks) for kind in dynamo.ERRORS),
            _refusing_logs(breaks),
            _keeping_lengths(),
            mock.patch.object(*tracing.POOL_DIVISION, operator.floordiv),
            _starting_at(code),
        ]:
            stack.enter_context(patch)
        yield

"""Sets Dynamo up to follow eager torch exactly, for as long as it compiles one of our frames."""

import contextlib
import inspect
import logging
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch._dynamo
from torch._dynamo import exc, trace_rules, variables
from torch._dynamo.variables import functions, misc, nn_module

from fatwood.training._wrapper import guards
from fatwood.training._wrapper.breaks import Breaks

_SETTINGS = {
    # Shortcuts that leave something unguarded.
    "skip_nnmodule_hook_guards": False,
    "skip_no_tensor_aliasing_guards_on_parameters": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_guards_on_constant_func_defaults": False,
    "assume_dunder_attributes_remain_unchanged": False,
    "use_recursive_dict_tags_for_guards": False,
    "guard_nn_modules": True,
    "skip_fwd_side_effects_in_bwd_under_checkpoint": False,
    # Imitations, with other random numbers, roundings or exceptions than the real thing.
    "trace_numpy": False,
    "enable_dynamo_decompositions": False,
    "rewrite_assert_with_torch_assert": False,
    # What a program can hold, and so need neither end a graph nor be captured for each value.
    "allow_rnn": True,
    "allow_unspec_int_on_nn_module": True,
    "capture_scalar_outputs": True,
    "capture_dynamic_output_shape_ops": True,
    "specialize_float": False,
    "optimize_ddp": False,
    # Dynamo's limits count what all wrappers have compiled. Each wrapper has its own.
    "recompile_limit": sys.maxsize,
    "accumulated_recompile_limit": sys.maxsize,
    "suppress_errors": False,
}

Patch = contextlib.AbstractContextManager[Any]


def _before(kind: Any, name: str, first: Callable[..., None]) -> Patch:
    own = getattr(kind, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        first(*args, **kwargs)
        return own(*args, **kwargs)

    return mock.patch.object(kind, name, method)


def _refuse_hook(*args: Any, **kwargs: Any) -> None:
    raise exc.Unsupported("A hook reads what is true in the backward pass.")


def _refuse_stateful_backward(variable: Any, *args: Any, **kwargs: Any) -> None:
    backward = inspect.unwrap(variable.fn_cls.backward)
    if torch.is_grad_enabled() and inspect.isfunction(backward):
        found = inspect.getclosurevars(backward)
        values = [*found.globals.values(), *found.nonlocals.values()]
        if not all(inspect.ismodule(value) or inspect.isroutine(value) for value in values):
            raise exc.Unsupported("This Function reads what is true in the backward pass.")


def _refuse_cache(variable: Any, *args: Any, **kwargs: Any) -> None:
    """Dynamo traces the function behind the cache. Those of these libraries are pure."""
    library = str(getattr(variable.wrapper_obj, "__module__", "")).partition(".")[0]
    if hasattr(variable.wrapper_obj, "cache_info") and library not in ("torch", "transformers"):
        raise exc.Unsupported("A cached function runs only once.")


def _leaving_to_python() -> Iterator[Patch]:
    """What Dynamo would imitate, and not faithfully."""
    yield _before(variables.TensorVariable, "_method_register_hook", _refuse_hook)
    yield _before(misc.AutogradFunctionVariable, "call_apply", _refuse_stateful_backward)
    yield _before(functions.WrapperUserFunctionVariable, "call_function", _refuse_cache)
    # Some of `random`'s draws would become tensors, and others constants.
    yield mock.patch.object(misc.RandomVariable, "is_supported_random_obj", return_value=False)
    objects = variables.UserDefinedObjectVariable
    yield mock.patch.object(objects, "_supported_random_functions", return_value=set())


def _guarding_what_is_missing() -> Iterator[Patch]:
    dicts, modules = variables.ConstDictVariable, nn_module.UnspecializedNNModuleVariable
    yield _before(dicts, "getitem_const_raise_exception_if_absent", guards.add_for_key)
    yield _before(modules, "manually_trace_nn_module_getattr", guards.add_for_attribute)


def _deferring_messages(config: Any) -> Iterator[Patch]:
    """A fixed message is written after the graph has run, and so does not end it."""

    def is_fixed(writer: Any, args: Any, kwargs: Any) -> bool:
        return not kwargs and all(argument.is_python_constant() for argument in args)

    levels = ("debug", "info", "warn", "error")  # transformers adds methods, such as warning_once.
    methods = [method for name, method in vars(logging.Logger).items() if name.startswith(levels)]
    yield config.patch(reorderable_logging_functions={print, warnings.warn, *methods})
    yield mock.patch.object(misc.DebuggingVariable, "can_reorder_logs", staticmethod(is_fixed))
    yield mock.patch.object(torch._dynamo.utils, "warn_once")


def _noting(kind: Any, breaks: Breaks) -> Patch:
    own = kind.__init__

    def initialize(error: Any, *args: Any, **kwargs: Any) -> None:
        own(error, *args, **kwargs)
        breaks.note(error)

    return mock.patch.object(kind, "__init__", initialize)


def _refusing_logs(breaks: Breaks) -> Patch:
    def check(variable: Any, frame: Any, name: str, *args: Any, **kwargs: Any) -> None:
        if name not in ("append", "extend") or not variable.source:
            return
        effects = frame.output.side_effects
        for log in effects.keepalive:
            if effects.id_to_variable.get(id(log)) is variable and breaks.logs.keeps_growing(log):
                breaks.extends_log |= frame is frame.output.root_tx
                raise exc.Unsupported("This list keeps growing.")

    return _before(variables.ListVariable, "call_method", check)


def _keeping_lengths() -> Patch:
    """To learn their shapes Dynamo would unroll these layers, which fixes the length."""
    own = torch._dynamo.utils.run_node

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

    return mock.patch.object(torch._dynamo.utils, "run_node", run_node)


def _starting_at(chosen: types.CodeType) -> Patch:
    """Even if it is in one of the files that Dynamo skips."""
    skips = trace_rules.check
    return mock.patch.object(
        trace_rules, "check", lambda code, *a, **k: code is not chosen and skips(code, *a, **k)
    )


@contextlib.contextmanager
def strictly(code: types.CodeType, breaks: Breaks) -> Iterator[None]:
    """Dynamo compiles one frame at a time, so under its lock no other compile sees these."""
    config: Any = torch._dynamo.config
    with torch._dynamo.convert_frame.compile_lock, contextlib.ExitStack() as stack:
        for patch in [
            config.patch({key: value for key, value in _SETTINGS.items() if hasattr(config, key)}),
            *_leaving_to_python(),
            *_guarding_what_is_missing(),
            *_deferring_messages(config),
            _noting(exc.Unsupported, breaks),
            _noting(exc.UserError, breaks),
            _refusing_logs(breaks),
            _keeping_lengths(),
            _starting_at(code),
        ]:
            stack.enter_context(patch)
        yield


def context_for(backend: Callable[..., Any]) -> Any:
    """As `torch.compile` makes, but with its own cache, and with no change to the rest of torch."""
    can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
    optimize: Any = torch._dynamo.optimize
    # Among other things, that patch turns off the checks in torch.distributions.
    unpatched = mock.patch.object(torch._dynamo.eval_frame.TorchPatcher, "patch")
    with torch._dynamo.convert_frame.compile_lock, unpatched:
        return optimize(backend, **({"isolate_recompiles": True} if can_isolate else {}))

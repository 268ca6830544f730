"""Sets Dynamo up to follow eager torch exactly, for as long as it compiles one of our frames."""

import contextlib
import functools
import inspect
import logging
import re
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch._dynamo
from torch._dynamo import exc, trace_rules, variables
from torch._dynamo.variables.misc import DebuggingVariable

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

_NEEDS_VALUES = re.compile(r"data[- ]dependent|Tensor\.(numpy|tolist)\(\)", re.IGNORECASE)


def methods_of_functions(kind: Any = torch.autograd.Function) -> Iterator[types.CodeType]:
    """The forward and backward methods of every autograd.Function."""
    for child in kind.__subclasses__():
        methods = [inspect.unwrap(child.forward), inspect.unwrap(child.backward)]
        yield from (method.__code__ for method in methods if hasattr(method, "__code__"))
        yield from methods_of_functions(child)


class Breaks:
    """Why Dynamo left parts of a frame to Python."""

    def __init__(self) -> None:
        self.failure = ""  # For the first part that needs a tensor's values.

    def note(self, error: Any) -> None:
        headline = str(error).partition("Hint:")[0]
        if self.failure or not _NEEDS_VALUES.search(headline):
            return
        stack = getattr(error, "real_stack", None) or []
        lines = {(x.co_filename, n) for x in methods_of_functions() for *_, n in x.co_lines()}
        if any((frame.filename, frame.lineno) in lines for frame in stack):
            return  # An autograd.Function may do as it likes.
        place = f"{stack[-1].filename}:{stack[-1].lineno}\n    {stack[-1].line}" if stack else "it."
        self.failure = (
            f"Cannot capture {place}\nIt needs a tensor's values in Python, as a branch on them "
            "does, and a program has one path for all values. Use torch.where or a mask."
        )


def _noting(kind: Any, breaks: Breaks) -> Any:
    own = kind.__init__

    def initialize(error: Any, *args: Any, **kwargs: Any) -> None:
        own(error, *args, **kwargs)
        breaks.note(error)

    return mock.patch.object(kind, "__init__", initialize)


def _leave_hook_to_python(*args: Any, **kwargs: Any) -> Any:
    raise exc.Unsupported("A tensor's hook runs in the backward pass, and reads what is true then.")


def _message_writers() -> set[Any]:
    """Libraries such as transformers add methods to the class of loggers."""
    levels = ("debug", "info", "warn", "error")
    methods = [x for name, x in vars(logging.Logger).items() if name.startswith(levels)]
    return {print, warnings.warn, *methods}


def _is_fixed_message(writer: Any, args: Any, kwargs: Any) -> bool:
    return not kwargs and all(argument.is_python_constant() for argument in args)


def _skips(check: Any, chosen: types.CodeType, code: Any, *args: Any, **kwargs: Any) -> Any:
    return code is not chosen and check(code, *args, **kwargs)


@contextlib.contextmanager
def strictly(code: types.CodeType) -> Iterator[Breaks]:
    """Dynamo compiles one frame at a time, so under its lock no other compile sees these."""
    config: Any = torch._dynamo.config
    breaks = Breaks()
    with (
        torch._dynamo.convert_frame.compile_lock,
        mock.patch.object(trace_rules, "check", functools.partial(_skips, trace_rules.check, code)),
        mock.patch.object(torch._dynamo.utils, "warn_once"),  # Its advice is for torch.compile.
        config.patch({name: value for name, value in _SETTINGS.items() if hasattr(config, name)}),
        # A fixed message is written after the graph has run, and does not end it.
        config.patch(reorderable_logging_functions=_message_writers()),
        mock.patch.object(DebuggingVariable, "can_reorder_logs", staticmethod(_is_fixed_message)),
        _noting(exc.Unsupported, breaks),
        _noting(exc.UserError, breaks),
        mock.patch.object(variables.TensorVariable, "_method_register_hook", _leave_hook_to_python),
        # Dynamo would turn some of `random`'s draws into tensors, and keep others as constants.
        mock.patch.object(variables.RandomVariable, "is_supported_random_obj", return_value=False),
        mock.patch.object(
            variables.UserDefinedObjectVariable, "_supported_random_functions", return_value=set()
        ),
    ):
        yield breaks

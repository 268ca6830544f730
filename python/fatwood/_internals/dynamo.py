"""Dynamo: its frames and cache, the parts of it that the wrapper replaces, and its graphs."""

import inspect
import re
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._C._dynamo import eval_frame as native
from torch._dynamo import config, exc, output_graph, side_effects, trace_rules, utils, variables
from torch._dynamo.guards import DeletedGuardManagerWrapper, GuardManagerWrapper
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator, InstructionTranslatorBase
from torch._dynamo.types import ConvertFrameReturn, GuardedCode
from torch._dynamo.variables import builder, functions, higher_order_ops, misc, nn_module
from torch.fx import GraphModule, Node

from fatwood._internals import Slot, names_in

# Frames and the cache.

Unsupported = exc.Unsupported
ERRORS = (exc.Unsupported, exc.UserError)
compile_lock = torch._dynamo.convert_frame.compile_lock
# Dynamo follows this attribute from callback to callback, to tell caches apart.
(INNER_CALLBACK,) = names_in(torch._dynamo.eval_frame, "_torchdynamo_orig_backend")


def context_for(backend: Callable[..., Any], wrap: Callable[[Any], Any]) -> Any:
    """As `torch.compile` makes, but with its own cache, and with no change to the rest of torch.

    `wrap` gets the callback that compiles a frame, and returns the one to use.
    """
    can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
    optimize: Any = torch._dynamo.optimize
    # Among other things, that patch turns off the checks in torch.distributions.
    unpatched = mock.patch.object(*Slot(torch._dynamo.eval_frame.TorchPatcher, "patch"))
    with compile_lock, unpatched:
        context = optimize(backend, **({"isolate_recompiles": True} if can_isolate else {}))
    (name,) = names_in(torch._dynamo.eval_frame.OptimizeContext, "callback")
    setattr(context, name, wrap(getattr(context, name, None)))  # It has none if Dynamo is off.
    return context


def skips(code: types.CodeType) -> bool:
    """Whether it is in one of the files, such as torch's, at which Dynamo does not start."""
    return trace_rules.check(code)


def in_python(with_callees: bool) -> ConvertFrameReturn:
    """For this call alone. Otherwise Dynamo marks the code, for everyone and for good."""
    skip, default = native._FrameAction.SKIP, native._FrameAction.DEFAULT
    strategy = native._FrameExecStrategy(skip, skip if with_callees else default)
    return ConvertFrameReturn(strategy, apply_to_code=False)


def guard_of(result: ConvertFrameReturn) -> Any:
    """None if the frame was not compiled."""
    code: GuardedCode | None = result.guarded_code
    return code and code.guard_manager


def marks_code(result: ConvertFrameReturn) -> bool:
    return result.apply_to_code


def skips_callees(result: ConvertFrameReturn) -> bool:
    strategy: native._FrameExecStrategy = result.frame_exec_strategy
    return strategy.recursive_action == native._FrameAction.SKIP


def forget(guard: GuardManagerWrapper, reason: str) -> None:
    """Drops the compiled frame that `guard` stands before."""
    if hasattr(native, "_invalidate_cache_entry"):
        native._invalidate_cache_entry(guard, DeletedGuardManagerWrapper(reason))
    else:
        names = names_in(GuardManagerWrapper, "extra_state", "cache_entry")
        state, entry = (getattr(guard, name) for name in names)
        if state is not None and entry is not None:
            state.invalidate(entry, DeletedGuardManagerWrapper(reason))


def stack_of(error: exc.Unsupported) -> list[traceback.FrameSummary]:
    """The model's own, and not Dynamo's. Empty while the error is half made."""
    (name,) = names_in(exc.Unsupported, "real_stack")
    return getattr(error, name, None) or []


# Settings.

EXACT_SETTINGS = {
    # Shortcuts that leave something unguarded.
    Slot(config, "skip_nnmodule_hook_guards"): False,
    Slot(config, "skip_no_tensor_aliasing_guards_on_parameters"): False,
    Slot(config, "skip_tensor_guards_with_matching_dict_tags"): False,
    Slot(config, "skip_guards_on_constant_func_defaults"): False,
    Slot(config, "assume_dunder_attributes_remain_unchanged"): False,
    Slot(config, "use_recursive_dict_tags_for_guards"): False,
    Slot(config, "guard_nn_modules"): True,
    Slot(config, "skip_fwd_side_effects_in_bwd_under_checkpoint"): False,
    # Imitations, with other random numbers, roundings or exceptions than the real thing.
    Slot(config, "trace_numpy"): False,
    Slot(config, "enable_dynamo_decompositions"): False,
    Slot(config, "rewrite_assert_with_torch_assert"): False,
    # It would lose the deferred messages of the outer frames.
    Slot(config, "nested_graph_breaks"): False,
    # What a program can hold, and so need neither end a graph nor be captured for each value.
    Slot(config, "allow_rnn"): True,
    Slot(config, "allow_unspec_int_on_nn_module"): True,
    Slot(config, "capture_scalar_outputs"): True,
    Slot(config, "capture_dynamic_output_shape_ops"): True,
    Slot(config, "specialize_float"): False,
    Slot(config, "optimize_ddp"): False,
    # Dynamo's limits count what all wrappers have compiled. Each wrapper has its own.
    Slot(config, "recompile_limit"): sys.maxsize,
    Slot(config, "accumulated_recompile_limit"): sys.maxsize,
    Slot(config, "suppress_errors"): False,
}
DEFERRED_WRITERS = Slot(config, "reorderable_logging_functions")


def configured(settings: dict[Slot, Any]) -> Any:
    """A context with these settings."""
    return config.patch({slot.name: value for slot, value in settings.items()})


# What the wrapper replaces, and what the replacements read of their arguments.

CACHED_CALL = Slot(functions.WrapperUserFunctionVariable, "call_function")
FUNCTION_CALL = Slot(misc.AutogradFunctionVariable, "call_apply")
HOOK_REGISTRATION = Slot(variables.TensorVariable, "_method_register_hook")
ITEM_LOOKUP = Slot(variables.ConstDictVariable, "getitem_const_raise_exception_if_absent")
LIST_METHOD = Slot(variables.ListVariable, "call_method")
LOGGER_METHOD = Slot(misc.LoggingLoggerVariable, "call_method")
MODULE_LOOKUP = Slot(nn_module.UnspecializedNNModuleVariable, "manually_trace_nn_module_getattr")
RANDOM_FUNCTIONS = Slot(variables.UserDefinedObjectVariable, "_supported_random_functions")
RANDOM_OBJECT_TEST = Slot(misc.RandomVariable, "is_supported_random_obj")
RUN_NODE = Slot(utils, "run_node")
SKIP_TEST = Slot(trace_rules, "check")
WARN_ONCE = Slot(utils, "warn_once")
WRITER_CALL = Slot(misc.DebuggingVariable, "call_function")


def class_of(function: misc.AutogradFunctionVariable) -> Any:
    return function.fn_cls


def wrapper_of(function: functions.WrapperUserFunctionVariable) -> Any:
    return function.wrapper_obj


def defer_message(
    writer: misc.DebuggingVariable, frame: InstructionTranslator, args: Any, kwargs: Any
) -> Any:
    """Replaces WRITER_CALL, which loses the messages of every frame but the outermost."""
    output: output_graph.OutputGraph = frame.output
    # An inner graph, such as a checkpoint's, may run in the backward pass.
    if kwargs or not all(map(_is_fixed, args)) or not output.is_root_tracer():
        raise Unsupported("This message cannot wait until the graph has run.")
    outermost: InstructionTranslatorBase = output.root_tx
    outermost.debug_locals.append((writer, list(args)))
    return variables.ConstantVariable.create(None)


def _is_fixed(variable: variables.VariableTracker) -> bool:
    """A list of constants is not: it may change before the message is written."""
    try:
        hash(variable.as_python_constant())
    except (NotImplementedError, TypeError):
        return False
    return True


def with_deferral(call_method: Callable[..., Any]) -> Callable[..., Any]:
    """Has LOGGER_METHOD heed DEFERRED_WRITERS, which that of torch 2.11 does not."""

    def call(logger: misc.LoggingLoggerVariable, frame: Any, name: str, *given: Any) -> Any:
        method = getattr(logger.value, name, None)
        function = getattr(method, "__func__", None)
        is_ignored = not {method, function}.isdisjoint(config.ignore_logging_functions)
        if is_ignored or not logger.source or function not in DEFERRED_WRITERS.get():
            return call_method(logger, frame, name, *given)
        writer = misc.DebuggingVariable(method, source=AttrSource(logger.source, name))
        return defer_message(writer, frame, *given)

    return call


def list_behind(variable: variables.ListVariable, frame: InstructionTranslator) -> Any:
    """The real list, or None if the frame has made it."""
    if not variable.source:
        return None
    output: output_graph.OutputGraph = frame.output
    effects: side_effects.SideEffects = output.side_effects
    known = effects.id_to_variable
    return next((real for real in effects.keepalive if known.get(id(real)) is variable), None)


def is_outermost(frame: InstructionTranslator) -> bool:
    output: output_graph.OutputGraph = frame.output
    return frame is output.root_tx


# Graphs. The patterns are for the names of nodes' functions.

(SETS_GRAD_MODE,) = names_in(torch._C, "_set_grad_enabled")
(CHECKPOINT,) = names_in(torch._higher_order_ops.wrap, "tag_activation_checkpoint")
# These set the thread's state, in pairs around the nodes that they apply to.
CONTEXTS = re.compile(
    r"_set_(fwd_)?grad_enabled|_(enter|exit)_(autocast|dual_level)|set_autocast_\w+"
    r"|clear_autocast_cache|\w+_(in|de)crement_nesting|_saved_tensors_hooks_(dis|en)able"
    r"|set_inplace_requires_grad_allowed|(push|pop)_dynamic_layer_stack|lazy_load_decompositions"
)
# These have no result, and a trace keeps all that they do.
STATEMENTS = re.compile(r"_check\w*|_assert\w*|_foreach_\w+_|_log_api_usage_once|__setitem__")

_EXAMPLE, _ARGUMENT, _SOURCE, _REASON = names_in(
    output_graph, "example_value", "grapharg", "_dynamo_source", "compile_subgraph_reason"
)
(_CHECKPOINT_CONTEXT,) = names_in(higher_order_ops, "_checkpoint_context_fn")


def example_of(node: Node) -> Any:
    """The node's value in Dynamo's own trace."""
    return node.meta.get(_EXAMPLE)


def passes_float_as_tensor(placeholder: Node) -> bool:
    """Dynamo does so with a float that changes, and says so only while it compiles."""
    argument: builder.GraphArg | None = placeholder.meta.get(_ARGUMENT)
    return argument is not None and argument.pass_arg_as_tensor and not argument.is_tensor


def path_of(node: Node) -> str:
    """Where Dynamo found an input, such as "L['self']._modules['layers']"."""
    source: torch._guards.Source | None = getattr(node, _SOURCE, None)
    return source.name if source else node.name


def is_argument(node: Node) -> bool:
    """Whether Dynamo found it among the frame's arguments, and not in a module or a global."""
    source: torch._guards.Source | None = getattr(node, _SOURCE, None)
    return source is None or source.guard_source is torch._guards.GuardSource.LOCAL


def ends_frame(module: GraphModule) -> bool:
    """Whether the frame returns after this graph, and has not been broken there."""
    reason: output_graph.GraphCompileReason | None = getattr(module, _REASON, None)
    return reason is not None and not reason.graph_break


def checkpoint_context_of(body: GraphModule) -> Any:
    return body.meta.get(_CHECKPOINT_CONTEXT)

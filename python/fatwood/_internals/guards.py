"""Guards on what Dynamo takes for granted."""

import functools
import inspect
import types
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.side_effects import SideEffects
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import ConstDictVariable, UnspecializedNNModuleVariable
from torch._guards import TracingContext

from fatwood._internals import eager, names_in

_GLOBAL_HOOKS = names_in(
    torch.nn.modules.module,
    "_global_backward_hooks",
    "_global_backward_pre_hooks",
    "_global_forward_hooks",
    "_global_forward_pre_hooks",
)


def add_for_key(mapping: ConstDictVariable, frame: Any, key: Any) -> None:
    """Dynamo assumes that a key which raises KeyError stays missing, as in `os.environ.get`."""
    if hasattr(ConstDictVariable, "_lookup_key"):
        pass  # These versions add the guard themselves.
    elif key not in mapping:
        mapping.install_dict_contains_guard(frame, [key])  # type: ignore[arg-type]


def add_for_attribute(module: UnspecializedNNModuleVariable, frame: Any, name: str) -> None:
    """The same, for a module's attribute that raises AttributeError."""
    holders = [vars(module.value).get(kind, ()) for kind in eager.MODULE_DICTS]
    if not module.source or any(name in holder for holder in holders):
        return
    if "attr" in inspect.signature(GuardBuilder.HASATTR).parameters:
        install_guard(module.source.make_guard(functools.partial(GuardBuilder.HASATTR, attr=name)))
    else:  # Torch 2.11 takes the name from the source.
        install_guard(AttrSource(module.source, name).make_guard(GuardBuilder.HASATTR))


def add_for_hooks_and_methods() -> None:
    """To the frame that Dynamo is compiling, if there is one."""
    context: TracingContext | None = TracingContext.try_get()
    try:
        frame: InstructionTranslator = InstructionTranslator.current_tx()
    except AttributeError:
        return
    if not (context and frame):
        return

    holders = [
        guard.originating_source
        for guard in context.guards_context.dynamo_guards
        if guard.create_fn is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT
    ]
    scope = frame.import_source("torch.nn.modules.module")
    for source in [*holders, *(AttrSource(scope, name) for name in _GLOBAL_HOOKS)]:
        install_guard(source.make_guard(GuardBuilder.SEQUENCE_LENGTH))

    traced = set(context.traced_code)
    output: OutputGraph = frame.output
    effects: SideEffects = output.side_effects
    for kind in set(map(type, effects.keepalive)):  # All that the frame has read.
        methods = {name: x for base in reversed(kind.__mro__) for name, x in vars(base).items()}
        for name, method in methods.items():
            if isinstance(method, types.FunctionType) and method.__code__ in traced:
                source = GlobalSource(output.install_global_by_id("__fatwood_class", kind))
                install_guard(AttrSource(source, name).make_guard(GuardBuilder.CLOSURE_MATCH))

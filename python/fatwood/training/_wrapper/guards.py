"""Guards on what Dynamo takes for granted."""

import functools
import types
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslator

_GLOBAL_HOOKS = [
    f"_global_{kind}_hooks" for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def add_for_key(mapping: Any, frame: Any, key: Any) -> None:
    """Dynamo assumes that a key which raises KeyError stays missing, as in `os.environ.get`."""
    if key not in mapping:
        mapping.install_dict_contains_guard(frame, [key])


def add_for_attribute(module: Any, frame: Any, name: str) -> None:
    """The same, for a module's attribute that raises AttributeError."""
    holders = [vars(module.value).get(kind, ()) for kind in ("_parameters", "_buffers", "_modules")]
    if module.source and not any(name in holder for holder in holders):
        install_guard(module.source.make_guard(functools.partial(GuardBuilder.HASATTR, attr=name)))


def add_for_hooks_and_methods() -> None:
    """To the frame that Dynamo is compiling, if there is one."""
    context = torch._guards.TracingContext.try_get()
    try:
        frame: Any = InstructionTranslator.current_tx()
    except AttributeError:
        frame = None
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
    for kind in set(map(type, frame.output.side_effects.keepalive)):  # All that the frame has read.
        methods = {name: x for base in reversed(kind.__mro__) for name, x in vars(base).items()}
        for name, method in methods.items():
            if isinstance(method, types.FunctionType) and method.__code__ in traced:
                source = GlobalSource(frame.output.install_global_by_id("__fatwood_class", kind))
                install_guard(AttrSource(source, name).make_guard(GuardBuilder.CLOSURE_MATCH))

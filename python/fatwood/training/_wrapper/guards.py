"""Guards on what Dynamo takes for granted: modules' hooks, and the methods of their classes."""

import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslator

_GLOBAL_HOOKS = [
    f"_global_{kind}_hooks" for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def _classes_in(module: torch.fx.GraphModule) -> Iterator[type]:
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            yield from (kind for _, kind in (node.meta.get("nn_module_stack") or {}).values())


def add_for(module: torch.fx.GraphModule) -> None:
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
    own = [type(value) for value in frame.f_locals.values() if isinstance(value, torch.nn.Module)]
    for kind in {*own, *(kind for kind in _classes_in(module) if isinstance(kind, type))}:
        source = GlobalSource(frame.output.install_global_by_id("__fatwood_class", kind))
        methods = {name: x for base in reversed(kind.__mro__) for name, x in vars(base).items()}
        for name, method in methods.items():
            if isinstance(method, types.FunctionType) and method.__code__ in traced:
                install_guard(AttrSource(source, name).make_guard(GuardBuilder.CLOSURE_MATCH))

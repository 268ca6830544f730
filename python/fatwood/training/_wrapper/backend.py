"""`torch.compile(model, backend="fatwood")`. Torch finds it through an entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fatwood import _build
from fatwood._internals import dynamo, guards
from fatwood.training._wrapper import nodes, pieces
from fatwood.training._wrapper.policy import Options, Policy


def function_for(module: torch.fx.GraphModule, policy: Policy) -> Callable[..., Any]:
    guards.add_for_hooks_and_methods()
    nodes.mark_wrapped_floats(module.graph)
    return pieces.function_for(module, policy, dynamo.ends_frame(module))


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are TorchModule's keywords."""
    _build.require_interop('torch.compile(backend="fatwood")')
    policy = Policy("GraphModule", Options(**options or {}))
    function = function_for(module, policy)

    def run(*args: Any) -> Any:
        outputs = function(*args)
        policy.warn(stacklevel=3)
        return outputs

    return run

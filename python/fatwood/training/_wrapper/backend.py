"""`torch.compile(model, backend="fatwood")`. Torch finds it through an entry point."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fatwood import _build
from fatwood.training._wrapper.runner import Options, Runner


def _read_sizes_from_tensors(graph: torch.fx.Graph) -> list[bool]:
    """Dynamo passes varying sizes as numbers, which capture would fix. Tells which inputs stay."""
    inputs = [(node, node.meta.get("example_value")) for node in graph.find_nodes(op="placeholder")]
    sources = {
        str(size): (node, axis)
        for node, example in inputs
        if isinstance(example, torch.Tensor)
        for axis, size in enumerate(example.shape)
    }
    first = next(node for node in graph.nodes if node.op != "placeholder")
    kept = [not (isinstance(x, torch.SymInt) and str(x) in sources) for _, x in inputs]
    for (node, example), stays in zip(inputs, kept, strict=True):
        if not stays:
            with graph.inserting_before(first):
                node.replace_all_uses_with(graph.call_method("size", sources[str(example)]))
            graph.erase_node(node)
    return kept


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are TorchModule's keywords."""
    _build.require_interop('torch.compile(backend="fatwood")')
    graph = copy.deepcopy(module.graph)
    kept = _read_sizes_from_tensors(graph)
    runner = Runner(torch.fx.GraphModule(module, graph), Options(**options or {}))
    return lambda *args: runner(tuple(x for x, stays in zip(args, kept, strict=True) if stays), {})

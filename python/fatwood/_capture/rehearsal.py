"""Traces a second call of a model whose first one changed something in Python."""

from collections.abc import Callable
from typing import Any

import torch

from fatwood._capture import twin
from fatwood._capture.digest import Digest
from fatwood._capture.errors import CaptureError
from fatwood._capture.modes import is_traced
from fatwood._capture.state import Watch
from fatwood._capture.tracer import Tracer
from fatwood._graph import Builder
from fatwood._internals.eager import tree_leaves


def check(
    graph: Builder, tracer: Tracer, watch: Watch, result: Any, again: Callable[[], Any]
) -> None:
    """Refuses the model unless `again` does what the call in `graph` did, and leaves what it left.

    The graph is of no further use afterwards.
    """
    stage = graph.stage
    weights = {weight.value for weight in graph.weights}

    def take_outputs(returned: Any) -> list[Any]:
        leaves = tree_leaves(returned)
        named, stage.outputs = [output.value for output in stage.outputs], []
        values = [*named, *map(tracer.value_of, filter(torch.is_tensor, leaves))]
        return [*values, *(x for x in leaves if isinstance(x, twin.PLAIN))]

    def of_an_earlier_call(tensor: torch.Tensor) -> torch.Tensor:
        """One that the second call cannot mistake for what it has computed itself."""
        value = tracer.value_of(tensor) if is_traced(tensor) else None
        if not value or value in weights or not so_far.varies(value):
            return tensor
        return tracer.stand_ins.unknown(tensor.shape, tensor.dtype, tensor.device)

    end, outputs = len(stage.nodes), take_outputs(result)
    (so_far := Digest(graph.build())).of(stage.nodes, [])
    watch.replace_tensors(of_an_earlier_call)
    left = watch.changes()
    suspects = [*sorted(left, key=watch.is_only_written), *watch.clocks()]
    try:
        later_outputs = take_outputs(again())
    except CaptureError as error:
        raise watch.refusal(suspects) from error
    # The second call sees plain numbers where the first one went on to fix a size.
    solved = {symbol: tracer.solve(symbol) for symbol in so_far.given_sizes}
    now, digest = watch.changes(), Digest(graph.build(), solved)
    moving = [path for path in left | now if left.get(path) != now.get(path)]
    if moving := [path for path in moving if not watch.is_only_written(path)]:
        raise watch.refusal(moving)
    if digest.of(stage.nodes[:end], outputs) != digest.of(stage.nodes[end:], later_outputs):
        raise watch.refusal(suspects)

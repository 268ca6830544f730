"""Lowers a training step's peak memory, by computing forward results again in the backward stage.

`replays` finds what can be computed again, `choices` lists sets of results to let go of, and
`footprint` asks the executor what each would take.
"""

import warnings
from collections.abc import Sequence

from fatwood._graph import Graph
from fatwood._passes.memory import choices, copies
from fatwood._passes.memory.footprint import Footprint, Step, is_counted
from fatwood._passes.memory.replays import Replays, undo
from fatwood._passes.memory.sizes import Sizes

__all__ = ["Step", "fit", "undo"]

# With no limit: the share of a step's time that may be spent, and the bytes that make it worth it.
FREE_SHARE = 0.015
LEAST_GAIN = 16 << 20


def fit(graph: Graph, step: Step, recomputes_freely: bool = True) -> Graph:
    """Raises ValueError if no graph that it finds keeps to the step's limit."""
    if step.limit is None and not recomputes_freely:
        return graph
    sizes = Sizes(graph, step.input_shapes)
    if step.limit is None and sum(map(sizes.bytes_of, graph.defined_at)) < LEAST_GAIN:
        return graph
    replays = Replays(copies.make_explicit(graph, sizes), sizes)
    if step.limit is None:
        options = choices.options(replays, step.on_cpu, FREE_SHARE)
        is_worth_it = options[0].peak - options[-1].peak >= LEAST_GAIN
        return replays.graph_keeping(options[-1].kept) if is_worth_it else replays.graph
    if unknown := next((node for node in graph.nodes if not is_counted(node, sizes)), None):
        warnings.warn(
            "memory_limit leaves out tensors whose sizes are known only as a step runs, first at "
            f"{unknown.op} ({unknown.source or 'in the model'}). Leave room for them.",
            stacklevel=5,
        )
    return _within(step.limit, choices.options(replays, step.on_cpu), replays, step)


def _within(limit: int, options: Sequence[choices.Option], replays: Replays, step: Step) -> Graph:
    """An option takes the same bytes whatever the limit, so the least that is named is exact."""
    footprint = Footprint(replays.graph, replays.sizes, step)
    measured: dict[choices.Option, int] = {}

    def graph_for(option: choices.Option) -> Graph:
        graph = replays.graph_keeping(option.kept).with_settings(keeps_to_plan=True)
        measured[option] = footprint.held + max(option.peak, footprint.working(graph).peak)
        return graph

    for option in options:
        if footprint.held + option.peak <= limit:
            graph = graph_for(option)
            if measured[option] <= limit:
                return graph
    for option in reversed(options):
        may_be_least = not measured or footprint.held + option.peak < min(measured.values())
        if may_be_least and option not in measured:
            graph_for(option)
    least = min(measured.values())
    raise ValueError(
        f"The least memory_limit that would do is {least} bytes, and it is {limit}. With the "
        f"examples' sizes, weights, moments and inputs take {footprint.held} bytes, and gradients "
        "and activations the rest. Raise the limit, give a smaller batch, or train fewer weights."
    )

"""Groups elementwise nodes of one shape into calls of fatwood::fused.

A group runs where its last node stood. So it stays open only until another node reads one of its
results, or changes one of its inputs.
"""

import collections
import itertools
from dataclasses import dataclass, field, replace

from fatwood._graph import Graph, Node, Place, Value, as_sizes, flattened, values_in
from fatwood._graph.aliases import Memory
from fatwood._graph.code import FUSED
from fatwood._passes import copies, elementwise
from fatwood._passes.elementwise import Step

# Within the limits of csrc/fusion/code.h, with room for rounding.
MAX_STEPS, MAX_INPUTS, MAX_SCALARS = 16, 16, 24


def _step_of(time: int, result: Value, graph: Graph) -> Step | None:
    node = graph.nodes[time]
    is_bound = graph.strides_matter_until.get(graph.aliases.memory(result), -1) > time
    return None if is_bound or graph.touches_host(node) else elementwise.match(node, result)


def _pure_step(time: int, graph: Graph) -> Step | None:
    if time < 0 or graph.nodes[time].writes:
        return None
    results = flattened(graph.nodes[time].results)
    is_single = len(results) == 1 and isinstance(results[0], Value)
    return _step_of(time, results[0], graph) if is_single else None


def loosen(graph: Graph) -> Graph:
    """Removes two obstacles: writes in place that nothing else sees, and reads of a shape alone."""
    aliases, numbers, times = graph.aliases, graph.unused_numbers(), itertools.count()
    sharing = collections.defaultdict(list)
    for value in graph.defined_at:
        sharing[aliases.memory(value)].append(value)
    latest: dict[Value, Value] = {}

    def is_unseen(target: Value, time: int) -> bool:
        memory, types = aliases.memory(target), {value.dtype for value in graph.nodes[time].reads}
        return (
            memory not in aliases.given
            and not any(dtype != target.dtype and dtype.is_floating_point for dtype in types)
            and not any(
                graph.defined_at[other] < time < graph.last_read.get(other, -1)
                for other in sharing[memory]
                if other is not target
            )
            and _step_of(time, target, graph) is not None
        )

    def loosened(original: Node) -> Node:
        time, node = next(times), original.reading(latest)
        base, dot, overload = node.op.partition(".")
        if base.endswith("_") and len(original.writes) == 1:
            if is_unseen(target := original.writes[0], time):
                latest[target] = replace(target, number=next(numbers))
                return replace(node, op=base[:-1] + dot + overload, results=[latest[target]])
        # Dropout's mask. Its shape is known, so the ops before it can join those after it.
        elif base == "aten::empty_like":
            (like,), (result,) = values_in(original.args), node.defines
            is_bound = aliases.memory(result) in graph.strides_matter_until
            if _pure_step(graph.defined_at[like], graph) and not (
                is_bound or graph.touches_host(original)
            ):
                sizes = as_sizes(result.shape)
                options = {"dtype": result.dtype, "device": Place.MAIN}
                return replace(node, op="aten::empty.memory_format", args=[sizes], kwargs=options)
        return node

    stages = [
        replace(stage, nodes=list(map(loosened, stage.nodes))).returning(latest)
        for stage in graph.stages
    ]
    return copies.drop(replace(graph, stages=stages))


@dataclass(eq=False)
class _Group:
    steps: dict[int, Step] = field(default_factory=dict)  # By time.

    def ordered(self) -> list[Step]:
        return [self.steps[time] for time in sorted(self.steps)]

    def fits(self) -> bool:
        steps = self.ordered()
        return (
            len(steps) <= MAX_STEPS
            and len(elementwise.inputs_of(steps)) <= MAX_INPUTS
            and len(elementwise.scalars_of(steps)) <= MAX_SCALARS
        )


def _find_groups(times: range, graph: Graph) -> dict[int, _Group]:
    """By the time of each node that is in one."""
    aliases = graph.aliases
    groups: dict[int, _Group] = {}
    closed: set[_Group] = set()
    readers: dict[Memory, list[int]] = collections.defaultdict(list)
    for time in times:
        node = graph.nodes[time]
        found = dict.fromkeys(groups.get(graph.defined_at.get(value, -1)) for value in node.reads)
        producers = [group for group in found if group and group not in closed]
        if step := _pure_step(time, graph):
            group = _Group({time: step})
            for producer in producers:
                joined = _Group(group.steps | producer.steps)
                if producer.ordered()[0].result.shape == step.result.shape and joined.fits():
                    group = joined
            groups.update(dict.fromkeys(group.steps, group))
            for memory in aliases.memories(values_in(step.operands)) & aliases.changed:
                readers[memory].append(time)
        closed.update(producers)
        for memory in aliases.changed_by(node):
            closed.update(groups[reader] for reader in readers.pop(memory, ()))
    return groups


def _fused_node(group: _Group, read_at: dict[Value, set[float]]) -> Node:
    steps = group.ordered()
    results = [step.result for step in steps]
    stored = [value for value in results if read_at[value] - group.steps.keys()] or results[-1:]
    inputs, scalars = elementwise.inputs_of(steps), list(elementwise.scalars_of(steps).values())
    args = [inputs, scalars, elementwise.code_for(steps, inputs, stored)]
    origin = next((x.node for x in steps if x.node.source or x.node.module), steps[0].node)
    return Node(FUSED, args, [stored], source=origin.source, module=origin.module)


def fuse(graph: Graph) -> Graph:
    """`loosen` comes first."""
    read_at: dict[Value, set[float]] = collections.defaultdict(set)
    for time, node in enumerate(graph.nodes):
        for value in node.reads:
            read_at[value].add(time)
    for value, last in graph.last_read.items():
        read_at[value].add(last)

    stages, first = [], 0
    for stage in graph.stages:
        times = range(first, first := first + len(stage.nodes))
        groups = _find_groups(times, graph)
        nodes = [
            _fused_node(groups[time], read_at) if time in groups else graph.nodes[time]
            for time in times
            if time not in groups or time == max(groups[time].steps)
        ]
        stages.append(replace(stage, nodes=nodes))
    return replace(graph, stages=stages)

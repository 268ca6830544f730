"""Groups elementwise nodes of one shape into calls of fatwood::fused.

A group runs where its last node stood. So it stays open only until another node reads one of its
results, or changes one of its inputs.
"""

import collections
import itertools
from dataclasses import dataclass, field

from fatwood._passes import elementwise
from fatwood._passes.analysis import (
    Analysis,
    Draft,
    Json,
    operands,
    renamed,
    values_in,
    written_by,
)
from fatwood._passes.elementwise import Step

# Within the limits of csrc/fusion/code.h, with room for rounding.
MAX_STEPS, MAX_INPUTS, MAX_SCALARS = 16, 16, 24


def _step_of(node: Json, result: Json, time: int, facts: Analysis) -> Step | None:
    is_bound = facts.strides_matter_until.get(facts.memory(result["value"]), -1) > time
    return (
        None
        if is_bound or facts.touches_host(node)
        else elementwise.match(node, result, facts.bindings)
    )


def _pure_step(time: int, facts: Analysis) -> Step | None:
    node = facts.nodes[time] if time >= 0 else {}
    results = node.get("results", ())
    is_single = len(results) == 1 and isinstance(results[0], dict) and "value" in results[0]
    return _step_of(node, results[0], time, facts) if is_single and not written_by(node) else None


def _loosen(draft: Draft) -> Draft:
    """Removes two obstacles: writes in place that nothing else sees, and reads of a shape alone."""
    facts = Analysis(draft.json)
    sharing = collections.defaultdict(list)
    for value in facts.bindings:
        sharing[facts.memory(value)].append(value)
    numbers = itertools.count(max(facts.bindings, default=0) + 1)
    names: dict[int, int] = {}
    times = itertools.count()

    def is_unseen(node: Json, target: int, time: int) -> bool:
        memory, own = facts.memory(target), facts.bindings[target]["type"]
        types = {facts.bindings[value]["type"] for value in values_in(operands(node))}
        return (
            memory not in facts.given
            and not any(each != own and "float" in each for each in types)
            and not any(
                facts.defined_at[other] < time < facts.last_read.get(other, -1)
                for other in sharing[memory]
                if other != target
            )
            and _step_of(node, facts.bindings[target], time, facts) is not None
        )

    def loosened(original: Json) -> Json:
        time = next(times)
        node: Json = renamed(original, names)
        base, dot, overload = node.get("op", "").partition(".")
        if base.endswith("_") and len(targets := written_by(original)) == 1:
            if is_unseen(original, targets[0], time):
                names[targets[0]] = next(numbers)
                result = facts.bindings[targets[0]] | {"value": names[targets[0]]}
                return node | {"op": base[:-1] + dot + overload, "results": [result]}
        # Dropout's mask. Its shape is known, so the ops before it can join those after it.
        elif base == "aten::empty_like":
            (like,), (result,) = values_in(original["args"]), node["results"]
            is_bound = facts.memory(result["value"]) in facts.strides_matter_until
            if _pure_step(facts.defined_at[like], facts) and not (
                is_bound or facts.touches_host(original)
            ):
                sizes = [n if isinstance(n, int) else {"size": n} for n in result["shape"]]
                options = {"dtype": {"dtype": result["type"]}, "device": {"device": "main"}}
                return node | {
                    "op": "aten::empty.memory_format",
                    "args": [sizes],
                    "kwargs": options,
                }
        return node

    return draft.with_stages(
        [
            stage
            | {"nodes": list(map(loosened, stage["nodes"]))}
            | {"outputs": renamed(stage["outputs"], names)}
            for stage in draft.json["stages"]
        ]
    )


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


def _find_groups(times: range, facts: Analysis) -> dict[int, _Group]:
    """By the time of each node that is in one."""
    groups: dict[int, _Group] = {}
    closed: set[_Group] = set()
    readers: dict[int, list[int]] = collections.defaultdict(list)  # Times, by memory.
    for time in times:
        node = facts.nodes[time]
        made_at = (facts.defined_at[value] for value in values_in(operands(node)))
        producers = [
            g for g in dict.fromkeys(groups.get(t) for t in made_at) if g and g not in closed
        ]
        if step := _pure_step(time, facts):
            group = _Group({time: step})
            for producer in producers:
                joined = _Group(group.steps | producer.steps)
                if producer.ordered()[0].result["shape"] == step.result["shape"] and joined.fits():
                    group = joined
            groups.update(dict.fromkeys(group.steps, group))
            for memory in facts.memories(step.operands) & facts.changed:
                readers[memory].append(time)
        closed.update(producers)
        for memory in facts.changed_by(node):
            closed.update(groups[reader] for reader in readers.pop(memory, ()))
    return groups


def _fused_node(group: _Group, read_at: dict[int, set[float]], facts: Analysis) -> Json:
    steps = group.ordered()
    results = [step.result for step in steps]
    stored = [each for each in results if read_at[each["value"]] - group.steps.keys()] or results[
        -1:
    ]
    inputs = elementwise.inputs_of(steps)
    code = elementwise.code_for(steps, inputs, stored, facts.bindings)
    args = [
        [{"value": each} for each in inputs],
        list(elementwise.scalars_of(steps).values()),
        code,
    ]
    origin = next((step.origin for step in steps if step.origin), {})
    return {"op": "fatwood::fused", "args": args, "results": [stored], **origin}


def fuse(draft: Draft) -> Draft:
    draft = _loosen(draft)
    facts = Analysis(draft.json)
    read_at: dict[int, set[float]] = collections.defaultdict(set)
    for time, node in enumerate(facts.nodes):
        for value in values_in(operands(node)):
            read_at[value].add(time)
    for value, last in facts.last_read.items():
        read_at[value].add(last)

    stages, first = [], 0
    for stage in draft.json["stages"]:
        times = range(first, first := first + len(stage["nodes"]))
        groups = _find_groups(times, facts)
        nodes = [
            _fused_node(groups[time], read_at, facts) if time in groups else facts.nodes[time]
            for time in times
            if time not in groups or time == max(groups[time].steps)
        ]
        stages.append(stage | {"nodes": nodes})
    return draft.with_stages(stages)

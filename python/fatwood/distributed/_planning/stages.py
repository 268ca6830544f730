"""Cuts a step into a pipeline's stages, and writes a program for each.

A stage is a run of the forward pass with a run of the backward pass. Autograd undoes the forward
pass in reverse, so for each cut of that there is a cut of the backward pass across which little
has to travel. Any pair of cuts is correct: a value is handed along to wherever it is read.

A stage's forward pass takes the step's inputs and then what arrives. It returns what leaves, or the
step's outputs in the last stage. Its backward pass takes what arrives from the next stage, and
returns terms of its weights' gradients and then what leaves.
"""

import collections
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fatwood._graph import Given, Graph, Node, Output, Value
from fatwood._passes import dead_code
from fatwood._passes.memory.sizes import Sizes
from fatwood.distributed._costs import Costs, Times
from fatwood.distributed._planning.work import Work
from fatwood.distributed._sizes import Symbols, bytes_at

Holders = Mapping[str, Collection[int]]  # The stages that have each weight.

PASSED = "plan/passed/"  # Begins the name of each value that goes from stage to stage.
SENDS_UNDER_WAY = 1  # In each direction, while the stage goes on.

_FORBIDDEN = 2.0**50  # Bytes, for a cut that would leave a changing buffer on both sides.
_MOST_PLACES = 1000  # At which a cut is considered.


def _with_terms_apart(step: Graph) -> Graph:
    """A gradient that is a sum is returned as its terms, so that none travels to be added."""

    def terms_of(value: Value) -> list[Value]:
        node = step.producer(value)
        if not node or node.op != "aten::add.Tensor" or node.arguments["alpha"] != 1:
            return [value]
        alike = [x for x in node.reads if (x.dtype, x.shape) == (value.dtype, value.shape)]
        if len(alike) < 2 or len(step.readers[value]) > (value not in returned):
            return [value]
        return [term for operand in alike for term in terms_of(operand)]

    (forward, backward), returned = step.stages, set(step.returned)
    outputs = [replace(x, value=term) for x in backward.outputs for term in terms_of(x.value)]
    return dead_code.remove(replace(step, stages=[forward, replace(backward, outputs=outputs)]))


class _Uses:
    """Where each value is made or read, as places in the forward pass and in the backward pass."""

    def __init__(self, graph: Graph, example: Symbols) -> None:
        self._example = example
        self.places: dict[Value, tuple[list[int], list[int]]]
        self.places = collections.defaultdict(lambda: ([], []))
        self.lengths = [len(stage.nodes) for stage in graph.stages]
        self._written = {value for node in graph.nodes for value in node.writes}
        for phase, stage in enumerate(graph.stages):
            for place, node in enumerate(stage.nodes):
                for value in [*node.reads, *node.defines]:
                    self.places[value][phase].append(place)
        forward, backward = graph.stages
        for value in forward.returned:
            self.places[value][0].append(self.lengths[0] - 1)
        by_name = {weight.name: weight.value for weight in graph.weights}
        for output in backward.outputs:  # A gradient is best made where its parameter is.
            self.places[by_name[output.name]][1].extend(self.places[output.value][1][:1])
        self.everywhere = {x.value for x in graph.given if x.role in ("input", "constant")}

    def crossing_bytes(self) -> Times:
        """By the first node of the forward pass after a cut, and of the backward pass before it."""
        count, back = self.lengths
        total, steps = 0.0, np.zeros((count + 2, back + 2))

        def spare(size: float, rows: tuple[int, int], columns: tuple[int, int]) -> None:
            np.add.at(steps, np.ix_(rows, columns), [[size, -size], [-size, size]])

        forbidden = np.zeros(count + 1)
        for value, (forward, backward) in self.places.items():
            if value in self.everywhere or not (forward or backward):
                continue
            size = bytes_at(value, self._example) + 1
            total += size
            spare(
                size,
                (max(forward, default=-1) + 1, count + 1),
                (0, min(backward, default=back) + 1),
            )
            spare(
                size,
                (0, min(forward, default=count) + 1),
                (max(backward, default=-1) + 1, back + 1),
            )
            if value in self._written and forward:
                forbidden[min(forward) + 1 : max(forward) + 1] = _FORBIDDEN
        crossing: Times = steps.cumsum(0, out=steps).cumsum(1, out=steps)[:-1, :-1]
        return np.subtract((total + forbidden)[:, None], crossing, out=crossing)


def _cuts(uses: _Uses, seconds: list[Times], count: int, costs: Costs) -> list[tuple[int, int]]:
    """Those that make the slowest stage fastest, with the two ends."""
    crossing = uses.crossing_bytes()
    least, stride = crossing.min(1), -(-len(crossing) // _MOST_PLACES)
    inner = [i + least[:-1][i : i + stride].argmin() for i in range(1, len(least) - 1, stride)]
    forward = np.array([0, *inner, len(least) - 1])
    back = crossing[forward].argmin(1)
    back[0], back[-1] = uses.lengths[1], 0
    link = costs.links[0]
    transfer = link.latency + crossing[forward, back] / link.bandwidth
    transfer[[0, -1]] = 0
    before = seconds[0][forward] - seconds[1][back]
    times = before[None] - before[:, None] + transfer[None] + transfer[:, None]
    working = seconds[0][forward]
    is_stage = (forward[:, None] < forward[None]) & (back[:, None] >= back[None])
    times = np.where(is_stage & (working[None] > working[:, None]), times, np.inf)

    slowest, came_from = times[0], []
    for _ in range(count - 1):
        longer = np.maximum(slowest[:, None], times)
        came_from.append(longer.argmin(0))
        slowest = longer.min(0)
    if slowest[-1] >= _FORBIDDEN / link.bandwidth / 2:
        raise ValueError(f"The step is too short to cut into {count} stages. Use fewer.")
    chosen = [len(forward) - 1]
    for each in reversed(came_from):
        chosen.append(int(each[chosen[-1]]))
    return [(int(forward[i]), int(back[i])) for i in [0, *reversed(chosen)]]


def _cuts_at_weights(step: Graph, count: int, holders: Holders) -> list[tuple[int, int]]:
    """For a step with no backward pass. It moves on when it needs a later stage's weight."""
    names = {weight.value: weight.name for weight in step.weights if weight.name in holders}
    starts = [0]
    for place, node in enumerate(step.nodes):
        read = [names[value] for value in node.reads if value in names]
        able = [s for s in range(len(starts) - 1, count) if all(s in holders[x] for x in read)]
        if not able:
            raise ValueError(
                f"The eval step uses {read} in another order than the training step, so the same "
                "stages cannot run it. Use fd.plan, or evaluate from a checkpoint."
            )
        starts += [place] * (able[0] + 1 - len(starts))
    return [(place, 0) for place in starts + [len(step.nodes)] * (count + 1 - len(starts))]


def _programs(step: Graph, parts: Sequence[Sequence[Node]]) -> list[Graph]:
    """`parts` are the stages' nodes in the order that they run: forward, and then back again."""
    (forward, backward), count = step.stages, len(parts) // 2
    stage_of = [*range(count), *reversed(range(count))]
    made = {value: p for p, part in enumerate(parts) for node in part for value in node.defines}
    read = [{value for node in part for value in node.reads} for part in parts]
    read[count - 1].update(forward.returned)
    # A gradient leaves the step where it is made, or in the first stage if it is a weight itself.
    gradients: list[list[Output]] = [[] for _ in range(count)]
    for output in backward.outputs:
        stage = stage_of[made.get(output.value, 0)]
        gradients[stage].append(output)
        read[-1 - stage].add(output.value)

    arriving: list[set[Value]] = [set() for _ in parts]
    for p, values in enumerate(read):
        for value in values & made.keys():
            # It stays with each stage that it comes to, for the way back.
            stop = next(q for q in range(made[value], p + 1) if stage_of[q] == stage_of[p])
            start = max(q for q in range(stop + 1) if stage_of[q] == stage_of[made[value]])
            for q in range(max(start, made[value]) + 1, stop + 1):
                arriving[q].add(value)

    def inputs(values: set[Value]) -> list[Given]:
        ordered = sorted(values, key=lambda value: value.number)
        return [Given(f"{PASSED}{value.number}", value) for value in ordered]

    def outputs(values: set[Value], go_back: bool = False) -> list[Output]:
        return [Output(given.name, given.value, go_back) for given in inputs(values)]

    programs = []
    for s, (ahead, back) in enumerate((s, 2 * count - 1 - s) for s in range(count)):
        onward = outputs(arriving[ahead + 1]) if s < count - 1 else forward.outputs
        returned = gradients[s] + (outputs(arriving[back + 1], True) if s else [])
        taken = [*forward.inputs, *inputs(arriving[ahead])]
        stages = [
            replace(forward, inputs=taken, nodes=parts[ahead], outputs=onward),
            replace(backward, inputs=inputs(arriving[back]), nodes=parts[back], outputs=returned),
        ]
        names = {output.name for output in gradients[s]}
        names.update(
            x.name for x in step.weights if x.value in read[ahead] or x.value in read[back]
        )
        programs.append(
            replace(step, weights=[x for x in step.weights if x.name in names], stages=stages)
        )
    held = {weight.name for program in programs for weight in program.weights}
    idle = [weight for weight in step.weights if weight.name not in held]
    return [replace(programs[0], weights=[*programs[0].weights, *idle]), *programs[1:]]


def cut(
    step: Graph, count: int, costs: Costs, example: Symbols, holders: Holders | None
) -> list[Graph]:
    """With `holders`, the weights' places decide, and not the balance."""
    step = _with_terms_apart(step)
    passes = [stage.nodes for stage in step.stages]
    if holders is None:
        work = Work(costs, Sizes.at(step, example))
        times = [[0 if node.is_view else work.seconds(node) for node in run] for run in passes]
        cuts = _cuts(_Uses(step, example), [np.cumsum([0, *run]) for run in times], count, costs)
    else:
        cuts = _cuts_at_weights(step, count, holders)
    runs = list(itertools.pairwise(cuts))
    parts = [passes[0][a:b] for (a, _), (b, _) in runs]
    parts += [passes[1][b:a] for (_, a), (_, b) in reversed(runs)]
    programs = _programs(step, parts)
    if holders is None:
        return programs
    return [
        replace(x, weights=[w for w in x.weights if s in holders.get(w.name, [s])])
        for s, x in enumerate(programs)
    ]

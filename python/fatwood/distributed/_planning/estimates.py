"""Estimates the time and the memory of a rank's finished program."""

from collections.abc import Iterable
from typing import NamedTuple

from fatwood._graph import Given, Output, Value
from fatwood._passes.memory.footprint import Footprint, Step
from fatwood._passes.memory.sizes import Sizes
from fatwood.distributed._planning.mesh import Mesh
from fatwood.distributed._planning.overlap import START, WAIT, Overlapped, Transfer
from fatwood.distributed._planning.routes import Hop
from fatwood.distributed._planning.stages import PASSED, SENDS_UNDER_WAY
from fatwood.distributed._planning.work import Work


class Timing(NamedTuple):
    stages: list[float]  # The seconds of each.
    boxing: float  # Those of them that transfers cost.


def _wholes(transfer: Transfer, mesh: Mesh, sizes: Sizes) -> list[tuple[Hop, float]]:
    """With the bytes that all the ranks along the axis have of each tensor, counted once."""
    count = mesh.shape[transfer.hops[0].axis]
    return [
        (hop, sizes.bytes_of(source) * (count if hop.source >= 0 else 1))
        for hop, source in zip(transfer.hops, transfer.sources, strict=True)
    ]


def timing(program: Overlapped, mesh: Mesh, sizes: Sizes, work: Work) -> Timing:
    """Each link carries one transfer at a time, and takes from the work what does not overlap."""
    costs, stages, boxing = mesh.costs, [], 0.0
    for stage in program.graph.stages:
        now, free_at, ends = 0.0, [0.0] * len(mesh.shape), dict[Value, float]()
        for node in stage.nodes:
            now += work.seconds(node)
            before = now
            if node.op == START:
                transfer = program.transfers[node.defines[0]]
                axis, wholes = transfer.hops[0].axis, _wholes(transfer, mesh, sizes)
                link, count = costs.links[axis], mesh.shape[axis]
                received = sum(hop.received(whole, count) for hop, whole in wholes)
                copied = sum(
                    4 * whole if len(wholes) > 1 else hop.copied(whole, count)
                    for hop, whole in wholes
                )
                seconds = link.latency + received / link.bandwidth
                now += copied / costs.memory_bandwidth
                free_at[axis] = max(now, free_at[axis]) + seconds
                ends[node.defines[0]] = free_at[axis] + costs.skew
                now += (1 - costs.overlap) * seconds
            elif node.op == WAIT:
                now = max(now, ends[node.args[0]])
            boxing += now - before
        stages.append(now)
    return Timing(stages, boxing)


def optimizers_room(program: Overlapped, sizes: Sizes) -> int:
    """For its temporaries."""
    footprint = Footprint(program.graph, sizes, Step((), on_cpu=False))
    return footprint.working(program.graph).peak


def peak_bytes(program: Overlapped, mesh: Mesh, sizes: Sizes) -> int:
    """On the fullest rank, without what the optimizer needs."""
    on_cpu, graph = mesh.placement.type == "cpu", program.graph
    if on_cpu:  # The executor is asked for its arena.
        graph = program.for_rank(mesh, mesh.placement._flat[0])
    working = Footprint(graph, sizes, Step((), on_cpu=on_cpu)).working(graph)
    forward, backward = graph.stages

    def passed(ends: Iterable[Given | Output]) -> int:
        return sum(sizes.bytes_of(end.value) for end in ends if end.name.startswith(PASSED))

    held = sum(sizes.bytes_of(given.value) for given in graph.given)
    held += SENDS_UNDER_WAY * passed([*forward.outputs, *backward.outputs])
    waiting = working.waiting + passed(forward.inputs)  # For each of the other micro-batches.
    return held + working.peak + (mesh.under_way - 1) * waiting

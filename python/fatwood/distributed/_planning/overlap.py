"""Makes a start and a wait of each hop between ranks, with as much work between them as it can.

A transfer starts as soon as its source is made, and is waited for only when a node needs its
result. So gradients are added up during the backward pass. One whose source is there from the
first, such as a weight, starts a few transfers ahead of its use. Small ones share a start.
"""

import collections
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from fatwood._graph import Graph, Node, Place, Stage, Value, as_sizes
from fatwood._graph.aliases import Memory
from fatwood._graph.code import FUSED
from fatwood._graph.expressions import Expression
from fatwood.distributed._planning.boxes import BOX, hop_of
from fatwood.distributed._planning.mesh import Mesh
from fatwood.distributed._planning.routes import Hop, bucket_bytes, is_small
from fatwood.distributed._planning.specialising import folded, specialised
from fatwood.distributed._sizes import product

START, WAIT = "fatwood_comm::start", "fatwood_comm::wait"
ADD = "aten::add_.Tensor"  # Of a gradient, to its sum over micro-batches.

# How many transfers run ahead of the ranks' work, and how many behind it. Each holds memory.
_DEPTH = 3

_REORDERING = ("aten::reshape", "aten::t", "aten::transpose.int", "aten::permute")
_CONVERSIONS = (FUSED, "aten::_to_copy", "aten::clone")


@dataclass(eq=False)
class Transfer:
    """Of the boxes in one bucket."""

    hops: list[Hop]
    sources: list[Value]
    results: list[Value]

    def room(self, mesh: Mesh) -> Expression:
        """The elements that csrc/comm/exchange.cpp packs, or receives before it adds them."""
        hop, is_bucket = self.hops[0], len(self.hops) > 1
        sent = hop.collective not in ("all_reduce", "broadcast") and (is_bucket or hop.target > 0)
        received = int(is_bucket or hop.source > 0)
        if hop.collective == "reduce_scatter" and mesh.placement.type == "cpu":
            received += mesh.shape[hop.axis] - 2
        terms = [product([int(sent), *value.shape]) for value in self.sources]
        return folded(("+", *terms, *(product([received, *x.shape]) for x in self.results)))


@dataclass(frozen=True)
class Overlapped:
    """Each start in `graph` lacks its ranks, and has its transfer under its ticket."""

    graph: Graph
    transfers: dict[Value, Transfer]

    def for_rank(self, mesh: Mesh, rank: int) -> Graph:
        lines = [mesh.placement._line(rank, axis) for axis in range(len(mesh.shape))]

        def among(node: Node) -> list[Node]:
            if node.op != START:
                return [node]
            axis = self.transfers[node.defines[0]].hops[0].axis
            return [replace(node, args=[*node.args, lines[axis]])]

        return specialised(self.graph.rewritten(among), mesh.places_of(rank))


def _in_place(graph: Graph) -> dict[Value, Value]:
    """The results of the all-reduces that may write over their sources, with those."""
    found, returned = dict[Value, Value](), set(graph.returned)
    for box in (x for x in graph.nodes if x.op == BOX and not x.args[1]):
        value, (result,) = box.args[0], box.defines
        while hop_of(box).collective == "all_reduce" and len(graph.readers[value]) == 1:
            maker = graph.producer(value)
            if not maker or value in returned:
                break
            if not maker.views:
                source: Value = box.args[0]
                found[result] = found.get(source, source)
            if maker.op not in _REORDERING:
                break
            value = maker.reads[0]
    return found


class _Schedule:
    """Of one stage. Most nodes keep their order, and the loose ones fit in between."""

    def __init__(
        self,
        graph: Graph,
        stage: Stage,
        mesh: Mesh,
        bytes_of: Callable[[Value], int],
        in_place: dict[Value, Value],
        numbers: Iterator[int],
    ) -> None:
        self._graph, self._stage, self._mesh, self._bytes_of = graph, stage, mesh, bytes_of
        self._in_place, self._numbers = in_place, numbers
        self.nodes: list[Node] = []
        self.transfers: dict[Value, Transfer] = {}
        self._done: set[Node] = set()
        self._started: dict[Node, tuple[Node, list[Node]]] = {}  # A box's wait, and its bucket.
        self._buckets: dict[object, list[Node]] = collections.defaultdict(list)
        self._running_ahead: set[Node] = set()  # The first box of each such bucket.
        self._running_behind: collections.deque[Node] = collections.deque()
        self._find_order()
        self._find_loose()

    def _find_order(self) -> None:
        """What each node must follow, and the nodes that read memory which is changed later."""
        memory, makers = self._graph.aliases.memory, dict[Value, Node]()
        writers: dict[Memory, Node] = {}
        readers: dict[Memory, list[Node]] = collections.defaultdict(list)
        self._after: dict[Node, list[Node]] = {}
        self._fixed: set[Node] = set()
        for node in self._stage.nodes:
            read = [x for x in map(memory, node.reads) if x in self._graph.aliases.written]
            earlier = [*map(makers.get, node.reads), *map(writers.get, read)]
            self._after[node] = [*dict.fromkeys(filter(None, earlier))]
            for changed in map(memory, node.writes):
                self._fixed.update(readers.pop(changed, ()))
                writers[changed] = node
            for each in read:
                readers[each].append(node)
            makers.update(dict.fromkeys(node.defines, node))

    def _find_loose(self) -> None:
        """Lazy nodes run when they are needed, and eager ones as soon as they can."""
        aliases = self._graph.aliases
        weights = aliases.memories(weight.value for weight in self._graph.weights)
        self._lazy: set[Node] = set()
        self._eager: set[Node] = set()
        self._blockers: dict[Node, set[Node]] = {}  # The other nodes that a loose one waits for.
        self._followers: dict[Node, list[Node]] = collections.defaultdict(list)
        ahead: dict[Node, None] = {}
        for node in (node for node in self._stage.nodes if node not in self._fixed):
            is_cast = node.op in _CONVERSIONS and aliases.memories(node.reads) <= weights
            if node.is_view or is_cast:
                self._lazy.add(node)
            elif node.op == BOX or (node.op == ADD and aliases.memories(node.writes) <= weights):
                self._eager.add(node)
            else:
                continue
            self._blockers[node] = blockers = set[Node]().union(
                *(self._blockers[x] if x in self._lazy else [x] for x in self._after[node])
            )
            if node.op == BOX and blockers <= ahead.keys():
                ahead[node] = None
            elif node in self._eager:
                for blocker in blockers:
                    self._followers[blocker].append(node)
        self._ahead = collections.deque(ahead)
        self._urgent: set[Node] = set()  # Loose nodes whose results the stage's work needs.
        for node in reversed(self._stage.nodes):
            if node not in self._blockers or node in self._urgent:
                self._urgent.update(self._after[node])

    def _kind(self, box: Node) -> object:
        hop, source = hop_of(box), box.args[0]
        return hop.axis, hop.collective, source.dtype, source in self._graph.on_host

    def _fits_bucket(self, boxes: Sequence[Node]) -> bool:
        sizes = [max(map(self._bytes_of, (box.args[0], *box.defines))) for box in boxes]
        costs = self._mesh.costs
        link = costs.links[hop_of(boxes[0]).axis]
        return sum(sizes) < bucket_bytes(link) and is_small(max(sizes), link, costs)

    def _start(self, boxes: list[Node]) -> None:
        for earlier in (earlier for box in boxes for earlier in self._after[box]):
            self._need(earlier)
        transfer = Transfer([*map(hop_of, boxes)], [box.args[0] for box in boxes], [])
        place = Place.HOST if transfer.sources[0] in self._graph.on_host else Place.MAIN

        def allocated(value: Value) -> Value:
            options, sizes = {"dtype": value.dtype, "device": place}, as_sizes(value.shape)
            self.nodes.append(Node("aten::empty.memory_format", [sizes], [value], options))
            return value

        for box in boxes:
            (result,), into = box.defines, box.args[1]
            transfer.results.append(
                into or (result if result in self._in_place else allocated(result))
            )
        size = transfer.room(self._mesh)
        room = Value(next(self._numbers), transfer.sources[0].dtype, (size,))
        ticket = Value(next(self._numbers), torch.uint8, (0,))
        tensors = transfer.sources, transfer.results, allocated(room) if size else None
        divided = [hop.target for hop in transfer.hops if hop.target >= 0]
        joined = [hop.source for hop in transfer.hops if hop.source >= 0]
        args = [transfer.hops[0].collective, *tensors, divided, joined]
        self.nodes.append(Node(START, args, [ticket]))
        self.transfers[ticket] = transfer
        self._started.update(dict.fromkeys(boxes, (Node(WAIT, [ticket, *tensors]), boxes)))

    def _start_behind(self, boxes: list[Node]) -> None:
        self._start(boxes)
        is_free = all(
            box.defines[0] in self._in_place or (box.args[1] and not hop_of(box).is_strided)
            for box in boxes
        )
        if not is_free or hop_of(boxes[0]).collective == "reduce_scatter":
            running = [box for box in self._running_behind if box not in self._done]
            self._running_behind = collections.deque([*running, boxes[0]])
            if len(self._running_behind) > _DEPTH:
                self._need(self._running_behind.popleft())

    def _start_ahead(self) -> None:
        boxes = [self._ahead.popleft()]
        while (
            self._ahead
            and self._kind(self._ahead[0]) == self._kind(boxes[0])
            and self._blockers[self._ahead[0]] <= self._done
            and self._fits_bucket([*boxes, self._ahead[0]])
        ):
            boxes.append(self._ahead.popleft())
        self._start(boxes)
        self._running_ahead.add(boxes[0])

    def _offer(self, node: Node) -> None:
        """An eager one, which now can run."""
        if node.op != BOX:
            self._need(node)
        elif node in self._urgent or not self._fits_bucket([node]):
            self._start_behind([node])
        else:
            self._buckets[kind := self._kind(node)].append(node)
            if not self._fits_bucket(self._buckets[kind]):
                self._start_behind(self._buckets.pop(kind))

    def _finish(self, nodes: Sequence[Node], written: Node) -> None:
        self.nodes.append(written)
        self._done.update(nodes)
        self._running_ahead.discard(nodes[0])
        for node in nodes:
            for follower in self._followers.pop(node, ()):
                self._blockers[follower].remove(node)
                if not self._blockers[follower]:
                    self._offer(follower)

    def _need(self, node: Node) -> None:
        for earlier in () if node in self._done else self._after[node]:
            self._need(earlier)
        while node.op == BOX and node not in self._started:
            if node in self._fixed:
                self._start([node])
            elif node in self._buckets.get(self._kind(node), ()):
                self._start_behind(self._buckets.pop(self._kind(node)))
            else:
                self._start_ahead()
        if node not in self._done:
            written, nodes = self._started.get(node, (node, [node]))
            self._finish(nodes, written)

    def run(self) -> None:
        for node in self._stage.nodes:
            if node in self._eager or node in self._done:
                continue
            if node not in self._lazy:
                for earlier in self._after[node]:
                    self._need(earlier)
                while self._ahead and len(self._running_ahead) < _DEPTH:
                    self._start_ahead()
            if node not in self._lazy or self._done.issuperset(self._after[node]):
                self._need(node)
        while self._buckets:
            self._start_behind(self._buckets.pop(next(iter(self._buckets))))
        for node in self._stage.nodes:
            self._need(node)


def overlap(graph: Graph, mesh: Mesh, bytes_of: Callable[[Value], int]) -> Overlapped:
    """`bytes_of` must give the same on every rank."""
    in_place, numbers = _in_place(graph), graph.unused_numbers()
    stages, transfers = [], dict[Value, Transfer]()
    for stage in graph.stages:
        schedule = _Schedule(graph, stage, mesh, bytes_of, in_place, numbers)
        schedule.run()
        nodes = [node.reading(in_place) for node in schedule.nodes]
        stages.append(replace(stage, nodes=nodes).returning(in_place))
        transfers |= schedule.transfers
    return Overlapped(replace(graph, stages=stages), transfers)

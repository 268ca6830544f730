"""Which forward results the backward stage can make again, and the graph that does."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from fatwood import _C
from fatwood._graph import Graph, Node, Value
from fatwood._graph.aliases import Memory
from fatwood._passes import dead_code
from fatwood._passes.memory.costs import cost_of
from fatwood._passes.memory.sizes import Sizes

# A value that is made again has its first number plus this.
_AGAIN = 1_000_000_000

_STATISTICS = ("running_mean", "running_var")


@dataclass(eq=False)
class Replay:
    """A node that allocates, with all that change or view its results."""

    times: list[int]
    makes: list[Memory]
    finish: int  # When its results have their last elements.
    reads: list[Memory] = field(default_factory=list)  # Only those that other nodes make.
    cost: float = 0


@functools.cache
def _core_ops() -> frozenset[str]:
    return frozenset(_C.core_kernels())


def _is_known(node: Node) -> bool:
    """Any other op may draw, keep state or change its arguments without saying so."""
    return node.is_guard or node.op.startswith("aten::") or node.op in _core_ops() or node.is_pure


def _statistics_of(node: Node) -> list[Value]:
    """Those that it updates, and that its results do not depend on."""
    return node.changes if set(node.operator.written) <= set(_STATISTICS) else []


def _repeats(node: Node, sizes: Sizes) -> bool:
    draws = node.operator.is_random and node.arguments.get("dropout_p") != 0
    return _is_known(node) and not draws and not node.numbers and sizes.knows(node)


class Replays:
    """Of a training graph.

    Attributes:
        bytes: The size of each memory that a node allocates, in either stage.
        of: The replay of each memory that has one.
        saved: The forward stage's memories that the backward stage reads.
    """

    def __init__(
        self, graph: Graph, sizes: Sizes, cost: Callable[[Node], float] | None = None
    ) -> None:
        self.graph, self.sizes = graph, sizes
        self._cost = cost or functools.partial(cost_of, sizes=sizes)
        self.memory = functools.cache(graph.aliases.memory)
        forward, backward = graph.stages
        self.bytes = {
            self.memory(value): sizes.bytes_of(value)
            for node in graph.nodes
            if not node.views
            for value in node.defines
        }
        self._last_changed = self._find_changes()
        self._makers = self._find_makers()
        possible = set(filter(self._is_possible, set(self._makers.values())))
        self.of = {
            memory: replay
            for memory, replay in self._makers.items()
            if replay in possible and memory not in graph.aliases.returned
        }
        read = {self.memory(value) for node in backward.nodes for value in node.reads}
        self.saved = read & self._makers.keys()
        self.forward_cost = sum(map(self._cost, forward.nodes))

    def _changed_by(self, node: Node) -> set[Memory]:
        return set(map(self.memory, node.changes if _is_known(node) else node.reads))

    def _find_changes(self) -> dict[Memory, int]:
        inputs = {self.memory(given.value) for given in self.graph.stages[0].inputs}
        last: dict[Memory, int] = {}
        for time, node in enumerate(self.graph.nodes):
            changed = self._changed_by(node)
            # A caller's inputs may overlap. A checkpoint's weights do not.
            last |= dict.fromkeys(changed | inputs if changed & inputs else changed, time)
        return last

    def _find_makers(self) -> dict[Memory, Replay]:
        makers: dict[Memory, Replay] = {}
        for time, node in enumerate(self.graph.stages[0].nodes):
            if node.defines and not node.views:
                made = list(map(self.memory, node.defines))
                finish = max(self._last_changed.get(memory, time) for memory in made)
                makers |= dict.fromkeys(made, Replay([], made, finish))
            touched = {*map(self.memory, node.defines), *self._changed_by(node)}
            for replay in {makers[memory] for memory in touched if memory in makers}:
                replay.times.append(time)
        for replay in set(makers.values()):
            nodes = [self.graph.nodes[time] for time in replay.times]
            read = dict.fromkeys(self.memory(value) for node in nodes for value in node.reads)
            replay.reads = [memory for memory in read if makers.get(memory, replay) is not replay]
            replay.cost = sum(map(self._cost, nodes))
        return makers

    def _is_possible(self, replay: Replay) -> bool:
        """It changes nothing else, and what it read still has the same elements at the end."""
        defined = {value for time in replay.times for value in self.graph.nodes[time].defines}
        for time in replay.times:
            node = self.graph.nodes[time]
            statistics = set(map(self.memory, _statistics_of(node)))
            others = set(map(self.memory, set(node.reads) - defined)) - statistics
            touched = {*map(self.memory, node.defines), *self._changed_by(node)} - statistics
            if (
                not _repeats(node, self.sizes)
                or not touched.issubset(replay.makes)
                or not statistics.issubset(self.graph.aliases.given)
                or any(self._last_changed.get(memory, -1) >= time for memory in others)
                or any(self._makers[x].finish >= time for x in others if x in self._makers)
            ):
                return False
        return replay.finish < len(self.graph.stages[0].nodes)

    def needed_for(
        self,
        memories: Iterable[Memory],
        is_there: Callable[[Memory], bool],
        done: Collection[Replay],
    ) -> list[Replay]:
        """Those that make the memories which are not there, in an order that they can run in."""
        found: dict[Replay, None] = {}
        waiting = list(memories)
        while waiting:
            replay = self.of.get(memory := waiting.pop())
            if replay and replay not in done and replay not in found and not is_there(memory):
                found[replay] = None
                waiting += replay.reads
        return sorted(found, key=lambda replay: replay.finish)

    def graph_keeping(self, kept: Collection[Memory]) -> Graph:
        """Every other memory that has a replay is made again, once, where it is first read."""
        (forward, backward), numbers = self.graph.stages, itertools.count(2 * _AGAIN)
        again: dict[Value, Value] = {}
        done: set[Replay] = set()
        nodes: list[Node] = []
        for node in backward.nodes:
            for replay in self.needed_for(map(self.memory, node.reads), kept.__contains__, done):
                done.add(replay)
                own: dict[Value, Value] = {}
                for time in replay.times:
                    nodes += _repeated(forward.nodes[time].reading(again), own, numbers)
                for value, copy in own.items():
                    if (memory := self.memory(value)) in self.of and memory not in kept:
                        again[value] = copy
            nodes.append(node.reading(again))
        whole = replace(self.graph, stages=[forward, replace(backward, nodes=nodes)])
        return replace(self.graph, stages=[forward, dead_code.remove(whole).stages[1]])


def _repeated(node: Node, own: dict[Value, Value], numbers: Iterator[int]) -> Iterator[Node]:
    """Adds its results to `own`. It updates copies of any running statistics."""
    spare = {value: replace(value, number=next(numbers)) for value in _statistics_of(node)}
    for value, copy in spare.items():
        yield Node("aten::clone", [value], [copy], source=node.source, module=node.module)
    own.update({value: replace(value, number=_AGAIN + value.number) for value in node.defines})
    yield node.reading(own | spare).defining(own)


def undo(graph: Graph) -> Graph:
    """Keeps all that the backward stage reads, so that a parallel plan can choose anew."""
    numbered = {value.number: value for value in graph.defined_at}
    firsts = {
        value: numbered[number - _AGAIN]
        for number, value in numbered.items()
        if _AGAIN <= number < 2 * _AGAIN
    }

    def rewrite(node: Node) -> list[Node]:
        is_repeated = any(value.number >= _AGAIN for value in [*node.defines, *node.writes])
        return [] if is_repeated else [node.reading(firsts)]

    return graph.rewritten(rewrite).with_settings(keeps_to_plan=False) if firsts else graph

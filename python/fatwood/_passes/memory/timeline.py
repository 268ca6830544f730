"""Works out the peak of a step that keeps some memories, without making its graph."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

from fatwood._graph import Node
from fatwood._graph.aliases import Memory
from fatwood._graph.code import FUSED
from fatwood._passes.memory.replays import Replay, Replays


class _Use(NamedTuple):
    reads: list[Memory]
    makes: list[Memory]
    overwrites: bool  # Its results may take the places of arguments that end with it.


class Timeline:
    """Views take no time in it.

    Attributes:
        forward_spans: When each of the forward stage's memories is made, and last used there.
    """

    def __init__(self, replays: Replays, on_cpu: bool) -> None:
        graph, self._replays = replays.graph, replays

        def use_of(node: Node) -> _Use:
            reads = [
                memory for memory in map(replays.memory, node.reads) if memory in replays.bytes
            ]
            makes = [] if node.views else list(map(replays.memory, node.defines))
            return _Use(reads, makes, on_cpu and node.op == FUSED)

        self._forward, self._backward = (
            [use_of(node) for node in stage.nodes if not node.is_view] for stage in graph.stages
        )
        self._overwriting = {
            replay
            for replay in replays.of.values()
            if on_cpu and graph.nodes[replay.times[0]].op == FUSED
        }
        self.forward_length = len(self._forward)
        self.forward_spans: dict[Memory, tuple[int, int]] = {}
        for time, use in enumerate(self._forward):
            for memory in (*use.makes, *use.reads):
                self.forward_spans[memory] = self.forward_spans.get(memory, (time,))[0], time

    def _uses(self, kept: Collection[Memory]) -> list[_Use]:
        """A memory that is made again has the complement of its number."""
        replays, uses = self._replays, list(self._forward)
        gone = replays.of.keys() - kept
        done: set[Replay] = set()

        def renamed(memories: list[Memory]) -> list[Memory]:
            return [Memory(~memory) if memory in gone else memory for memory in memories]

        for use in self._backward:
            if gone.isdisjoint(use.reads):
                uses.append(use)
                continue
            for replay in replays.needed_for(use.reads, kept.__contains__, done):
                done.add(replay)
                copies = [Memory(~memory) for memory in replay.makes]
                uses.append(_Use(renamed(replay.reads), copies, replay in self._overwriting))
            uses.append(_Use(renamed(use.reads), use.makes, use.overwrites))
        return uses

    def peak(self, kept: Collection[Memory]) -> int:
        uses, sizes = self._uses(kept), self._replays.bytes
        changes = [0] * (len(uses) + 1)
        ended = set(self._replays.graph.aliases.returned)
        for time in range(len(uses) - 1, -1, -1):
            reads, makes, overwrites = uses[time]
            for memory in reads:
                if memory not in ended:
                    ended.add(memory)
                    changes[time + (not overwrites)] -= sizes[max(memory, Memory(~memory))]
            for memory in makes:
                size = sizes[max(memory, Memory(~memory))]
                changes[time] += size
                if memory not in ended:
                    changes[time + 1] -= size
        return max(itertools.accumulate(changes))

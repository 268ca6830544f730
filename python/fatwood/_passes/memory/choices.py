"""Lists sets of forward results to keep, from the quickest step to the smallest.

A result that is let go of needs those before it, so letting go of all would only move the peak. The
forward stage is therefore cut where few bytes are in use, and what crosses a cut is kept. Between
cuts, the results that cost the least for their size go first. Several numbers of cuts are tried.
"""

import collections
import heapq
import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fatwood._graph.aliases import Memory
from fatwood._passes.memory.replays import Replay, Replays
from fatwood._passes.memory.timeline import Timeline

_PARTS = (1, 2, 3, 5, 8, 13, 21, 34)  # About how many the cuts make.
_SAMPLES = 24  # Of the sets, for each number of cuts.
_LEAST_PROGRESS = 0.01  # Of the peak, from one option to the next.


@dataclass(frozen=True, eq=False)
class Option:
    kept: frozenset[Memory]
    cost: float
    peak: int  # The most bytes that nodes' results have at once.


def _crossing_cuts(replays: Replays, timeline: Timeline, parts: int) -> frozenset[Memory]:
    """For the cuts that the fewest bytes cross, and that leave no part too many saved bytes."""
    spans, end = timeline.forward_spans, timeline.forward_length
    changes, saved = [0] * (end + 2), [0] * (end + 1)
    for memory, (first, last) in spans.items():
        changes[first + 1] += replays.bytes[memory]
        changes[last + 1] -= replays.bytes[memory]
        saved[first + 1] += replays.bytes[memory] * (memory in replays.saved)
    crossing, before = list(itertools.accumulate(changes)), list(itertools.accumulate(saved))
    room = max(before[end] * (parts + 0.5) / parts**2, *saved)

    # A cut comes before the node of its time. The queue has those that a part could begin at.
    totals, previous, queue = [0], [0], collections.deque([0])
    for time in range(1, end + 1):
        while before[time] - before[queue[0]] > room:
            queue.popleft()
        previous.append(queue[0])
        totals.append(totals[queue[0]] + crossing[time] + 1)
        while queue and totals[queue[-1]] >= totals[time]:
            queue.pop()
        queue.append(time)
    cuts, time = [], end
    while time := previous[time]:
        cuts.append(time)
    return frozenset(
        memory
        for memory, (first, last) in spans.items()
        if any(first < cut <= last for cut in cuts)
    )


class _Order:
    """Lets go of one memory after another, with the cuts fixed."""

    def __init__(self, replays: Replays, fixed: Collection[Memory]) -> None:
        self.kept = {*fixed, *replays.saved}
        self._replays, self._fixed = replays, fixed
        self._done: set[Replay] = set()
        self._queue: list[tuple[float, int, Memory]] = []

    def _move(self, memory: Memory) -> tuple[float, list[Replay], set[Memory]]:
        """Its cost for each byte that it frees, what it replays, and what it keeps in exchange."""
        replays, size = self._replays, self._replays.bytes[memory]

        def move(most_bytes: int) -> tuple[float, list[Replay], set[Memory]]:
            def is_there(source: Memory) -> bool:
                is_kept = source in self.kept or replays.bytes[source] <= most_bytes
                return source != memory and (is_kept or source not in replays.of)

            needed = replays.needed_for([memory], is_there, self._done)
            read = {source for replay in needed for source in replay.reads}
            sources = set(filter(is_there, read)) - self.kept
            gain = size - sum(replays.bytes[source] for source in sources)
            cost = sum(replay.cost for replay in needed)
            return cost / gain if gain > 0 else math.inf, needed, sources

        # It may pay to keep what it is made from, if that is far smaller, as before an expand.
        return min(move(-1), move(size // 2), key=lambda found: found[0])

    def _offer(self, memories: Collection[Memory]) -> None:
        for memory in memories:
            if memory in self.kept and memory in self._replays.of and memory not in self._fixed:
                # Of equals the earliest goes first, since it is then gone for the longest.
                entry = self._move(memory)[0], self._replays.of[memory].finish, memory
                heapq.heappush(self._queue, entry)

    def __iter__(self) -> Iterator[tuple[float, int]]:
        """After each change to `kept`: the cost so far, and the bytes that are freed."""
        self._offer(self._replays.saved)
        cost, freed, sizes = 0.0, 0, self._replays.bytes
        while self._queue:
            memory = heapq.heappop(self._queue)[-1]
            price, needed, sources = self._move(memory)
            if memory in self.kept and price < math.inf:
                self.kept.remove(memory)
                self.kept |= sources
                self._done.update(needed)
                self._offer([*sources, *(made for replay in needed for made in replay.makes)])
                cost += sum(replay.cost for replay in needed)
                freed += sizes[memory] - sum(sizes[source] for source in sources)
                yield cost, freed


def _sampled(
    order: _Order, stride: float, most_cost: float
) -> Iterator[tuple[float, frozenset[Memory]]]:
    last, due = None, stride
    for cost, freed in order:
        if cost > most_cost:
            break
        last = cost, frozenset(order.kept)
        if freed >= due:
            yield last
            last, due = None, freed + stride
    if last:
        yield last


def options(replays: Replays, on_cpu: bool, share_of_time: float = math.inf) -> list[Option]:
    """The first keeps all. Each of the others costs more than the one before, and peaks lower."""
    timeline, saved = Timeline(replays, on_cpu), frozenset(replays.saved)
    stride = sum(replays.bytes[memory] for memory in saved) / _SAMPLES
    most_cost = share_of_time * 3 * replays.forward_cost  # A step is about three forward passes.
    costs: dict[frozenset[Memory], float] = {}
    for fixed in dict.fromkeys(_crossing_cuts(replays, timeline, parts) for parts in _PARTS):
        costs |= {kept: cost for cost, kept in _sampled(_Order(replays, fixed), stride, most_cost)}
    found = [Option(kept, cost, timeline.peak(kept)) for kept, cost in costs.items()]
    best = [Option(saved, 0, timeline.peak(saved))]
    for option in sorted(found, key=lambda option: (option.cost, option.peak)):
        if option.peak < best[-1].peak * (1 - _LEAST_PROGRESS):
            best.append(option)
    return best

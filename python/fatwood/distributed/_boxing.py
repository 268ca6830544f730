"""The one planner of boxing: from the pieces that ranks hold to those that they want.

The pieces held cut the pieces wanted into cells. Each cell goes only to the ranks that lack it. A
sum that several ranks want is added up once, by those ranks in equal shares, and then passed round.
"""

import collections
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fatwood.distributed._layout import (
    ABSENT,
    Box,
    Layout,
    Piece,
    Shape,
    balanced,
    sizes_of,
    volume,
)

Pieces = Mapping[int, Piece]  # By rank.
_Terms = dict[Shape, list[int]]  # The ranks that have each term of one box.


class Call(NamedTuple):
    """An op of the library fatwood_comm, which takes the rank's tensor and then these."""

    op: str
    arguments: tuple[Any, ...]
    shape: Shape  # Of its result.


@dataclass(frozen=True)
class Boxing:
    rounds: list[dict[int, Call]]  # By rank. One with no call keeps what it has.
    moved: int  # Elements that go from one rank to another, with all-reduce as a ring.

    def calls_of(self, rank: int) -> list[Call]:
        return [calls[rank] for calls in self.rounds if rank in calls]


class _Move(NamedTuple):
    source: int
    target: int
    box: Box


@functools.lru_cache(maxsize=1024)
def between(source: Layout, target: Layout) -> Boxing:
    return plan(source.pieces(), target.pieces())


@functools.lru_cache(maxsize=1024)
def from_first_holders(layout: Layout) -> Boxing:
    """Makes equal the pieces that ought to be."""
    return plan(layout.first_holders(), layout.pieces())


def plan(held: Pieces, wanted: Pieces) -> Boxing:
    sources, targets = _by_box(held), _by_box(wanted)
    if groups := _all_reduce_groups(held, wanted, targets):
        calls = {
            rank: Call("all_reduce", (sorted(group), False), sizes_of(held[rank].box))
            for group in groups
            for rank in group
        }
        return Boxing([calls], sum(2 * (len(g) - 1) * volume(held[g[0]].box) for g in groups))

    # A rank takes from the replica in its own row or column, which also spreads the load.
    turns = {rank: i for i, rank in enumerate(wanted)} | {
        rank: i
        for terms in sources.values()
        for each in terms.values()
        for i, rank in enumerate(each)
    }
    first: list[_Move] = []
    second: list[_Move] = []
    finished: list[_Move] = []  # What needs no second round, and has to last through one.
    for target_box, receivers in targets.items():
        for source_box, terms in sources.items():
            if (cell := _overlap(source_box, target_box)) is None:
                continue
            for ranks, holders in _assign(terms, receivers):
                adders = _adders(ranks, holders)
                for rank, share in _shares(cell, adders) if adders else ((r, cell) for r in ranks):
                    first += [
                        _Move(rank if rank in each else each[turns[rank] % len(each)], rank, share)
                        for each in holders
                    ]
                    if adders:
                        second += [_Move(rank, other, share) for other in ranks]
                    else:
                        finished.append(_Move(rank, rank, share))
    rounds = [_calls(first, held, wanted)]
    if second:
        rounds.append(_calls(second + finished, wanted, wanted))
    return Boxing(rounds, sum(volume(m.box) for m in first + second if m.source != m.target))


def _by_box(pieces: Pieces) -> dict[Box, _Terms]:
    found: dict[Box, _Terms] = {}
    for rank, piece in pieces.items():
        if volume(piece.box):
            found.setdefault(piece.box, {}).setdefault(piece.term, []).append(rank)
    return found


def _overlap(a: Box, b: Box) -> Box | None:
    cell = tuple((max(x[0], y[0]), min(x[1], y[1])) for x, y in zip(a, b, strict=True))
    return cell if all(start < stop for start, stop in cell) else None


def _all_reduce_groups(held: Pieces, wanted: Pieces, targets: dict[Box, _Terms]) -> list[list[int]]:
    """None, unless all-reduces alone do it, and move no more than the two rounds would."""
    if {r: each.box for r, each in held.items()} != {r: each.box for r, each in wanted.items()}:
        return []
    groups: list[list[int]] = []
    for receivers in targets.values():
        seen: set[Shape] = set()
        for ranks in receivers.values():
            (terms,) = _by_box({rank: held[rank] for rank in ranks}).values()
            replicas = {len(each) for each in terms.values()}
            is_least = replicas == {1} or (len(replicas) == 1 and len(terms) == 2)
            if len(terms) < 2 or not is_least or not seen.isdisjoint(terms):
                return []
            seen.update(terms)
            groups += map(list, zip(*terms.values(), strict=True))
    return groups


def _assign(terms: _Terms, receivers: _Terms) -> Iterator[tuple[list[int], list[list[int]]]]:
    """Each term held joins one term wanted: the one whose ranks lack it least.

    Gives the ranks of each term wanted, and the holders of each term that joins it.
    """
    joined = collections.defaultdict(list)
    for holders in terms.values():
        joined[min(receivers, key=lambda t: len(set(receivers[t]) - set(holders)))].append(holders)
    return ((receivers[term], holders) for term, holders in joined.items())


def _adders(ranks: list[int], holders: list[list[int]]) -> list[int]:
    """Those of `ranks` that add up the terms for all. None if it is as cheap for each to do so."""
    having = {rank for each in holders for rank in each}
    adders = [rank for rank in ranks if rank in having]
    if len(holders) * len(ranks) - len(adders) <= len(holders) - bool(adders) + len(ranks) - 1:
        return []
    return adders or ranks


def _shares(cell: Box, ranks: Sequence[int]) -> Iterator[tuple[int, Box]]:
    if not cell:
        yield ranks[0], cell
        return
    sizes = sizes_of(cell)
    dim = next((i for i, n in enumerate(sizes) if n % len(ranks) == 0), sizes.index(max(sizes)))
    for index, rank in enumerate(ranks[: sizes[dim]]):
        yield rank, (*cell[:dim], balanced(cell[dim], len(ranks), index), *cell[dim + 1 :])


def _connected(ranks: Collection[int], moves: list[_Move]) -> list[list[int]]:
    groups = {rank: [rank] for rank in ranks}
    for source, target, _ in moves:
        if groups[source] is not groups[target]:
            joined = sorted(groups[source] + groups[target])
            groups.update(dict.fromkeys(joined, joined))
    return [group for rank, group in groups.items() if group[0] == rank]


def _pattern(group: list[int], moves: list[_Move]) -> str:
    """The native collective that these moves are, as in csrc/comm/exchange.h."""
    sources = {move.source for move in moves}
    pairs = {(move.source, move.target) for move in moves}
    if len(group) == 1 or len(pairs) < len(moves) or len({volume(m.box) for m in moves}) > 1:
        return "all_to_all"
    if len({(move.source, move.box) for move in moves}) == len(sources) == 1:
        return "broadcast"
    if len(pairs) == len(group) ** 2:
        if len({(move.source, move.box) for move in moves}) == len(group):
            return "all_gather"
        if len({(move.target, move.box) for move in moves}) == len(group):
            return "reduce_scatter"
    return "all_to_all"


def _numbers(peer: int, box: Box, piece: Piece) -> list[int]:
    starts = (start - origin for (start, _), (origin, _) in zip(box, piece.box, strict=True))
    return [peer, *starts, *sizes_of(box)]


def _calls(moves: list[_Move], held: Pieces, wanted: Pieces) -> dict[int, Call]:
    sent, received = collections.defaultdict(list), collections.defaultdict(list)
    for move in sorted(moves):
        sent[move.source].append(move)
        received[move.target].append(move)
    calls = {}
    for group in _connected({*held, *wanted}, moves):
        members = {rank: i for i, rank in enumerate(group)}
        among = [move for rank in group for move in sent[rank]]
        pattern = _pattern(group, among)
        # The same on all members, since some patterns add in the backend.
        adds = len({(move.target, move.box) for move in among}) < len(among)
        for rank in group:
            box = wanted[rank].box if rank in wanted else None
            if rank in held and box == held[rank].box and among == [(rank, rank, box)]:
                continue
            shape = ABSENT if box is None else sizes_of(box)
            sends = [n for m in sent[rank] for n in _numbers(members[m.target], m.box, held[rank])]
            receives = [
                n for m in received[rank] for n in _numbers(members[m.source], m.box, wanted[rank])
            ]
            calls[rank] = Call("exchange", (shape, pattern, sends, receives, adds, group), shape)
    return calls

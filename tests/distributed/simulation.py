"""Runs all ranks' calls of a boxing in one process, with numpy for the library fatwood_comm."""

import itertools

import numpy as np

from fatwood.distributed._layout import BROADCAST, PARTIAL, Layout, Placement

MESHES = [(n,) for n in range(1, 9)] + [(2, 2), (2, 3), (3, 2), (2, 4), (4, 2), (1, 3), (3, 1)]


def layouts_on(ranks, shape):
    placement = Placement("cpu", ranks)
    every = itertools.product([*range(len(shape)), BROADCAST, PARTIAL], repeat=np.ndim(ranks))
    return [Layout(shape, placement, codes) for codes in every]


def scatter(whole, layout, random):
    """Each rank's piece, by numpy's own balanced split. The terms of a sum are random."""

    def along(array, axis):
        code, count = layout.codes[axis], layout.placement.shape[axis]
        if code == PARTIAL:
            terms = [random.integers(-9, 9, array.shape).astype(float) for _ in range(count - 1)]
            return [*terms, array - sum(terms)]
        return [array] * count if code == BROADCAST else np.array_split(array, count, code)

    # Sums come first, so that replicas get the same terms.
    axes = sorted(range(len(layout.codes)), key=lambda axis: layout.codes[axis] != PARTIAL)
    pieces = {(): whole}
    for axis in axes:
        pieces = {(*k, i): x for k, each in pieces.items() for i, x in enumerate(along(each, axis))}
    grid = np.transpose(layout.placement.ranks, axes)
    return {int(grid[position]): np.asarray(piece) for position, piece in pieces.items()}


def gather(pieces, layout):
    """The whole. It checks that replicas are equal and that splits are balanced."""

    def join(ranks, axis):
        if axis == len(layout.codes):
            return pieces[ranks]
        parts, code = [join(each, axis + 1) for each in ranks], layout.codes[axis]
        if code == BROADCAST:
            assert all(np.array_equal(each, parts[0]) for each in parts)
            return parts[0]
        if code == PARTIAL:
            assert len({each.shape for each in parts}) == 1
            return sum(parts)
        whole = np.concatenate(parts, code)
        assert [x.shape for x in parts] == [
            x.shape for x in np.array_split(whole, len(parts), code)
        ]
        return whole

    return join(layout.placement.ranks, 0)


def _moves(numbers, dims):
    for i in range(0, len(numbers), 1 + 2 * dims):
        starts, sizes = numbers[i + 1 : i + 1 + dims], numbers[i + 1 + dims : i + 1 + 2 * dims]
        yield numbers[i], (..., *(slice(a, a + n) for a, n in zip(starts, sizes, strict=True)))


def _run_round(calls, pieces):
    """Also counts the elements that go between ranks."""
    mail, results, moved = {}, dict(pieces), 0
    for rank, call in calls.items():
        if call.op == "exchange":
            _, pattern, sends, _, _, group = call.arguments
            moves = list(_moves(sends, pieces[rank].ndim)) if sends else []
            for peer, box in moves:
                # These two send their first box to all.
                box = moves[0][1] if pattern in ("all_gather", "broadcast") else box
                mail.setdefault((rank, group[peer]), []).append(pieces[rank][box])
                moved += pieces[rank][box].size * (group[peer] != rank)
    for rank, call in calls.items():
        group = call.arguments[0 if call.op == "all_reduce" else -1]
        assert all(
            calls[other].op == call.op and group in calls[other].arguments for other in group
        )
        if call.op == "all_reduce":
            results[rank] = np.asarray(sum(pieces[other] for other in group))
            moved += 2 * (len(group) - 1) * pieces[rank].size * (rank == group[0])
            continue
        shape, _, _, receives, adds, _ = call.arguments
        results[rank] = np.zeros(shape)
        for peer, box in _moves(receives, len(shape)):
            arrived = mail[group[peer], rank].pop(0)
            assert arrived.shape == results[rank][box].shape
            results[rank][box] = arrived + adds * results[rank][box]
    assert not any(mail.values())
    return results, moved


def run(boxing, pieces):
    """The new pieces, and the elements that went between ranks."""
    total = 0
    for calls in boxing.rounds:
        pieces, moved = _run_round(calls, pieces)
        total += moved
    return pieces, total

import pytest
import torch

from tests.kernels.harness import check, check_refused
from tests.kernels.samples import COMPUTED, layouts, sample

aten = torch.ops.aten
SHAPED = [*layouts(2, 3, 4, 5), sample(2, 3, 0, 5)]


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_clone(dtype):
    x = sample(3, 70, 131, dtype=dtype)
    for view in (x, x.mT, x.permute(2, 0, 1), x[:, 1::2, :5], x[:1].expand(4, -1, -1), x[0, 0, 0]):
        check(aten.clone.default, view, memory_format=torch.contiguous_format)


def test_copies_have_torchs_layouts():
    for x in [*SHAPED, sample(2, 3, 4, 9).mT[:, :, ::2]]:
        check(aten.lift_fresh_copy.default, x)
        for form in (None, torch.preserve_format, torch.contiguous_format, torch.channels_last):
            check(aten.clone.default, x, memory_format=form)
            check(aten._to_copy.default, x, dtype=torch.float64, memory_format=form)


@pytest.mark.parametrize("source", COMPUTED, ids=str)
def test_conversions(source):
    x = sample(3, 37, dtype=source)
    for dtype in COMPUTED:
        check(aten._to_copy.default, x, dtype=dtype)
        check(aten.copy_.default, sample(37, 2, 3, dtype=dtype).permute(1, 2, 0), x)
    check(aten.copy.default, sample(2, 3, 37), x)


def test_joins():
    for x in SHAPED:
        for dim in (0, 1, -1):
            check(aten.cat.default, [x, x.narrow(dim, 0, 1), x.narrow(dim, 0, 0)], dim)
            check(aten.cat.default, [sample(0), x, x.long()], dim)
            check(aten.stack.default, [x, x.double()], dim)
    check(aten.cat.default, [sample(0), sample(0)])
    check(aten.stack.default, [sample(), sample(seed=1)])
    for dim in range(4):
        check(aten.stack.default, [layouts(2, 3, 4)[2]] * 2, dim)
    for parts in ([], [sample()], [sample(2, 3), sample(2, 4)], [sample(2, 3), sample(2)]):
        check_refused(aten.cat.default, parts)
    check_refused(aten.stack.default, [sample(2), sample(3)])


def test_rearrangements():
    for x in SHAPED:
        for repeats in ([1, 2, 1, 3], [2, 1, 1, 1, 1], [1, 0, 1, 1]):
            check(aten.repeat.default, x, repeats)
        for dims in ([], [0], [-1], [1, 2, 3]):
            check(aten.flip.default, x, dims)
        for shifts, dims in (([7], []), ([-1], [1]), ([2, -13, 1], [2, 3, 2]), ([0], [0])):
            check(aten.roll.default, x, shifts, dims)
    check(aten.flip.default, sample(), [0])
    check_refused(aten.repeat.default, sample(2, 3), [2])
    check_refused(aten.repeat.default, sample(2), [-1])
    check_refused(aten.flip.default, sample(2, 3), [1, -1])
    check_refused(aten.roll.default, sample(2, 3), [1, 1], [0])
    check_refused(aten.roll.default, sample(2, 3), [1], [2])


@pytest.mark.parametrize("op", [aten.tril, aten.triu, aten.tril_, aten.triu_], ids=str)
def test_triangles(op):
    for x in [*layouts(2, 4, 5)[:4], sample(5, 3, dtype=torch.bool), sample(0, 3)]:
        for diagonal in (-9, -2, 0, 1, 9):
            check(op.default, x, diagonal)
    check_refused(op.default, sample(3))


def test_inverses_of_views():
    for x in layouts(4, 7, 5)[:3]:
        for name, args in (("slice", (1, 1, 6, 2)), ("select", (-1, -2)), ("diagonal", (1, 0, 2))):
            part = getattr(aten, name)(x, *args) + 1
            check(getattr(aten, f"{name}_backward").default, part, x.shape, *args)
            check(getattr(aten, f"{name}_scatter").default, x, part, *args)
            check_refused(getattr(aten, f"{name}_backward").default, x, x.shape, *args)
            check_refused(getattr(aten, f"{name}_scatter").default, x, x, *args)
        for size, step in ((3, 1), (5, 2), (2, 3), (7, 7)):
            check(aten.unfold_backward.default, x.unfold(1, size, step), x.shape, 1, size, step)


def test_an_expanded_tensor_cannot_be_written():
    check_refused(aten.copy_.default, sample(1).expand(3), sample(3))
    check_refused(aten.copy_.default, sample(2), sample(3))

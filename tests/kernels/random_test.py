import collections

import pytest
import torch

from tests.kernels.harness import check, check_refused, library, run
from tests.kernels.samples import FLOATS, layouts, sample

aten = torch.ops.aten
COUNT = 40_001
NORMAL = torch.distributions.Normal(0, 1).cdf


def drawn(op, *args, key=1, **kwargs):
    """An op in place gets a copy of its first argument, which is then the result."""
    if not op.name().partition(".")[0].endswith("_"):
        return run(op, args, kwargs, key=key)[0]
    target = args[0].clone()
    run(op, (target, *args[1:]), kwargs, key=key, wanted="")
    return target


def steps(low, high):
    return lambda x: ((x.floor() + 1 - low) / (high - low)).clamp(0, 1)


def coin(chance):
    return lambda x: (x >= 0) * (1 - chance) + (x >= 1) * chance


BLANK = torch.zeros(COUNT)
DRAWS = [
    (aten.rand.default, ([COUNT],), lambda x: x.clamp(0, 1)),
    (aten.rand_like.default, (BLANK.double(),), lambda x: x.clamp(0, 1)),
    (aten.uniform_.default, (BLANK, -2, 3), lambda x: ((x + 2) / 5).clamp(0, 1)),
    (aten.randn.default, ([COUNT],), NORMAL),
    (aten.randn_like.default, (BLANK.double(),), NORMAL),
    (aten.normal_.default, (BLANK, 1, 0.5), lambda x: NORMAL((x - 1) * 2)),
    (aten.randint.default, (3, [COUNT]), steps(0, 3)),
    (aten.randint.low, (-2, 3, [COUNT]), steps(-2, 3)),
    (aten.randint_like.default, (BLANK, 2), steps(0, 2)),
    (aten.randint_like.low_dtype, (BLANK.char(), -3, 0), steps(-3, 0)),
    (aten.random_.default, (BLANK.char(),), steps(0, 128)),
    (aten.random_.to, (BLANK, 4), steps(0, 4)),
    (getattr(aten.random_, "from"), (BLANK.int(), -2, 2), steps(-2, 2)),
    (aten.bernoulli.default, (BLANK + 0.3,), coin(0.3)),
    (aten.bernoulli.p, (BLANK.bool(), 0.9), coin(0.9)),
    (aten.bernoulli_.float, (BLANK, 0.1), coin(0.1)),
    (aten.bernoulli_.Tensor, (BLANK.long(), torch.tensor([0.6])), coin(0.6)),
]


@pytest.mark.parametrize(("op", "args", "distribution"), DRAWS, ids=[x[0].name() for x in DRAWS])
def test_draws_are_independent_and_repeat(op, args, distribution):
    library.set_threads(3)
    values = drawn(op, *args)
    library.set_threads(1)
    assert torch.equal(values, drawn(op, *args))
    assert values.dtype == op(*(x.clone() if torch.is_tensor(x) else x for x in args)).dtype
    values, points = values.double(), torch.linspace(-3.1, 3.1, 50).double()
    limit = 4.5 / COUNT**0.5
    assert (
        (values[:, None] <= points).double().mean(0) - distribution(points)
    ).abs().max() < limit / 2
    others = [drawn(op, *args, key=2).double(), *(values.roll(lag) for lag in (1, 2, 128, 256))]
    assert torch.stack([values, *others]).corrcoef()[0, 1:].abs().max() < limit


def test_integers_from_the_overload_with_a_generator():
    found = drawn(aten.randint.generator, 4, [99], generator=None, dtype=torch.int32)
    torch.testing.assert_close(found, drawn(aten.randint.default, 4, [99], dtype=torch.int32))


def test_the_generator_is_threefry():
    """Its published first answer, for a key and a counter of 0."""
    (found,) = run(aten.rand.default, ([1],), {"dtype": torch.float64}, key=0)
    assert found.item() == (0x6B200159_99BA4EFE >> 11) / 2**53


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_range_is_open_at_its_end(dtype):
    values = drawn(aten.rand.default, [COUNT], dtype=dtype)
    assert values.min() >= 0
    assert 0.99 < values.max() < 1


def test_dropout():
    for x in layouts(9, 10, 111):
        result, mask = run(aten.native_dropout.default, (x, 0.25, True), wanted="11")
        torch.testing.assert_close(result, x * mask / 0.75, check_stride=True)
        assert abs(mask.float().mean() - 0.75) < 0.02
    for chance, train in ((0.0, None), (1.0, True), (0.5, False)):
        check(aten.native_dropout.default, sample(999), chance, train)


def test_a_draw_fills_only_its_view():
    x = torch.zeros(9, 2)
    run(aten.bernoulli_.float, (x[:, 1], 1.0), wanted="")
    assert x.tolist() == [[0, 1]] * 9


def test_all_permutations_are_as_likely():
    orders = [tuple(drawn(aten.randperm.default, 3, key=key).tolist()) for key in range(1, 601)]
    counts = collections.Counter(orders)
    assert len(counts) == 6
    assert min(counts.values()) > 70
    assert drawn(aten.randperm.default, 999).sort().values.tolist() == [*range(999)]
    check(aten.randperm.default, 0)


def test_wrong_parameters():
    check_refused(aten.bernoulli_.float, sample(3), 1.5)
    check_refused(aten.bernoulli.default, torch.tensor([0.5, -1]))
    check_refused(aten.uniform_.default, sample(3), 2, 1)
    check_refused(aten.normal_.default, sample(3), 0, -1)
    check_refused(aten.randint.low, 3, 3, [2])
    check_refused(aten.randint.default, 300, [2], dtype=torch.uint8)
    check_refused(aten.rand.default, [2], dtype=torch.int64)
    check_refused(aten.randperm.default, -1)

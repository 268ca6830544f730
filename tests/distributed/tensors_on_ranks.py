"""Collectives and global tensors. Each of 4 ranks runs this file."""

import copy
import itertools
import math
import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed import tensor as dtensor
from torch.nn import functional
from torch.testing import assert_close

import fatwood
from fatwood import distributed as fd
from fatwood.distributed import _layout, _tensor
from fatwood.distributed.sbp import broadcast, partial_sum, split
from tests import models
from tests.distributed import simulation

fd.init(timeout=60)
RANK = fd.rank()
ALL, SQUARE = fd.placement("cpu", range(4)), fd.placement("cpu", [[0, 1], [2, 3]])


@pytest.fixture(autouse=True)
def same_seed():
    torch.manual_seed(0)


def spread(whole, sbp, placement=ALL):
    return fd.to_global(whole, placement, [broadcast] * len(placement.shape)).to_global(sbp=sbp)


def whole_of(tensor):
    return tensor.to_global(ALL, broadcast).to_local()


COLLECTIVES = {
    "all_reduce": (fd.all_reduce, lambda xs, r: sum(xs)),
    "all_gather": (lambda x: fd.all_gather(x, -1), lambda xs, r: torch.cat(xs, 1)),
    "reduce_scatter": (lambda x: fd.reduce_scatter(x, 1), lambda xs, r: sum(xs).chunk(4, 1)[r]),
    "all_to_all": (
        lambda x: fd.all_to_all(x, 1, 0),
        lambda xs, r: torch.cat([x.chunk(4, 1)[r] for x in xs]),
    ),
    "broadcast": (lambda x: fd.broadcast(x, 2), lambda xs, r: xs[2]),
    "among_some": (
        lambda x: fd.all_gather(x, ranks=[RANK, (RANK + 2) % 4]),
        lambda xs, r: torch.cat(xs[r % 2 :: 2]),
    ),
    "send": (
        lambda x: fd.receive(x, RANK - 1) if RANK % 2 else x + fd.send(x * 3, RANK + 1),
        lambda xs, r: xs[r - 1] * 3 if r % 2 else xs[r],
    ),
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_a_collective_and_its_gradient_eagerly_and_in_programs(name):
    ours, oracle = COLLECTIVES[name]
    xs = [torch.randn(8, 3).t().requires_grad_() for _ in range(4)]
    results = [oracle(xs, rank) for rank in range(4)]
    gradients = torch.autograd.grad(
        sum(each.sin().sum() for each in results), xs, materialize_grads=True
    )
    result = ours(xs[RANK])
    assert_close(result, results[RANK])
    assert_close(torch.autograd.grad(result.sin().sum(), xs[RANK])[0], gradients[RANK])

    path = Path(os.environ["FOLDER"], f"{name}.{RANK}.fw")
    fatwood.export(models.Function(ours), xs[RANK].detach()).save(path)
    assert "fatwood_comm::" in str(fatwood.load(path))
    assert_close(fatwood.load(path)(xs[RANK]), results[RANK])

    result = fatwood.training.TorchModule(models.Function(ours))(xs[RANK])
    assert_close(torch.autograd.grad(result.sin().sum(), xs[RANK])[0], gradients[RANK])


def test_a_stored_program_of_version_1():
    names = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"]
    xs = torch.randn(4, 3, 8).unbind()
    program = fatwood.load(Path(__file__).with_name("version_1") / "collectives.fw")
    assert_close(program(xs[RANK]), [COLLECTIVES[name][1](xs, RANK) for name in names])


def test_a_program_keeps_a_collective_whose_result_it_ignores():
    model = models.Function(lambda x: [x + 1, fd.all_reduce(x)][RANK == 0])
    assert fatwood.export(model, torch.ones(2))(torch.ones(2)).tolist() == [2 + 2 * (RANK == 0)] * 2


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.bfloat16, torch.complex64])
def test_any_type_moves(dtype):
    whole = (torch.randn(5, 6) * 3).to(dtype).conj()
    assert_close(whole_of(spread(whole, split(0)).to_global(sbp=split(1))), whole)


def test_a_sample_of_conversions_with_their_gradients():
    grids = [[0, 1, 2, 3], [3, 1, 0], [0, 1], [2, 3], [2], [[0, 1], [2, 3]], [[3, 1], [0, 2]]]
    chosen, numbers = random.Random(0), np.random.default_rng(0)
    pairs = list(itertools.product(simulation.layouts_on(grids[0], (8, 4)), repeat=2))
    for shape in [(5, 3)] * 100 + [(8, 4)] * 40 + [(), (0, 3), (2, 1, 5)] * 10:
        pairs.append(
            [chosen.choice(simulation.layouts_on(chosen.choice(grids), shape)) for _ in "ab"]
        )
    for source, target in pairs:
        whole, gradient = (numbers.integers(-99, 99, source.shape).astype(float) for _ in "ab")

        def own(array, layout):
            return torch.tensor(simulation.scatter(array, layout, numbers).get(RANK, np.zeros(0)))

        local = own(whole, source).requires_grad_(source.piece(RANK) is not None)
        tensor = fd.to_global(local, source.placement, _layout.sbps_of(source.codes))
        tensor = tensor.to_global(placement=target.placement, sbp=_layout.sbps_of(target.codes))
        assert (tensor.shape, tensor.placement) == (whole.shape, target.placement)
        pieces = [None] * 4
        torch.distributed.all_gather_object(pieces, tensor.to_local().detach().numpy())
        assert np.array_equal(simulation.gather(pieces, target), whole), (source, target)

        tensor.to_local().backward(own(gradient, _tensor._of_gradient(target)))
        expected = own(gradient, _tensor._of_gradient(source))
        assert not local.requires_grad or torch.equal(local.grad, expected), (source, target)


def test_the_first_rank_gives_a_broadcast_its_values_and_outsiders_give_nothing():
    local = torch.full((2,), float(RANK)) if RANK else None
    tensor = fd.to_global(local, fd.placement("cpu", [3, 1, 2]), broadcast)
    assert tensor.to_local().tolist() == ([3, 3] if RANK else [])
    assert ("holds tensor([3., 3.])" if RANK else "holds nothing") in repr(tensor)
    assert "shape=[2], dtype=torch.float32, placement('cpu', [3, 1, 2]), sbp=(broadcast,)" in str(
        tensor
    )


@pytest.mark.parametrize(
    "sbp", [(split(0),), (partial_sum,), (split(0), split(0)), (partial_sum, split(1))], ids=str
)
def test_to_and_from_dtensor(sbp):
    whole = torch.randn(5, 3, requires_grad=True)
    theirs = spread(whole, sbp, ALL if len(sbp) == 1 else SQUARE).to_dtensor()
    assert_close(theirs.full_tensor(), whole)
    back = fd.from_dtensor(theirs * 2)
    assert back.sbp == sbp
    whole_of(back).sin().sum().backward()
    assert_close(whole.grad, 2 * (2 * whole).cos())
    made = dtensor.distribute_tensor(
        whole.detach(), theirs.device_mesh, [dtensor.Shard(0)] * len(sbp)
    )
    assert_close(whole_of(fd.from_dtensor(made)), whole)


def test_ops_take_the_signature_that_needs_least_boxing():
    a, b = torch.randn(6, 8), torch.randn(8, 5)
    for first, second, result in [
        (split(0), broadcast, split(0)),
        (broadcast, split(1), split(1)),
        (split(1), split(0), partial_sum),
        (broadcast, broadcast, broadcast),
    ]:
        product = spread(a, first) @ spread(b, second)
        assert product.sbp == (result,)
        assert_close(whole_of(product), a @ b)
    product = spread(a, (split(0), broadcast), SQUARE) @ spread(b, (broadcast, split(1)), SQUARE)
    assert product.sbp == (split(0), split(1))
    assert (spread(a, partial_sum) * 2 + spread(a, partial_sum)).sbp == (partial_sum,)
    assert f"{spread(a, split(0)).sum():.3f}" == f"{a.sum():.3f}"


@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: x * math.inf,
        lambda x, _: x * 1e38,
        lambda x, _: x / 0,
        lambda x, _: x / 1e-50,
        lambda x, _: x.add(x, alpha=-math.inf),
        lambda x, _: x.clone().mul_(1).neg_() * math.nan,
        lambda x, other: other * x,
        lambda x, other: x / other,
    ],
)
def test_a_partial_sum_meets_infinities_as_the_whole_does(function):
    terms = torch.tensor([[5.0, 1, 0], [-4, 0, 0], [0, -2, 0], [1, 0, 0]])
    other = torch.tensor([math.inf, 0, 0])
    found = function(spread(terms, split(0)).sum(0), spread(other, broadcast))
    assert_close(whole_of(found), function(terms.sum(0), other), equal_nan=True)


FUNCTIONS = [
    lambda x: (x + 1).relu() * x.mean(0) - x.softmax(0),
    lambda x: x.t().reshape(3, 5).cumsum(1)[1:, 2].sum(),
    lambda x: torch.cat([x, x * x]).max(0)[0] + x.var(),
    lambda x: functional.layer_norm(x @ x.t(), (5,)).mul_(2),
    lambda x: x.unsqueeze(1).squeeze().double().chunk(2)[1].abs().amax(0),
    lambda x: functional.interpolate(x[:, :, None, None], scale_factor=2),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_ops_and_their_gradients_in_every_layout(function):
    whole = torch.randn(5, 3, requires_grad=True)
    expected = function(whole)
    (gradient,) = torch.autograd.grad(expected.sin().sum(), whole)
    layouts = [x for ranks in (range(4), [2, 1]) for x in simulation.layouts_on(ranks, (5, 3))]
    for layout in layouts + simulation.layouts_on(SQUARE.ranks, (5, 3))[::3]:
        tensor = spread(whole, broadcast).to_global(layout.placement, _layout.sbps_of(layout.codes))
        result = function(tensor)
        assert_close(whole_of(result), expected, atol=1e-5, rtol=1e-5)
        assert_close(
            torch.autograd.grad(result.sin().sum(), whole)[0], gradient, atol=1e-4, rtol=1e-4
        )


def test_a_module_trains_on_global_tensors():
    plain = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3)).double()
    sharded = copy.deepcopy(plain)
    layouts = {"0.weight": split(0), "3.weight": split(1)}
    state = {
        name: spread(each, (broadcast, layouts.get(name, broadcast)), SQUARE)
        for name, each in plain.state_dict().items()
    }
    sharded.load_state_dict(state, assign=True)
    optimizers = [torch.optim.AdamW(each.parameters(), 0.01, eps=1e-6) for each in (plain, sharded)]
    for _ in range(3):
        batch = torch.randn(7, 6).double(), torch.randint(3, (7,))
        pieces = [spread(each, (split(0), broadcast), SQUARE) for each in batch]
        for model, (x, labels), optimizer in zip(
            (plain, sharded), (batch, pieces), optimizers, strict=True
        ):
            optimizer.zero_grad()
            functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
    assert sharded[3].weight.sbp == (broadcast, split(1))
    assert_close(
        {k: whole_of(x) for k, x in sharded.state_dict().items()}, dict(plain.state_dict())
    )


def test_a_module_changes_its_type():
    plain = nn.Linear(3, 5)
    sharded = copy.deepcopy(plain)
    state = {name: spread(each, split(0)) for name, each in plain.state_dict().items()}
    sharded.load_state_dict(state, assign=True)
    assert_close(whole_of(sharded.double().weight), plain.double().weight)
    with pytest.raises(TypeError, match="must be global"):
        sharded.bias.data = torch.ones(5)


def test_every_rank_can_read_the_whole():
    whole = torch.arange(10).view(5, 2)
    tensor = spread(whole, split(0), fd.placement("cpu", [2, 1]))
    assert tensor.tolist() == tensor.numpy().tolist() == whole.tolist()


@pytest.mark.parametrize("kind", ["Adadelta", "Adafactor", "Adagrad", "RMSprop", "SGD"])
def test_data_parallel_gradients_are_whole(kind):
    x, weight = torch.randn(7, 4).double(), torch.randn(4, 3).double()
    weights = [nn.Parameter(each) for each in (weight.clone(), spread(weight, broadcast))]
    for rows, each in zip((x, spread(x, split(0))), weights, strict=True):
        optimizer = getattr(torch.optim, kind)([each], 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            (rows @ each).sin().sum().backward()
            nn.utils.clip_grad_value_(each, 0.5)
            optimizer.step()
    assert weights[1].grad.sbp == (broadcast,)
    assert_close(weights[1].to_local(), weights[0])


def test_an_op_in_place_keeps_its_layout():
    terms = fd.to_global(torch.full((3,), RANK + 1.0), ALL, partial_sum)
    assert spread(torch.ones(3), broadcast).mul_(terms).to_local().tolist() == [10] * 3


def test_an_op_may_write_two_results():
    whole = torch.randn(5, 3)
    out = [spread(torch.zeros(3, dtype=each), broadcast) for each in (torch.float32, torch.int64)]
    found = torch.max(spread(whole, broadcast), 0, out=out)
    assert_close([whole_of(each) for each in found], list(whole.max(0)))


def test_views_and_copies_are_those_of_torch():
    x = spread(torch.ones(5, 3), split(0))
    x.t().contiguous().zero_()
    x.t()[1].mul_(2)
    assert x.tolist() == [[1, 2, 1]] * 5
    row = x[0]
    x.zero_()
    with pytest.raises(ValueError, match="Take the view again"):
        row.sum()
    strided = fd.to_global(torch.ones(2, 2).t(), ALL, split(0))
    with pytest.raises(fd.SignatureError, match="made a copy"):
        strided.view(-1).zero_()


@torch.inference_mode()
def test_a_stale_copy_is_noticed_in_inference_mode():
    x = spread(torch.ones(5, 3), split(0))
    row = x[0]
    x.t().mul_(2)
    with pytest.raises(ValueError, match="Take the view again"):
        row.sum()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16])
def test_the_bits_of_a_sum_are_not_the_sum_of_the_bits(dtype):
    terms = fd.to_global(torch.ones(5, 2), ALL, partial_sum)
    for tensor in terms, terms.to_global(sbp=split(0)), terms.to_global(sbp=split(1)):
        assert_close(whole_of(tensor.view(dtype)), torch.full((5, 2), 4.0).view(dtype))


def test_a_mean_of_16_bit_losses_does_not_overflow():
    x = spread(torch.ones(512, 512).half(), split(0))
    assert_close(whole_of(functional.mse_loss(x, x * 0)), torch.tensor(1.0).half())


def test_integers_that_no_backend_adds():
    assert_close(fd.all_reduce(torch.tensor([RANK]).short()), torch.tensor([6]).short())


def test_dtensor_needs_ranks_that_ascend():
    whole = torch.arange(8.0)
    tensor = spread(whole, split(0), fd.placement("cpu", [2, 0, 3, 1]))
    assert_close(tensor.to_dtensor().full_tensor(), whole)
    with pytest.raises(ValueError, match="ranks ascend"):
        tensor.to_dtensor(dtensor.DeviceMesh("cpu", [2, 0, 3, 1]))


@pytest.mark.parametrize("seed", [0, RANK], ids=["one seed", "a seed each"])
def test_replicas_draw_the_same_numbers_and_other_pieces_do_not(seed):
    torch.manual_seed(seed)
    ones = spread(torch.ones(2, 200), (split(0), broadcast), SQUARE)
    for drawn in functional.dropout(ones), ones.clone().normal_():
        rows = fd.all_gather(drawn.to_local())
        assert torch.equal(rows[0], rows[1])
        assert not torch.equal(rows[0], rows[2])


def test_an_op_that_no_signature_fits_shows_layouts_and_signatures():
    rows, terms = (spread(torch.ones(4, 4), sbp) for sbp in (split(0), partial_sum))
    with pytest.raises(fd.SignatureError) as raised:
        terms.relu_()
    assert "self: [4, 4] as (partial_sum,) on placement('cpu', [0, 1, 2, 3])" in str(raised.value)
    assert "(self: B) -> B\n  (self: S0) -> S0\n  (self: S1) -> S1" in str(raised.value)
    with pytest.raises(fd.SignatureError, match="no rule for it"):
        rows.trace()
    assert rows.to_global(sbp=broadcast).trace().item() == 4
    with pytest.raises(fd.SignatureError, match="different placements"):
        rows + rows.to_global(fd.placement("cpu", [0, 1]))
    with pytest.raises(fd.SignatureError, match="made a copy"):
        rows[0].zero_()
    with pytest.raises(ValueError, match="both global and local"):
        rows + torch.ones(4)
    with pytest.raises(ValueError, match="depends on values"):
        rows[rows > 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fd.all_reduce(torch.ones(2 + (RANK == 3))), r"float32\[2\].*rank 3 has .*\[3\]"),
        (
            lambda: (fd.all_gather if RANK else fd.all_reduce)(torch.ones(2)),
            "rank 1 has all_gather",
        ),
        (lambda: fd.to_global(torch.ones(2, 2 + RANK), ALL, split(0)), "disagree on shapes"),
        (lambda: fd.to_global(torch.ones(2, *[1] * RANK), ALL, split(0)), "disagree on shapes"),
        (lambda: fd.to_global(torch.ones(RANK), ALL, split(0)), "balanced"),
        (lambda: fd.to_global(torch.tensor([1 if RANK else 1.0]), ALL, split(0)), "their types"),
        (lambda: fd.to_global(torch.ones(2, 2), ALL, split(RANK % 2)), "their sbp"),
        (lambda: fd.to_global(torch.ones(2), SQUARE, split(0)), "has 2 axes"),
        (lambda: fd.to_global(torch.ones(2), ALL, split(1)), "does not fit"),
        (lambda: fd.to_global(torch.ones(2), fd.placement("cpu", [4]), broadcast), "has 4 ranks"),
        (lambda: spread(torch.ones(4, 4), partial_sum).to_global(sbp=split(RANK % 2)), "disagree"),
        (lambda: fd.reduce_scatter(torch.ones(5)), "does not divide"),
    ],
)
def test_every_rank_hears_of_a_mistake_and_goes_on(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert fd.all_reduce(torch.tensor(1)) == 4


def test_every_rank_measures_the_same_costs():
    costs = [None] * 4
    torch.distributed.all_gather_object(costs, fd.measure_costs(SQUARE))
    assert costs == [costs[0]] * 4
    assert [1e6 < link.bandwidth < 1e12 for link in costs[0].links] == [True, True]

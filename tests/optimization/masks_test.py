"""The statement `keep` and attention with dropout, against masks that numpy makes."""

import itertools
import random

import pytest
import torch
from torch.testing import assert_close

from fatwood import _C
from fatwood._graph import Builder, Given, file
from tests import masks


def kept(key, chance, shape):
    spread = torch.tensor(key).expand(shape)
    return torch.ops.fatwood.fused([spread], [chance], "keep(x0, c0); float32(v0)")[0]


def test_the_oracle_gives_the_published_answers_of_threefry():
    for rounds, expected in ((13, [0x9D1C5EC6, 0x8BD50731]), (20, [0x6B200159, 0x99BA4EFE])):
        assert [int(word[0]) for word in masks.threefry(0, [0], rounds)] == expected


@pytest.mark.parametrize("seed", range(12))
def test_a_mask_depends_on_no_layout_and_no_thread(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 7, 33, 70]) for _ in range(seed % 4)] + [131] * (seed > 3)
    key, chance, threads = rng.getrandbits(64) - 2**63, rng.random(), torch.get_num_threads()
    order = rng.sample(range(len(shape)), len(shape))
    x = torch.empty_permuted(shape, order).normal_()
    code = "double: " * (seed % 3 == 0) + "keep(x1, c0); mul(x0, v0); float32(v1)"
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            (found,) = torch.ops.fatwood.fused([x, torch.tensor(key)], [chance], code)
            assert torch.equal(found, x * masks.mask(key, chance, shape))
    finally:
        torch.set_num_threads(threads)


def test_elements_and_keys_are_independent():
    count = 2**18
    centred = [kept(key, 0.5, [count + 1024]) * 2 - 1 for key in (0, 1, 2**32, 2**62)]
    products = [a[:count] * b[:count] for a, b in itertools.combinations(centred, 2)]
    products += [x[:count] * x[lag : lag + count] for x in centred for lag in (1, 2, 64, 1024)]
    assert max(abs(x.mean()) for x in centred + products) < 4 / count**0.5
    for chance in (0, 1e-3, 0.9, 1):
        assert (
            abs(kept(5, chance, [count]).mean() - chance)
            <= 4 * (chance * (1 - chance) / count) ** 0.5 + 1e-7
        )


def test_wrong_keys_and_chances():
    fused, key = torch.ops.fatwood.fused, torch.tensor([1])
    for inputs, chance, code, message in [
        ([key.float()], 0.5, "keep(x0, c0)", "must be int64"),
        ([key], 1.5, "keep(x0, c0)", "from 0 to 1"),
        ([key], torch.nan, "keep(x0, c0)", "from 0 to 1"),
        ([key], 0.5, "keep(c0, x0)", "fused code"),
    ]:
        with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
            fused(inputs, [chance], code + "; bool(v0)")


def in_the_core(op, arguments, likes):
    """Through a portable program of one node."""
    graph, tensors = Builder("inference"), [x for x in arguments if torch.is_tensor(x)]
    graph.begin_stage("forward")
    graph.settings |= {"portable": True, "inputs_may_overlap": True}
    names = (f"x{number}" for number in itertools.count())
    operands = [
        graph.add_given(Given(next(names), graph.value(x.dtype, x.shape)))
        if torch.is_tensor(x)
        else x
        for x in arguments
    ]
    results = [graph.value(like.dtype, like.shape) for like in likes]
    graph.add_node(op.name(), *operands, results=results)
    for result in results:
        graph.add_output(next(names), result)
    return _C.Session(file.assemble(graph.build()), "cpu", False).run(tensors)


def in_torch(op, arguments, likes):
    return op(*arguments)


def both_ways(run, q, k, v, gradient, *settings):
    ops = torch.ops.fatwood
    out, totals = run(ops.fused_attention.default, (q, k, v, *settings), (q, q[..., 0].float()))
    arguments = (gradient, q, k, v, totals, *settings)
    return [out, *run(ops.fused_attention_backward.default, arguments, (q, k, v))]


@pytest.mark.parametrize("run", [in_the_core, in_torch])
@pytest.mark.parametrize("seed", range(16))
def test_attention_with_dropout(seed, run):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    heads, key_heads = rng.choice([(1, 1), (2, 2), (4, 2)])
    rows, columns = rng.choice([(1, 1), (2, 37), (101, 101), (150, 61), (9, 1100)])
    width, p, scale = rng.choice([5, 16, 40]), rng.choice([0.1, 0.6]), rng.choice([None, -0.3])
    q, gradient = torch.randn(2, 2, rows, heads, width).transpose(2, 3)
    k, v = torch.randn(2, 2, key_heads, columns, width)
    is_causal, bias = seed % 4 == 1, None
    if seed % 4 > 1:
        bias = torch.randn(2, 1, rows, columns)
        bias[bias < -1] = bias[0, 0, 0] = -torch.inf
    if seed < 8:
        keys = torch.randint(2**62, ())
        mask = masks.mask(keys, 1 - p, (2, heads, rows, columns))
    else:
        keys = torch.randint(2**62, (heads, 2)).t()
        mask = torch.stack([masks.mask(key, 1 - p, (rows, columns)) for key in keys.flatten()])
        mask = mask.unflatten(0, keys.shape)

    leaves = [x.double().requires_grad_() for x in (q, k, v)]
    out = masks.attention(*leaves, mask.double() / (1 - p), bias, is_causal, scale)
    expected = [out, *torch.autograd.grad(out, leaves, gradient.double())]
    found = both_ways(run, q, k, v, gradient, p, is_causal, bias, scale, keys)
    assert_close(found, expected, check_dtype=False, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("run", [in_the_core, in_torch])
def test_attention_refuses_wrong_seeds_and_rates(run):
    q, key = torch.ones(2, 3, 4, 5), torch.tensor(1)
    for p, seed in [(1.0, key), (-0.1, key), (0.5, key.float()), (0.5, key.expand(3))]:
        with pytest.raises((RuntimeError, TypeError, ValueError), match=r"seed|int64"):
            both_ways(run, q, q, q, q, p, False, None, None, seed)

"""The kernels that keep bfloat16 in memory. Small integers have sums that float32 holds exactly."""

import random
from pathlib import Path

import pytest
import torch

from tests.kernels.convolution_test import LARGE, any_layer, channels_last
from tests.kernels.harness import library, run
from tests.kernels.threads import on_threads

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def integers(*shape):
    return torch.randint(-3, 4, shape).bfloat16()


def layouts(rows, columns):
    """Each lies among NaNs, which a kernel that read too far would spread."""
    for transposes, step in [(False, 1), (True, 1), (False, 2)]:
        height, width = (columns, rows) if transposes else (rows, columns)
        memory = torch.full((height + 1, step * width + 3), torch.nan).bfloat16()
        view = memory[:-1, 1 : 1 + step * width : step].copy_(integers(height, width))
        yield view.mT if transposes else view


def test_the_processors_own_instruction_runs_where_it_has_one():
    has_it = library.instruction_set() == 2 and "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    subnormal, large = torch.full((4, 4), 2.0**-130), torch.full((4, 4), 2.0**100)
    (found,) = run(aten.mm.default, (subnormal.bfloat16(), large.bfloat16()))
    assert found.unique().tolist() == [0 if has_it else 2.0**-28]


def test_products_of_awkward_sizes():
    chance = random.Random(0)
    sizes = [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 130, 261]
    large = [(141, 2501, 70), (900, 40, 1100), (3, 1025, 500)]
    for m, k, n in [chance.choices(sizes, k=3) for _ in range(200)] + large * 4:
        a, b, bias = chance.choice([*layouts(m, k)]), chance.choice([*layouts(k, n)]), integers(n)
        exact = a.double() @ b.double()
        (found,) = run(aten.mm.default, (a, b), unchanging=chance.choice([(), (1,)]))
        assert torch.equal(found, exact.bfloat16()), (m, k, n)
        (found,) = run(aten.addmm.default, (bias, a, b))
        assert torch.equal(found, (exact + bias).bfloat16()), (m, k, n)


def test_a_row_has_the_same_bits_however_it_is_computed():
    a, b = torch.randn(300, 1523).bfloat16(), torch.randn(1523, 701).bfloat16()
    (whole,) = run(aten.mm.default, (a, b))
    torch.testing.assert_close(whole, (a.double() @ b.double()).bfloat16(), rtol=0.01, atol=1e-3)
    for rows, threads in [(1, 2), (7, 1), (300, 16)]:
        for left, right in [(a, b.mT.contiguous().mT), (a.mT.contiguous().mT, b)]:
            for unchanging in ((), (1,)):
                with on_threads(threads):
                    (part,) = run(aten.mm.default, (left[:rows], right), unchanging=unchanging)
                assert torch.equal(part, whole[:rows])


@pytest.mark.parametrize("is_depthwise", [False, True])
def test_convolutions(is_depthwise):
    chance = random.Random(3)
    layers = [any_layer(chance, is_depthwise, True) for _ in range(80)]
    for layer in layers + [x for x in LARGE if (x.channels == 1) == is_depthwise]:
        # Where they are converted to float32, Winograd's rounding may tip a last bit.
        tolerance = 2**-7 if layer.taps == [3, 3] and layer.channels >= 32 else 0
        layer.check(lambda x: channels_last(x.bfloat16()), chance.choice([(), (1,)]), tolerance)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("shape", [(3, 5, 4, 3), (2, 37, 30, 31), (9, 20)])
def test_batch_norm(shape, is_training):
    x, gradient = (channels_last((torch.randn(shape) + 2).bfloat16()) for _ in range(2))
    weight, bias, mean, variance = torch.rand(4, shape[1]) + 0.5

    def results(call, x, gradient):
        state = [t.to(torch.promote_types(x.dtype, t.dtype), copy=True) for t in (weight, bias)]
        running = [t.to(state[0].dtype, copy=True) for t in (mean, variance)]
        out, *saved = call(aten.native_batch_norm, x, *state, *running, is_training, 0.1, 1e-5)
        rest = state[0], *running, *saved, is_training, 1e-5, [True] * 3
        return out, *running, *call(aten.native_batch_norm_backward, gradient, x, *rest)

    found = results(lambda op, *args: run(op.default, args, wanted="111"), x, gradient)
    exact = results(lambda op, *args: op(*args), x.double(), gradient.double())
    for result, right in zip(found, exact, strict=True):
        rtol = 2**-8 if result.dtype == torch.bfloat16 else 1e-4
        torch.testing.assert_close(result.double(), right, rtol=rtol, atol=1e-3)
    assert found[0].stride() == found[3].stride() == x.stride()


@pytest.mark.parametrize("dims", [[0], [1], [2, 3], [0, 2, 3]])
def test_sums(dims):
    for x in (integers(40, 37, 9, 8), channels_last(integers(40, 37, 9, 8))):
        (found,) = run(aten.sum.dim_IntList, (x, dims))
        assert torch.equal(found, x.double().sum(dims).bfloat16())

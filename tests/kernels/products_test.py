import random

import pytest
import torch

from tests.kernels.harness import ROWS, check, check_refused, run
from tests.kernels.threads import on_threads

aten = torch.ops.aten
CLOSE = {"rtol": 1e-4, "atol": 2e-4}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def layouts(*shape):
    """Row-major, column-major, with gaps and an offset, and with one row for all."""
    yield torch.randn(shape)
    yield torch.randn(*shape[:-2], shape[-1], shape[-2]).mT
    yield torch.randn(*shape[:-1], 2 * shape[-1] + 1)[..., 1::2]
    yield torch.randn(*shape[:-2], 1, shape[-1]).expand(shape)


def test_matrices_of_awkward_sizes():
    chance = random.Random(0)
    sizes = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 24, 31, 32, 33, 48, 97, 200, 261]
    for m, k, n in [chance.choices(sizes, k=3) for _ in range(150)] + [(103, 790, 210)]:
        a, b = chance.choice([*layouts(m, k)]), chance.choice([*layouts(k, n)])
        check(aten.mm.default, a, b, unchanging=chance.choice([(), (1,)]), **CLOSE)
        check(aten.addmm.default, torch.randn(n), a, b, **CLOSE)


def test_a_row_has_the_same_bits_however_it_is_computed():
    a, b, bias = torch.randn(110, 523), torch.randn(523, 2101), torch.randn(2101)
    (whole,) = run(aten.addmm.default, (bias, a, b))
    torch.testing.assert_close(whole, a @ b + bias, **CLOSE)
    for rows in (1, 2, 7):
        for weight in (b, b.mT.contiguous().mT):
            for unchanging in ((), (2,)):
                with on_threads(1 + rows):
                    (part,) = run(
                        aten.addmm.default, (bias, a[:rows], weight), unchanging=unchanging
                    )
                assert torch.equal(part, whole[:rows])


@pytest.mark.parametrize("k", [0, 19])
@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (0, 1), (0.5, -2), (1, 0), (0, 0)])
def test_terms(k, beta, alpha):
    a, b = torch.randn(3, 5, k), torch.randn(3, k, 7)
    for shape in [(), (1,), (7,), (5, 1), (1, 7), (5, 7)]:
        term = torch.randn(shape) if beta else torch.full(shape, torch.nan)
        check(aten.addmm.default, term, a[0], b[0], beta=beta, alpha=alpha)
        check(aten.baddbmm.default, term, a, b, beta=beta, alpha=alpha)
    for shape in [(1,), (5,)]:
        term = torch.randn(shape)
        (found,) = run(aten.addmv.default, (term, a[0], b[0, :, 0]), {"beta": beta, "alpha": alpha})
        torch.testing.assert_close(found, beta * term + alpha * a[0] @ b[0, :, 0])


def test_batches_and_vectors():
    for count, m, k, n in [(0, 2, 3, 4), (1, 9, 3, 1), (5, 33, 70, 18), (2, 3, 0, 4)]:
        for a, b in zip(layouts(count, m, k), reversed([*layouts(count, k, n)]), strict=True):
            check(aten.bmm.default, a, b, **CLOSE)
    for m, k in [(0, 3), (3, 0), (1, 1), (70, 1301)]:
        vector = torch.randn(2 * k)[::2]
        for a in layouts(m, k):
            check(aten.mv.default, a, vector, **CLOSE)
        check(aten.dot.default, torch.randn(k), vector, **CLOSE)


@pytest.mark.parametrize("dtype", ROWS["aten::mm"].types, ids=str)
def test_types(dtype):
    # Small integers, whose sums are exact in every type.
    a, b, term = (torch.randint(-3, 4, s).to(dtype) for s in [(2, 5, 9), (2, 4, 9), (4,)])
    check(aten.bmm.default, a, b.mT)
    check(aten.addmm.default, term, a[0], b[0].mT)
    check(aten.baddbmm.default, term, a, b.mT, beta=2, alpha=3)
    check(aten.mv.default, a[0], b[0, 0])
    check(aten.dot.default, a[0, 0], b[0, 0])


def test_float64_keeps_its_digits():
    a = torch.randn(9, 40, dtype=torch.float64)
    check(aten.addmm.default, a[0, :9], a, a.mT, alpha=0.1, rtol=1e-13, atol=1e-13)


def test_wrong_arguments():
    a = torch.ones(3, 4)
    check_refused(aten.mm.default, a, a)
    check_refused(aten.mm.default, a, a.mT.double())
    check_refused(aten.mm.default, a[0], a.mT)
    check_refused(aten.addmm.default, a[0], a, a.mT)
    check_refused(aten.addmm.default, a[:, 0].double(), a, a.mT)
    check_refused(aten.bmm.default, a.expand(2, 3, 4), a.mT[None])
    check_refused(aten.mv.default, a, a[:, 0])
    check_refused(aten.dot.default, a[0], a[:, 0])

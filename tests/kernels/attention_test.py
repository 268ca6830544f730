import pytest
import torch

from tests import masks
from tests.kernels.harness import check, check_refused, run
from tests.kernels.threads import on_threads

FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
CLOSE = {"rtol": 1e-4, "atol": 5e-5}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def tensors(heads, key_heads, rows, columns, width):
    q = torch.randn(2, rows, heads, width).transpose(1, 2)
    return q, *torch.randn(2, 2, key_heads, columns, width)


def both_ways(q, k, v, gradient, is_causal=False, **settings):
    out, totals = run(FORWARD, (q, k, v, 0.0, is_causal), settings, wanted="11")
    arguments = (gradient, q, k, v, out, totals, 0.0, is_causal)
    return [out, *run(BACKWARD, arguments, settings, wanted="111")]


def check_with_formula(q, k, v, mask):
    gradient = torch.randn(q.shape)
    leaves = [x.double().requires_grad_() for x in (q, k, v)]
    scores = leaves[0] @ leaves[1].mT / q.shape[3] ** 0.5
    # The sum is rounded as in float32, where a large mask swallows the scores.
    rounding = (scores.float() + mask).double() - scores
    out = (scores + rounding.detach()).softmax(-1) @ leaves[2]
    expected = [out, *torch.autograd.grad(out, leaves, gradient.double())]
    found = both_ways(q, k, v, gradient, attn_mask=mask)
    torch.testing.assert_close(found, [x.float() for x in expected], **CLOSE)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1, 1),
        (4, 2, 1, 70, 32),
        (2, 2, 2, 37, 5),
        (3, 3, 197, 197, 24),
        (6, 2, 150, 61, 17),
        (2, 1, 80, 530, 8),
        (1, 1, 9, 11, 300),
    ],
    ids=str,
)
def test_against_torch(sizes, is_causal):
    q, k, v = tensors(*sizes)
    hidden = torch.randn(2, 1, *sizes[2:4])
    hidden[hidden < -1] = hidden[0, 0, 0] = -torch.inf
    for settings in ({}, {"attn_mask": hidden, "scale": 0.2}):
        check(FORWARD, q, k, v, 0.0, is_causal, **settings, **CLOSE)
        out, totals = FORWARD(q, k, v, 0.0, is_causal, **settings)
        gradient = torch.randn(q.shape)
        check(BACKWARD, gradient, q, k, v, out, totals, 0.0, is_causal, **settings, **CLOSE)


@pytest.mark.parametrize("shape", [(), (21,), (60, 1), (3, 1, 21), (2, 1, 1, 21), (2, 3, 60, 21)])
def test_masks_broadcast(shape):
    mask = torch.randn(*shape, 2)[..., 0]
    check_with_formula(*(x.mT.contiguous().mT for x in tensors(3, 3, 60, 21, 8)), mask)


def test_a_row_under_a_large_mask_has_even_weights():
    mask = torch.zeros(9, 13)
    mask[2] = mask[:, 5] = -1e9
    check_with_formula(*tensors(2, 2, 9, 13, 8), mask)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "sizes", [(2, 1, 9, 13, 8), (2, 2, 1, 1, 1), (3, 3, 197, 1101, 33)], ids=str
)
def test_16_bits(dtype, sizes):
    """Within the rounding of the weights and of the results to that type."""
    q, k, v = tensors(*sizes)
    given = [x.to(dtype) for x in (q, k.mT.contiguous().mT, v, torch.randn(q.shape))]
    hidden = torch.where(torch.arange(sizes[3]) <= sizes[3] // 2, 0.0, -torch.inf)
    for settings in ({}, {"is_causal": True}, {"attn_mask": hidden}):
        wide = both_ways(*(x.float() for x in given), **settings)
        for found, right in zip(both_ways(*given, **settings), wide, strict=True):
            assert found.dtype == dtype
            assert (found - right).norm() <= torch.finfo(dtype).eps / 2 * right.norm() + 1e-6


@pytest.mark.parametrize("is_causal", [False, True])
def test_dropout_on_any_number_of_threads(is_causal):
    (q, k, v), key, ops = tensors(6, 2, 131, 77, 16), torch.tensor(3**39), torch.ops.fatwood
    gradient, settings = torch.randn(q.shape), (0.25, is_causal, None, None, key)
    leaves = [x.double().requires_grad_() for x in (q, k, v)]
    gains = masks.mask(key, 0.75, (2, 6, 131, 77)).double() / 0.75
    precise = masks.attention(*leaves, gains, is_causal=is_causal)
    found = []
    for count in (1, 5):
        with on_threads(count):
            out, totals = run(ops.fused_attention.default, (q, k, v, *settings), wanted="11")
            arguments = (gradient, q, k, v, totals, *settings)
            found.append([out, *run(ops.fused_attention_backward.default, arguments, wanted="111")])
    torch.testing.assert_close(*found, rtol=0, atol=0)
    expected = [precise, *torch.autograd.grad(precise, leaves, gradient.double())]
    torch.testing.assert_close(found[0], [x.float() for x in expected])


def test_threads_change_no_bit():
    given = (*tensors(6, 2, 130, 130, 16), torch.randn(2, 6, 130, 16), True)
    with on_threads(1):
        alone = both_ways(*given)
    with on_threads(5):
        torch.testing.assert_close(both_ways(*given), alone, rtol=0, atol=0)


@pytest.mark.parametrize("sizes", [(0, 0, 3, 3, 4), (2, 2, 0, 3, 4), (2, 2, 3, 0, 4)], ids=str)
def test_nothing_to_attend_to(sizes):
    q, k, v = tensors(*sizes)
    expected = [torch.zeros(x.shape) for x in (q, q, k, v)]
    torch.testing.assert_close(both_ways(q, k, v, torch.ones(q.shape)), expected)


def test_wrong_arguments():
    q, k, v = tensors(2, 2, 5, 6, 4)
    check_refused(FORWARD, q[0], k[0], v[0])
    check_refused(FORWARD, q, k, v[..., :2])
    check_refused(FORWARD, q, k, v, 0.5)
    check_refused(FORWARD, q, k, v, attn_mask=torch.ones(5, 7))


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 150, 1), (2, 1, 1, 1), (2, 4, 150, 1), "triangle"])
def test_masks_that_hide_the_last_keys(shape, is_causal):
    (q, k, v), gradient = tensors(4, 2, 150, 170, 16), torch.randn(2, 4, 150, 16)
    reaches = torch.arange(150)[:, None] if shape == "triangle" else torch.randint(60, shape)
    mask = torch.where(torch.arange(170) < reaches, 0.0, -torch.inf)
    settings = {"attn_mask": mask.expand(2, 4, 150, 170), **CLOSE}
    check(FORWARD, q, k, v, 0.0, is_causal, **settings)
    out, totals = FORWARD(q, k, v, 0.0, is_causal, attn_mask=settings["attn_mask"])
    check(BACKWARD, gradient, q, k, v, out, totals, 0.0, is_causal, **settings)


@pytest.mark.parametrize("place", range(4))
def test_a_nan_spreads_through_hidden_keys_too(place):
    given = [*torch.randn(4, 1, 2, 64, 8)]
    given[place][0, 1, -1, 3] = torch.nan
    mask = torch.where(torch.arange(64) < 5, 0.0, -torch.inf)
    leaves = [x.clone().requires_grad_() for x in given[:3]]
    out = (leaves[0] @ leaves[1].mT / 8**0.5 + mask).softmax(-1) @ leaves[2]
    expected = [out, *torch.autograd.grad(out, leaves, given[3])]
    torch.testing.assert_close(both_ways(*given, attn_mask=mask), expected, equal_nan=True, **CLOSE)

import pytest
import torch
from torch.nn import functional

from tests.kernels.harness import KernelError, own_op, run
from tests.kernels.layer_inputs import check_repeats, integers, normal, spaced

OP = own_op(
    "linear_cross_entropy(Tensor input, Tensor weight, Tensor? bias, Tensor target, bool mean, "
    "int ignore_index, bool by_class, int block_rows, bool[3] output_mask)"
)
ALL = [True] * 3


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize(
    ("rows", "width", "classes", "block"),
    [(0, 3, 5, 4), (1, 1, 1, 1), (23, 7, 37, 5), (41, 401, 790, 16)],
)
def test_against_float64(rows, width, classes, block, by_class):
    x, bias, labels = normal(rows, width), normal(classes, seed=1), integers(classes, rows)
    weight = normal(classes, width, seed=2).t() / width**0.5
    labels[1::4] = -100
    for reduction, layout in (
        ("mean", torch.Tensor.contiguous),
        ("sum", spaced),
        ("sum", torch.clone),
    ):
        leaves = [tensor.double().requires_grad_() for tensor in (x, weight, bias)]
        logits = leaves[0] @ leaves[1] + leaves[2]
        loss = functional.cross_entropy(logits, labels, reduction=reduction)
        of_input, of_weight, of_bias = torch.autograd.grad(loss, leaves)
        expected = [loss.detach(), of_input, of_weight.t() if by_class else of_weight, of_bias]
        args = (
            *map(layout, (x, weight, bias, labels)),
            reduction == "mean",
            -100,
            by_class,
            block,
            ALL,
        )
        found = run(OP, args, wanted="1111")
        torch.testing.assert_close(
            found, expected, check_dtype=False, equal_nan=True, rtol=1e-5, atol=5e-6
        )


@pytest.mark.parametrize("by_class", [False, True])
def test_threads_change_no_bit(by_class):
    tensors = normal(70, 400), normal(400, 3000) / 20, normal(3000), integers(3000, 70)
    check_repeats(OP, *tensors, True, -100, by_class, 32, ALL, wanted="1111")


def test_logits_that_are_huge_or_masked():
    x, weight, labels = normal(6, 4) * 300, normal(4, 40), integers(20, 6)
    bias = torch.zeros(40).index_fill(0, torch.arange(20, 40), -torch.inf)
    loss, of_input = run(OP, (x, weight, bias, labels, True, -100, True, 4, ALL), wanted="11")
    expected = functional.cross_entropy(x.requires_grad_() @ weight + bias, labels)
    torch.testing.assert_close((loss, of_input), (expected, *torch.autograd.grad(expected, x)))


def test_wrong_arguments():
    right = [normal(3, 4), normal(4, 5), normal(5), integers(5, 3), True, -100, True, 2, ALL]
    wrong = [(0, normal(3, 2)), (0, normal(4)), (1, normal(4, 0)), (2, normal(4))]
    wrong += [(3, integers(5, 2)), (3, normal(3)), (3, right[3] + 5), (7, 0), (8, [True])]
    for index, argument in wrong:
        with pytest.raises(
            KernelError, match=r"cannot have this loss|cannot be multiplied|out of bounds"
        ):
            run(OP, [*right[:index], argument, *right[index + 1 :]])


@pytest.mark.parametrize("by_class", [False, True])
def test_bfloat16_factors_give_float32_results(by_class):
    x, weight = normal(23, 41).bfloat16(), (normal(75, 41, seed=2) / 6).bfloat16().t()
    labels, leaves = integers(75, 23), [tensor.float().requires_grad_() for tensor in (x, weight)]
    loss = functional.cross_entropy(leaves[0] @ leaves[1], labels)
    of_input, of_weight = torch.autograd.grad(loss, leaves)
    args = x, weight, None, labels, True, -100, by_class, 8, [True, True, False]
    expected = [loss.detach(), of_input, of_weight.t() if by_class else of_weight]
    torch.testing.assert_close(run(OP, args, wanted="111"), expected, rtol=0.01, atol=1e-3)

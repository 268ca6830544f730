"""Formulas and direct kernels against eager torch, on the values where arithmetic goes wrong."""

import itertools
import math
import random

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import fatwood
from fatwood.training.artifacts import LossType
from ops.formulas import FORMULAS
from tests.optimization.graphs import Call, dispatched
from tests.training.runs import start

INF, NAN, LEAST = math.inf, math.nan, torch.finfo().min
EDGES = [0.0, -0.0, 1e-42, -1e-42, 1.0, -1.0, 0.1, 30.0, -30.0, 1e30, LEAST, INF, -INF, NAN]
NUMBERS = {"alpha", "value", "min", "max", "min_val", "max_val", "negative_slope", "scale"}
NUMBERS |= {"threshold"}


def assert_alike(ours, theirs, **tolerance):
    """Close, and with the same sign wherever both are zero."""
    torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
    zeros = (ours == 0) & (theirs == 0)
    assert torch.equal(ours[zeros].signbit(), theirs[zeros].signbit())


def op_of(formula):
    name = (formula.ops or formula.name).split()[-1]
    when = {key: value for key, value in formula.when.items() if value and name != "_to_copy"}
    when |= {"self_is_result": False} if name == "leaky_relu_backward" else {}

    def call(operands):
        first = [operands.pop("self")] if next(iter(operands)) == "self" else []
        return getattr(torch.ops.aten, name)(*first, **operands, **when)

    return call


@pytest.mark.parametrize("formula", [f for f in FORMULAS if f.ops != "-"], ids=lambda f: f.name)
def test_a_formula_on_every_combination_of_edges(formula, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its GELU has no infinities.
    names, op = formula.operands.split(), op_of(formula)
    numbers = [name for name in names if name in NUMBERS]
    tensors = [name for name in names if name not in NUMBERS]
    # Torch's loops for whole registers and for the rest disagree here and there. This fills them.
    rows = list(itertools.product(EDGES, repeat=len(tensors)))
    columns = torch.tensor(rows + rows[: -len(rows) % 64] * 64)[: len(rows) + -len(rows) % 64].T
    inputs = [
        column > 0 if name in ("mask", "condition") else column.contiguous()
        for name, column in zip(tensors, columns, strict=True)
    ]
    if formula.name == "hardtanh_backward":  # Its loops disagree about NaN.
        inputs[1] = inputs[1].nan_to_num(0, INF, -INF)
    if formula.name in ("maximum", "minimum"):  # Of 0 and -0, torch's versions return either.
        inputs[1] = torch.where(inputs[0] == inputs[1], inputs[0], inputs[1])
    choices = [[()], [(0.0,), (-0.0,), (1,), (-0.5,), (INF,)], [(0, 6), (-0.0, 0.0), (-INF, -0.0)]]

    def call(*given):
        known = [
            dict(zip(tensors + numbers, given + n, strict=True)) for n in choices[len(numbers)]
        ]
        return [op({name: operands[name] for name in names}) for operands in known]

    program = fatwood.export(Call(call), tuple(inputs))
    assert f"{formula.name}(x0" in str(program)
    for ours, theirs in zip(program(*inputs), call(*inputs), strict=True):
        assert_alike(ours, theirs)


WITH_ONE_NUMBER = [
    lambda x, n: x + n,
    lambda x, n: x - n,
    lambda x, n: n - x,
    lambda x, n: x * n,
    lambda x, n: n * x,
    lambda x, n: x / n,
    lambda x, n: x > n,
    lambda x, n: x == n,
    lambda x, n: torch.add(x, x.flip(0), alpha=n) if isinstance(n, float) and n < 1 else x,
    lambda x, n: torch.where(x > 0, x, n) if torch.is_tensor(n) or n < 1 else x,
    lambda x, n: x.clamp(max=n) if torch.is_tensor(n) or n < 1 else x,
]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_a_number_that_the_tensors_type_does_not_hold(dtype):
    def call(x, *held):
        return [f(x, n) for f in WITH_ONE_NUMBER for n in (0.1, 1e5, 1e-9, 70001, *held)]

    torch.manual_seed(0)
    x = torch.cat([torch.randn(240), torch.randn(2) / 1e4, torch.tensor(EDGES)]).to(dtype)
    held = torch.tensor(1e5), torch.tensor(0.1, dtype=torch.float64), torch.tensor(70001)
    pairs = zip(fatwood.export(Call(call), (x, *held))(x, *held), call(x, *held), strict=True)
    for ours, theirs in pairs:
        assert_alike(ours, theirs, rtol=0, atol=0)


def edge_rows(width, rng):
    """Rows that are constant, far from zero or tiny, and ordinary ones with one strange element."""
    rows = [torch.full((width,), value) for value in (*EDGES[:9], 0.7, 100.1, -3e7)]
    rows += [torch.full((width,), value) for value in (INF, -INF, NAN)]
    rows += [torch.randn(width) * 1e-40, (torch.randn(width) * 8).round() + 1e4]
    for value in (1e4, -1e9, INF, -INF, NAN, -NAN):
        for place in (0, rng.randrange(width)):
            rows.append(torch.randn(width).index_fill(0, torch.tensor(place), value))
    return torch.stack(rows)


def with_gradients(function, inputs, folder, kernel):
    """Our result and the floating-point inputs' gradients, and the seed that those are for."""
    names = [f"args_{i}" for i, x in enumerate(inputs) if x.is_floating_point()]
    options = {"loss": LossType.External, "optimizer": None, "requires_grad": names}
    module = start(folder, Call(function), inputs, dynamic_shapes={}, **options).module
    seed, found = torch.randn_like(module(*inputs)), []
    used = dispatched(lambda: (found.append(module(*inputs)), module.backward(seed)))
    assert not any(kernel in name for name in used)
    return [*found, *module.input_gradients().values()], seed


def eagerly(function, inputs, seed):
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    result = function(*inputs)
    result.backward(seed)
    return [result.detach(), *(x.grad for x in inputs if x.requires_grad)]


def assert_rows_close(ours, theirs):
    """Relative to each row's largest finite element."""
    scale = theirs.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True).clamp(min=1)
    torch.testing.assert_close(ours / scale, theirs / scale, rtol=0, atol=2e-4, equal_nan=True)


ROWS = {
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "layer_norm": lambda x: functional.layer_norm(
        x, x.shape[1:], torch.linspace(1, 2, x.shape[1]).to(x), x.new_zeros(x.shape[1]), 1e-12
    ),
    "sum": lambda x: x.sum(1, keepdim=True) + x.T.contiguous().sum(0)[:, None],
    "mean": lambda x: x.mean(1, keepdim=True) + x.T.contiguous().mean(0)[:, None],
    "embedding": lambda x: functional.embedding(torch.arange(70) % len(x), x, padding_idx=3),
    "mm": lambda x: x.new_ones(3).addmm(x, torch.arange(x.shape[1] * 3).to(x).view(-1, 3) % 4),
}


@pytest.mark.parametrize("width", [1, 7, 768])
@pytest.mark.parametrize("name", ROWS)
def test_a_row_kernel_on_strange_rows(name, width, tmp_path):
    torch.manual_seed(width)
    x = edge_rows(width, random.Random(width))
    ours, seed = with_gradients(ROWS[name], [x], tmp_path, name)
    # In float32, torch's own gradient of a constant row's layer norm is rounding noise.
    theirs = eagerly(ROWS[name], [x.double()], seed.double())
    for found, expected in zip(ours, theirs, strict=True):
        assert_rows_close(found.double(), expected)


@pytest.mark.parametrize("value", [1e-42, 1e30, INF, NAN])
def test_a_strange_pixel_reaches_only_its_own_part_of_a_convolutions_gradient(value, tmp_path):
    torch.manual_seed(0)
    x, weight = torch.randn(1, 2, 3, 3), torch.randn(16, 2, 2, 2)
    x[0, 1, 0, 2] = weight[3, 0, 1, 1] = value
    ours, seed = with_gradients(functional.conv2d, [x, weight], tmp_path, "convolution_backward")
    theirs = eagerly(functional.conv2d, [x.double(), weight.double()], seed.double())
    for found, expected in zip(ours[1:], theirs[1:], strict=True):
        assert_rows_close(found.double(), expected)


@pytest.mark.parametrize("hidden", [-1e4, -1e9, LEAST, -INF])
def test_attention_with_rows_that_a_mask_hides_wholly(hidden, tmp_path):
    torch.manual_seed(0)
    mask = torch.zeros(9, 40).masked_fill(torch.rand(9, 40) < 0.3, hidden)
    mask[::4] = hidden
    inputs = [(torch.randn(2, 3, n, 16) * 4).round() / 4 for n in (9, 40, 40)]  # Exact scores.

    def attend(*qkv):
        return functional.scaled_dot_product_attention(*qkv, mask)

    ours, seed = with_gradients(attend, inputs, tmp_path, "attention")
    with sdpa_kernel(SDPBackend.MATH):
        torch.testing.assert_close(ours, eagerly(attend, inputs, seed), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_loss_whose_rows_are_ignored_or_impossible(reduction, tmp_path):
    def loss(x, labels):
        return functional.nll_loss(x, labels, ignore_index=1, reduction=reduction)

    x = torch.tensor([[-1, NAN, -2], [-INF, -INF, -3], [0, 0, 0]])
    for i, labels in enumerate(torch.tensor([[1, 1, 1], [1, 2, 0], [2, 0, 1]])):
        ours, seed = with_gradients(loss, [x, labels], tmp_path / str(i), "nll")
        torch.testing.assert_close(ours, eagerly(loss, [x, labels], seed), equal_nan=True)
    program = fatwood.export(Call(loss), (x, labels))
    for wrong in (-1, 3):
        with pytest.raises(IndexError, match="out of bounds"):
            program(x, torch.tensor([0, wrong, 1]))


def test_a_clone_keeps_every_bit():
    x = edge_rows(7, random.Random(0))
    model = Call(lambda x: x[:, 1:].clone(memory_format=torch.contiguous_format))
    program, found = fatwood.export(model, x), []
    assert "aten::clone" not in dispatched(lambda: found.append(program(x)))
    assert torch.equal(found[0].view(torch.int32), x[:, 1:].view(torch.int32))


def test_forms_that_the_kernels_leave_to_torch():
    def call(x, empty):
        bias = torch.full((3,), NAN)
        return [
            torch.addmm(bias, x, x, beta=0),
            torch.addmm(x[0], x * NAN, x, alpha=0),
            torch.addmm(x[0], empty.T, empty),
            *(f(empty, dim) for f in (torch.sum, torch.mean, torch.softmax) for dim in (0, 1)),
            functional.layer_norm(empty, (3,), x[0], x[1]),
            functional.embedding(empty.long(), x),
            (empty + x[0]).tanh(),
            x[0, 0].softmax(0) + x[0, 0].sum(0),
        ]

    inputs = torch.randn(3, 3), torch.ones(0, 3)
    ours = fatwood.export(Call(call), inputs)(*inputs)
    torch.testing.assert_close(ours, call(*inputs), equal_nan=True)


def test_long_sums_lose_no_digits():
    def call(x):
        return x.sum(), x.view(-1, 2).mean(0), x.view(2, -1).sum(1), x.log_softmax(0)[:1]

    x = torch.full((1 << 18,), 0.1)
    ours, theirs = fatwood.export(Call(call), x)(x), call(x.double())
    torch.testing.assert_close(ours, theirs, check_dtype=False, rtol=2e-6, atol=0)

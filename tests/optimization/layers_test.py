"""The layers that language models write out: RMS norm, rotary embeddings and shared heads."""

import functools
import itertools
import re

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from tests.optimization.graphs import Call, dispatched
from tests.training.runs import classify, start

WIDTH = 16
SHOWN = fatwood.Passes(print_after="fuse")


def normalised(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


def by_slices(x):
    return torch.cat((-x[..., WIDTH // 2 :], x[..., : WIDTH // 2]), -1)


def by_chunks(x):
    low, high = x.chunk(2, -1)
    return torch.cat((-high, low), -1)


def repeated(x):
    batch, heads, length, width = x.shape
    return x[:, :, None].expand(batch, heads, 2, length, width).reshape(batch, -1, length, width)


class Layer(nn.Module):
    """Gives `function` heads that have been transposed, as attention's are."""

    def __init__(self, function, frozen=()):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.first = function, nn.Linear(6, 4 * WIDTH)
        self.weight = nn.Parameter(torch.randn(WIDTH))
        self.cos, self.sin = (nn.Parameter(torch.randn(5, WIDTH)) for _ in range(2))
        for name in frozen:
            getattr(self, name).requires_grad_(False)

    def forward(self, x):
        heads = self.first(x).unflatten(-1, (4, WIDTH)).transpose(1, 2)
        return self.function(self, heads).tanh().flatten(1)


def ops_of_a_step(folder, model, **options):
    """It checks the loss and the gradients."""
    run = start(folder, model, torch.randn(2, 5, 6), **options)
    batch = torch.randn(3, 5, 6), torch.tensor([1, 7, 30])
    loss = classify(model, *batch)
    loss.backward()
    with fatwood.profiler.profile() as profile:
        torch.testing.assert_close(run.module(*batch), loss.detach())
    run.assert_gradients(model, rtol=1e-4, atol=1e-6)
    return {name.removeprefix("node aten::") for name in profile.totals()}


NORMS = {
    "weighted": lambda m, x: m.weight * normalised(x),
    "plain": lambda m, x: normalised(x),
    "with a residual": lambda m, x: (normalised(x) * m.weight).sin() + x,
    "with an offset": lambda m, x: normalised(x) * (1 + m.weight),
    "a weight for each place": lambda m, x: normalised(x) * m.cos,
    "one weight twice": lambda m, x: normalised(normalised(x) * m.weight + 1) * m.weight,
    "torch's": lambda m, x: functional.rms_norm(x, [WIDTH], m.weight, 1e-5),
}


@pytest.mark.parametrize("name", NORMS)
def test_an_rms_norm_is_one_node_each_way(tmp_path, name):
    ops = ops_of_a_step(tmp_path, Layer(NORMS[name]))
    assert {"_fused_rms_norm", "_fused_rms_norm_backward"} <= ops
    assert "mean.dim" not in ops


@pytest.mark.parametrize("frozen", ["weight", "first"])
@pytest.mark.parametrize("direct", [True, False])
def test_an_rms_norm_with_one_gradient(tmp_path, frozen, direct):
    passes = fatwood.Passes(direct_kernels=direct)
    ops = ops_of_a_step(tmp_path, Layer(NORMS["weighted"], [frozen]), passes=passes)
    assert "_fused_rms_norm" in ops
    assert ("aten::_fused_rms_norm" not in ops) == direct


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x * torch.rsqrt(x.pow(2).mean(-2, keepdim=True) + 1e-5),
        lambda m, x: x * torch.rsqrt(x.sin().pow(2).mean(-1, keepdim=True) + 1e-5),
        lambda m, x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True).add(1e-2, alpha=2)),
        lambda m, x: x * (r := torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)) + r,
        lambda m, x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5).detach(),
    ],
)
def test_what_only_looks_like_an_rms_norm_stays_right(tmp_path, function):
    assert "_fused_rms_norm_backward" not in ops_of_a_step(tmp_path, Layer(function))


@pytest.mark.parametrize(
    ("swap", "portable"), itertools.product([by_slices, by_chunks], [False, True])
)
def test_a_rotation_copies_no_halves(tmp_path, capsys, swap, portable):
    model = Layer(lambda m, x: x * m.cos + swap(x) * m.sin, ["cos", "sin"])
    assert "slice_backward" not in ops_of_a_step(tmp_path, model, portable=portable, passes=SHOWN)
    assert not re.search(r"4, 5, 16\] = aten::cat", capsys.readouterr().out)


def test_a_rotation_gives_the_bits_and_strides_of_eager_torch():
    function = Call(lambda x, cos, sin: x * cos + by_slices(x) * sin)
    for dtype in torch.float32, torch.bfloat16:
        x = torch.randn(2, 5, 3, WIDTH, dtype=dtype).transpose(1, 2)
        inputs = x, *torch.randn(2, 5, WIDTH, dtype=dtype)
        program = fatwood.export(function, inputs)
        assert "aten::slice" not in str(program)
        assert not dispatched(functools.partial(program, *inputs))
        torch.testing.assert_close(
            program(*inputs), function(*inputs), rtol=0, atol=0, check_stride=True
        )


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x * m.cos + by_slices(x) * m.sin,  # The tables are trained.
        lambda m, x: x * m.cos.detach() + by_slices(x.sin()) * m.sin.detach(),
        lambda m, x: x * 2 + by_slices(x) * m.sin.detach(),
        lambda m, x: (
            x * m.cos.detach() + torch.cat((-x[..., 7:15], x[..., :8]), -1) * m.sin.detach()
        ),
    ],
)
def test_what_only_looks_like_a_rotation_stays_right(tmp_path, function):
    assert "cat" in ops_of_a_step(tmp_path, Layer(function))


def test_a_rotation_across_memory_keeps_the_strides_that_a_view_needs():
    def function(x, cos, sin):
        x = (x + 1).transpose(2, 3)
        y = (x * cos + by_slices(x) * sin) * 2
        y.transpose(2, 3).view(-1)[1] = 0
        return y

    inputs = torch.randn(2, 3, WIDTH, 5), *torch.randn(2, 5, WIDTH)
    torch.testing.assert_close(fatwood.export(Call(function), inputs)(*inputs), function(*inputs))


def test_shared_heads_are_not_copied(tmp_path, capsys):
    def attend(_, x):
        keys, values = repeated(x[:, :2].sin()), repeated(x[:, 2:].cos())
        return functional.scaled_dot_product_attention(x, keys, values, is_causal=True)

    ops_of_a_step(tmp_path, Layer(attend), passes=SHOWN)
    assert "attention" in (printed := capsys.readouterr().out)
    assert "2, 2, 5, 16" not in printed

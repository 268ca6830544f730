"""Layouts across a graph, epilogues, and the passes that rewrite weights."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood.training import TorchModule


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def last(images):
    return images.contiguous(memory_format=torch.channels_last)


class Between(nn.Module):
    """Runs a function on the result of one convolution, with a second for it to use."""

    def __init__(self, function, channels=32):
        super().__init__()
        self.first = nn.Conv2d(3, channels, 3, padding=1)
        self.second, self.function = nn.Conv2d(channels, channels, 1), function

    def forward(self, x):
        return self.function(self.first(x), self.second)


def written_through_a_view(y, conv):
    y = conv(y.relu())
    y.view(2, -1)[:, ::3] = 1
    return y.sum((2, 3))


def written_through_contiguous(y, conv):
    y.contiguous().mul_(2)
    return conv(y).mean((2, 3))


def a_view_after_a_permuted_operand(y, conv):
    other = (
        y.mean(1, keepdim=True)
        .expand_as(y)
        .permute(0, 2, 3, 1)
        .clone(memory_format=torch.contiguous_format)
    )
    total = other.permute(0, 3, 1, 2) + conv(y)
    total.permute(0, 2, 3, 1).view(-1)[::2] = 0
    return total


USES = {
    "returned": lambda y, conv: (y, conv(y.relu()) + y),
    "pooled": lambda y, conv: functional.max_pool2d(conv(y), 2),
    "one pixel": lambda y, conv: functional.interpolate(conv(y).mean((2, 3), True), scale_factor=2),
    "joined": lambda y, conv: torch.cat([conv(y), y], 1),
    "permuted": lambda y, conv: conv(y).permute(0, 2, 3, 1).relu(),
    "flattened": lambda y, conv: conv(y).flatten(1),
    "sliced": lambda y, conv: conv(y[:, :, 1:]) * 2,
    "sorted": lambda y, conv: conv(y).sort(2)[0],
    "strided": lambda y, conv: conv(y).as_strided((5, 7), (11, 3)).clone(),
    "drawn": lambda y, conv: (torch.rand_like(y) * conv(y)).sum((2, 3)),
    "view": written_through_a_view,
    "contiguous": written_through_contiguous,
    "mixed": a_view_after_a_permuted_operand,
}


def long_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def assert_like_eager(ours, model, x, **tolerance):
    results = []
    for call in (ours, model):
        torch.manual_seed(1)
        results.append(call(x))
    torch.testing.assert_close(*results, **{"rtol": 1e-4, "atol": 1e-4, **tolerance})
    found, expected = (r if isinstance(r, tuple) else (r,) for r in results)
    assert list(map(long_strides, found)) == list(map(long_strides, expected))


@pytest.mark.parametrize("use", USES)
def test_callers_and_ops_see_torchs_layouts(use):
    model, x = Between(USES[use]).requires_grad_(False), torch.randn(2, 3, 12, 14)
    program = fatwood.export(model, x)
    assert_like_eager(program, model, x)
    if use in ("returned", "pooled", "joined", "permuted"):
        assert_like_eager(program, model, last(x))


def spans_of(call):
    with fatwood.profiler.profile() as profile:
        call()
    return str(profile.summary())


def test_the_core_runs_a_network_from_its_first_layer_to_its_last():
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, 2), nn.BatchNorm2d(32), nn.Hardswish(True), nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 5, groups=32),
        nn.ConvTranspose2d(32, 16, 2, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3),
    ).eval()  # fmt: skip
    x = torch.randn(2, 3, 64, 64)
    program = fatwood.export(model, x)
    assert_like_eager(program, model, x)
    lines = spans_of(lambda: program(x)).splitlines()
    assert any(line.startswith("node aten::convolution") for line in lines)
    assert not [line for line in lines if line.startswith("aten::")]


class Chain(nn.Module):
    """Random layers, each of whose results may be an operand of any later one."""

    def __init__(self, chance):
        super().__init__()
        makers = [
            lambda: nn.Conv2d(32, 32, 1),
            lambda: nn.Conv2d(32, 32, 3, padding=1),
            lambda: nn.Conv2d(32, 32, 3, padding=1, groups=chance.choice([2, 16, 32])),
            lambda: nn.ConvTranspose2d(32, 32, 3, padding=1),
            lambda: nn.BatchNorm2d(32),
            lambda: nn.Linear(16, 16),
        ]
        self.layers = nn.ModuleList(chance.choice(makers)() for _ in range(6))
        self.joins = [(chance.randrange(5), chance.randrange(i + 1)) for i in range(6)]
        self.is_pooled = chance.random() < 0.5

    def forward(self, x):
        made = [x]
        for layer, (kind, other) in zip(self.layers, self.joins, strict=True):
            y, z = layer(made[-1]), made[other]
            joins = [
                lambda y=y, z=z: z + y,
                lambda y=y, z=z: functional.silu(y + z),
                lambda y=y, z=z: y * z.mean((2, 3), keepdim=True).sigmoid(),
                lambda y=y, z=z: y.tanh() * z.flip(2),
                lambda y=y: y,
            ]
            made.append(joins[kind]())
        return made[-1].mean((2, 3)) if self.is_pooled else made[-1]


@pytest.mark.parametrize("seed", range(8))
def test_random_networks(seed):
    model, x = Chain(random.Random(seed)), torch.randn(2, 32, 14, 16, requires_grad=True)
    twin = copy.deepcopy(model).double()
    found, expected = TorchModule(model, on_failure="error")(x), twin(x.double())
    slopes = torch.randn(found.shape)
    ours = found, *torch.autograd.grad(found, [x, *model.parameters()], slopes)
    theirs = expected, *torch.autograd.grad(expected, [x, *twin.parameters()], slopes.double())
    scale = max(float(tensor.detach().abs().max()) for tensor in theirs)
    for tensor, right in zip(ours, theirs, strict=True):
        torch.testing.assert_close(tensor, right.float(), rtol=1e-4, atol=1e-5 * scale)

    model.eval().requires_grad_(False)
    assert_like_eager(fatwood.export(model, x.detach(), portable=seed % 2 == 1), model, x.detach())


def test_an_epilogue_gives_the_bits_of_a_separate_pass():
    layer = nn.Linear(96, 200).requires_grad_(False)
    x, other = torch.randn(3, 70, 96), torch.randn(3, 70, 200)

    class Model(nn.Module):
        def __init__(self, function):
            super().__init__()
            self.layer, self.function = layer, function

        def forward(self, x, other):
            return self.function(self.layer(x), other)

    product = fatwood.export(Model(lambda y, _: y), (x, other))(x, other)
    for function in (lambda y, z: (y * z).relu(), lambda y, z: (y, y > z, (y - z[0]).half())):
        found = fatwood.export(Model(function), (x, other))(x, other)
        torch.testing.assert_close(found, function(product, other), rtol=0, atol=0)


def with_statistics(norm):
    for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        if tensor is not None:
            tensor.detach().uniform_(0.5, 2)
    return norm


@pytest.mark.parametrize(
    "make",
    [
        lambda: (nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6), (2, 4, 5, 5)),
        lambda: (nn.Conv1d(4, 6, 3, bias=False), nn.BatchNorm1d(6, affine=False), (2, 4, 9)),
        lambda: (nn.ConvTranspose2d(4, 6, 2, 2, groups=2), nn.BatchNorm2d(6), (2, 4, 5, 5)),
    ],
)
def test_batch_norm_is_folded(make):
    layer, norm, shape = make()
    model, x = nn.Sequential(layer, with_statistics(norm)).eval(), torch.randn(shape)
    program = fatwood.export(model, x)
    assert "batch_norm" not in str(program)
    assert "running_mean," not in str(program)
    torch.testing.assert_close(program(x), model(x))
    assert "batch_norm" in str(
        fatwood.export(model, x, passes=fatwood.Passes(fold_batch_norms=False))
    )


@pytest.mark.parametrize("obstacle", ["training", "read again", "written", "no variance"])
def test_batch_norm_stays_where_folding_would_change_results(obstacle):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.norm = nn.Conv2d(4, 6, 3), with_statistics(nn.BatchNorm2d(6))

        def forward(self, x):
            if obstacle == "written":
                self.norm.running_mean.add_(1)
            y = self.layer(x)
            return self.norm(y) + (y if obstacle == "read again" else 0)

    model, x = Model().train(obstacle == "training"), torch.randn(2, 4, 5, 5)
    if obstacle == "no variance":
        model.norm.running_var[0] = -1
    program = fatwood.export(model, x)
    assert "batch_norm" in str(program)
    for _ in range(2):
        torch.testing.assert_close(program(x), model(x), equal_nan=True)


class Heads(nn.Module):
    def __init__(self, bias, is_tied=False):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(8, width, bias) for width in (8, 4, 4))
        self.is_tied = is_tied

    def forward(self, x):
        for _ in range(2):
            q, k, v = (
                f(x).unflatten(-1, (-1, 4)).transpose(1, 2) for f in (self.q, self.k, self.v)
            )
            x = functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
            x = x.transpose(1, 2).flatten(2)
        return x @ self.k.weight.T if self.is_tied else x


@pytest.mark.parametrize(
    ("bias", "is_tied", "products"), [(True, False, 2), (False, False, 2), (False, True, 7)]
)
def test_products_that_share_an_input_are_joined(bias, is_tied, products):
    model = Heads(bias, is_tied).eval().requires_grad_(False)
    program = fatwood.export(model, torch.randn(2, 5, 8), [{0: torch.export.Dim("batch")}])
    assert str(program).count("mm(") == products
    x = torch.randn(3, 5, 8)
    torch.testing.assert_close(program(x), model(x))


def test_a_part_of_a_joined_product_can_be_viewed_as_complex():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.pairs = nn.Linear(8, 1), nn.Linear(8, 4)

        def forward(self, x):
            return torch.view_as_complex(self.pairs(x).reshape(-1, 2, 2)), self.gate(x).softmax(0)

    model, x = Model().eval(), torch.randn(5, 8)
    torch.testing.assert_close(fatwood.export(model, x)(x), model(x))


def test_a_write_that_depends_on_the_weights_layout_is_refused():
    def seen(y, _):
        y.flatten(1).mul_(2)
        return y

    x, layout = torch.randn(2, 3, 5, 5), {"memory_format": torch.channels_last}
    with pytest.raises(fatwood.CaptureError, match=r"`first\.weight` is not contiguous"):
        fatwood.export(Between(seen).to(**layout), x)
    for model in (Between(seen), Between(lambda y, _: y.flatten(1).mul_(2)).to(**layout)):
        torch.testing.assert_close(fatwood.export(model, x)(x), model(x))

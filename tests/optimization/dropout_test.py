"""The pass that draws dropout in fused kernels, and attention's capture as one op."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fatwood
from fatwood import _C
from fatwood._graph import file
from fatwood._passes.unfusion import unfuse
from fatwood.training import TorchModule
from fatwood.training.artifacts import LossType
from tests import masks
from tests.models import Function
from tests.training.runs import start

EXTERNAL = {"loss": LossType.External, "optimizer": None, "requires_grad": ["x"]}


def graph_in(folder):
    return file.graph_of(_C.load_program(bytes(folder / "training_model.fw"), "training"))


def with_gradient(model, x, **options):
    torch.manual_seed(1)
    x = x.detach().requires_grad_()
    output = model(x)
    seed = torch.arange(output.numel()).view(output.shape).cos().to(output.dtype)
    return output, *torch.autograd.grad(output, x, seed, **options), torch.rand(())


def attend(x, bias=None, **options):
    return functional.scaled_dot_product_attention(x, x.sin(), x.cos(), bias, 0.25, **options)


def attend_plainly(x, bias=None, **options):
    gains = masks.drawn(0.75, (*x.shape[:3], x.size(2))) / 0.75
    return masks.attention(x, x.sin(), x.cos(), gains.double(), bias, **options).to(x.dtype)


def through_a_view(x):
    noise = torch.ones_like(x)
    noise[:, 1].bernoulli_(0.5)
    return x * noise


HIDDEN = torch.arange(5) < 4
FORMS = {
    "plain": (
        lambda x: functional.dropout(x.tanh(), 0.3) + x,
        lambda x: masks.dropout(x.tanh(), 0.3) + x,
    ),
    "channels": (
        lambda x: functional.dropout2d(x),
        lambda x: x * 2 * masks.drawn(0.5, (2, 3, 1, 1)),
    ),
    "native": (lambda x: torch.native_dropout(x, 0.2, True)[0], lambda x: masks.dropout(x, 0.2)),
    "view": (
        through_a_view,
        lambda x: (
            x
            * torch.ones_like(x).index_copy(
                1, torch.tensor([1]), masks.drawn(0.5, (2, 1, 5, 4)).float()
            )
        ),
    ),
    "causal": (lambda x: attend(x, is_causal=True), lambda x: attend_plainly(x, is_causal=True)),
    "hidden": (
        lambda x: attend(x, HIDDEN[None]),
        lambda x: attend_plainly(x, HIDDEN.float().log()),
    ),
    "learnt": (lambda x: attend(x, x[..., :1]), lambda x: attend_plainly(x, x[..., :1])),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_wrapper_follows_torchs_seed_also_where_it_runs_again_eagerly(name):
    function, oracle = FORMS[name]
    wrapped = TorchModule(Function(function), on_failure="error")
    x = torch.randn(2, 3, 5, 4).contiguous(memory_format=torch.channels_last)
    expected = with_gradient(oracle, x)
    assert_close(with_gradient(wrapped, x), expected)
    assert_close(with_gradient(wrapped, x, create_graph=True), expected)


def test_a_checkpoint_gets_one_mask_although_only_its_first_pass_is_a_program():
    wrapped = TorchModule(nn.Dropout(0.5, inplace=True))  # Only torch changes an input's history.
    x = torch.ones(40, requires_grad=True)
    output = checkpoint(lambda x: wrapped(x * 1), x, use_reentrant=True)
    output.sum().backward()
    assert torch.equal(x.grad, output)


def test_the_switch_gives_eagers_masks():
    model, x = Function(lambda x: functional.dropout(attend(x))), torch.randn(2, 3, 5, 4)
    wrapped = TorchModule(model, on_failure="error", passes=fatwood.Passes(fuse_dropout=False))
    assert_close(with_gradient(wrapped, x), with_gradient(model, x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.2, batch_first=True)

    def forward(self, x):
        return self.layer(x)


@pytest.mark.parametrize("options", [{}, {"portable": True}, {"precision": "bfloat16"}], ids=str)
def test_a_step_keeps_neither_masks_nor_scores(options, tmp_path):
    torch.manual_seed(0)
    run = start(tmp_path, Layer(), torch.randn(2, 6, 8), **EXTERNAL, **options)
    graph = graph_in(tmp_path)
    forward, backward = graph.stages
    assert [node.name for node in graph.nodes].count("randint") == 4
    assert not {"bernoulli", "_safe_softmax", "_softmax"} & {node.name for node in graph.nodes}
    assert sum(str(node.args[-1]).count("keep(") for node in backward.nodes) == 3
    fused = [node for node in forward.nodes if "keep(" in str(node.args[-1])]
    assert sum(len(node.defines) for node in fused) == 4  # Their results, and the ReLU's.
    x = torch.randn(3, 6, 8)
    assert not torch.equal(run.module(x), run.module(x))


class Dropping(nn.Module):
    def forward(self, x):
        return functional.dropout(x, 0.25)


@pytest.mark.parametrize("portable", [False, True])
def test_a_gradient_in_another_layout_meets_the_same_mask(portable, tmp_path):
    x = torch.ones(4, 6, 10, 10)
    module = start(tmp_path, Dropping(), x, portable=portable, **EXTERNAL).module
    output = module(x.contiguous(memory_format=torch.channels_last))
    module.backward(x)
    assert torch.equal(module.input_gradients()["x"], output)
    assert abs(output.count_nonzero() / x.numel() - 0.75) < 0.04


class Penalised(nn.Module):
    def forward(self, x):
        with torch.enable_grad():
            x = x if x.requires_grad else x.clone().requires_grad_()
            return torch.autograd.grad(attend(x).square().sum(), x, create_graph=True)[0]


def test_a_second_derivative_has_torchs_attention(tmp_path):
    start(tmp_path, Penalised(), torch.randn(2, 3, 5, 4), **EXTERNAL)
    names = {node.name for node in graph_in(tmp_path).nodes}
    assert "bmm" in names
    assert "fatwood::fused_attention" not in names


class Weighing(nn.Module):
    def forward(self, x):
        even = x.detach() * 0
        return functional.dropout(functional.scaled_dot_product_attention(even, even, x, None, 0.5))


def test_unfused_both_passes_share_their_masks(tmp_path):
    x = torch.randn(2, 3, 9, 4)
    start(tmp_path, Weighing(), x, **EXTERNAL)
    graph = unfuse(graph_in(tmp_path))
    assert [node.defines[0].shape[1:] for node in graph.nodes if node.name == "randint"] == [(3,)]
    (output,), run = _C.Stages(file.assemble(graph), "cpu", []).forward([x])
    seed = torch.randn_like(output)
    # The model is linear, so its backward pass is its transpose.
    assert_close((run.backward([seed])[0] * x).sum(), (output * seed).sum(), atol=1e-4, rtol=1e-4)

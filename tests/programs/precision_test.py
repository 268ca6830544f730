"""`export(precision=)`, against eager autocast and float64."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fatwood
from tests import models

BATCH = ({0: torch.export.Dim("batch")},)


class Tied(nn.Module):
    """Its table is read in both types, and cross-attention takes its one weight apart."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 16)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, tokens):
        x = self.table(tokens)
        y = self.attention(x, memory := x.tanh(), memory, need_weights=False)[0]
        return nn.functional.linear(nn.functional.layer_norm(x + y, [16]), self.table.weight)


def convolutional():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(64, 5))


# Each with its input, and the weights that stay in float32.
MODELS = {
    "mlp": (lambda: models.mlp(16, 32, 8), lambda: torch.randn(5, 16), set()),
    "convolutional": (
        convolutional,
        lambda: torch.randn(5, 3, 6, 6),
        {"1.weight", "1.bias", "1.running_mean", "1.running_var"},
    ),
    "tied": (Tied, lambda: torch.randint(20, (5, 7)), {"table.weight"}),
}


def stored(program, dtype):
    return {name for name, x in program._native.stored().tensors().items() if x.dtype == dtype}


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", MODELS)
def test_it_computes_as_autocast_does_on_weights_stored_once(name, precision, portable, tmp_path):
    torch.manual_seed(0)
    make_model, make_input, wide = MODELS[name]
    model, x, dtype = make_model().eval(), make_input(), getattr(torch, precision)
    program = fatwood.export(model, x[:2], BATCH, precision=precision, portable=portable)
    program.save(tmp_path / "model.fw")
    found = fatwood.load(tmp_path / "model.fw")(x)

    exact = copy.deepcopy(model).double()(x.double() if x.is_floating_point() else x)
    with torch.autocast("cpu", dtype):
        eager = model(x).float()
    own_error = (eager - exact).abs().max().item()
    assert found.dtype == torch.float32
    assert_close(found, eager, atol=2 * own_error, rtol=0)
    assert own_error / 10 < (found - exact).abs().max() <= 3 * own_error
    assert stored(program, torch.float32) & model.state_dict().keys() <= wide
    assert stored(program, dtype)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_it_is_never_chosen_unasked():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    for precision in (None, "float32"):
        assert "16" not in fatwood.export(model, x, precision=precision)._native.stored().text()
    with pytest.raises(ValueError, match="Use 'bfloat16', 'float16' or None"):
        fatwood.export(model, x, precision="bf16")


def test_other_types_are_the_models_own():
    for dtype in (torch.bfloat16, torch.float64):
        model, x = nn.Linear(4, 3).to(dtype), torch.randn(2, 4).to(dtype)
        assert_close(fatwood.export(model, x, precision=torch.bfloat16)(x), model(x))


def test_a_buffer_that_changes_is_converted_on_each_call():
    class Growing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.eye(2))

        def forward(self, x):
            return x @ self.scale.mul_(2)

    program = fatwood.export(Growing(), x := torch.ones(1, 2), precision="bfloat16")
    assert_close([program(x), program(x)], [2 * x, 4 * x])

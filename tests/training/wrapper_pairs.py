"""Runs a wrapped model beside an eager copy."""

import copy

import torch
from torch import nn
from torch.testing import assert_close

import fatwood
from fatwood.training import TorchModule
from tests import masks


class Custom(nn.Module):
    """Two layers, and `function(module, *inputs)` as the forward pass."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function, self.a, self.b = function, nn.Linear(4, 4), nn.Linear(4, 4)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def pair(model, **options):
    """A wrapper that may not turn to eager torch, and an eager copy."""
    return TorchModule(model, **{"on_failure": "error", **options}), copy.deepcopy(model)


def assert_same_state(ours, eager, **tolerance):
    assert_close(ours.state_dict(), eager.state_dict(), **tolerance)
    gradients = [[weight.grad for weight in model.parameters()] for model in (ours, eager)]
    assert_close(*gradients, **tolerance)


def check(model, use, native=("forward", "backward"), wrap=pair, **tolerance):
    """Runs `use` on both. It asserts that the wrapper ran the `native` passes natively."""
    ours, eager = wrap(model)
    torch.manual_seed(1)
    with fatwood.profiler.profile() as profile:
        got = use(ours)
    assert set(native) <= profile.totals().keys()
    torch.manual_seed(1)
    with masks.in_eager_torch():
        assert_close(got, use(eager), **tolerance)
    assert_same_state(ours, eager, **tolerance)
    return profile


def compiled_pair(model):
    torch.compiler.reset()
    eager = copy.deepcopy(model)
    model.compile(backend="fatwood", options={"on_failure": "error"})
    return model, eager


def noisy():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 2))

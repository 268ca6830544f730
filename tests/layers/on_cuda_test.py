"""Layers for which torch takes other paths on CUDA, and programs that move there from the CPU."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import fatwood
from fatwood._capture import stand_ins, tracer
from tests.devices import on_each_device
from tests.layers.checks import ANY, check_export, check_gradients, seeded  # noqa: F401


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(kind(3, 3, 2) for kind in (nn.RNN, nn.GRU, nn.LSTM))

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False)
        for layer in self.layers:
            x, packed = layer(x)[0], layer(packed)[0]
        return x, rnn.pad_packed_sequence(packed)[0]


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.gru, self.lstm = nn.RNNCell(3, 4), nn.GRUCell(4, 5), nn.LSTMCell(5, 2)

    def forward(self, x, lengths):
        return self.lstm(self.gru(self.rnn(x[0]), self.gru(self.rnn(x[1]))))


class Warp(nn.Linear):
    def forward(self, x, lengths):
        image = x.transpose(0, 1)[:, None]
        grid = functional.affine_grid(super().forward(x[:2].transpose(0, 1)), image.shape, True)
        return functional.grid_sample(image, grid, align_corners=True)


class Speech(nn.Linear):
    def forward(self, x, lengths):
        ones = torch.ones_like(lengths)
        return functional.ctc_loss(super().forward(x).log_softmax(2), ones[:, None], lengths, ones)


MODELS = {"layers": Layers, "cells": Cells, "warp": lambda: Warp(3, 3), "ctc": lambda: Speech(3, 3)}
SHAPES = [{0: ANY, 1: ANY}, {0: ANY}]


def calls():
    return [(torch.randn(max(n), len(n), 3), torch.tensor(n)) for n in ([3, 5], [7, 2, 4])]


@pytest.mark.parametrize("name", MODELS)
def test_a_capture_on_fake_cuda_tensors_is_right_on_the_cpu(name, tmp_path, monkeypatch):
    """Only forward: autograd's engine asks the driver for streams."""
    cuda, devices = torch.device("cuda", 0), set()

    class OnCuda(stand_ins.StandIns):
        def __init__(self, graph, device, shapes):
            super().__init__(graph, cuda, shapes)

        def add_given(self, name, role, shape, dtype, device, *rest):
            fake = super().add_given(name, role, shape, dtype, cuda, *rest)
            devices.add(fake.device)
            return fake

    monkeypatch.setattr(tracer, "StandIns", OnCuda)
    check_export(MODELS[name](), calls(), SHAPES, tmp_path)
    assert devices == {cuda}


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_capture_on_a_gpu(name):
    model = MODELS[name]().cuda()
    first, second = ([x.cuda() for x in inputs] for inputs in calls())
    program = fatwood.export(model, tuple(first), SHAPES)
    torch.testing.assert_close(program(*second), model(*second), atol=1e-4, rtol=1e-4)


@on_each_device
def test_mixed_precision_from_the_cpu(device, tmp_path):
    norms = [
        nn.LayerNorm(4),
        nn.GroupNorm(1, 2),
        nn.BatchNorm1d(2),
        nn.InstanceNorm1d(2, affine=True),
    ]
    model = nn.Sequential(*(layer for norm in norms for layer in (nn.Linear(4, 4), norm)))
    inputs = [(torch.randn(3, 2, 4),)]
    check_gradients(model, inputs, None, tmp_path, device, torch.bfloat16, atol=0.3, rtol=0.1)

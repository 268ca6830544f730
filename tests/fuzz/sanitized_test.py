"""Short runs under AddressSanitizer: steps and requests against eager torch, and the fuzzer."""

import os
import re
import subprocess

import pytest
import torch
from torch import nn

import fatwood
from tests import models
from tests.training.runs import classify, start


def convolutional():
    layers = [nn.Conv2d(3, 33, 3, padding=1), nn.SiLU(), nn.Conv2d(33, 5, 1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(45, 10))


MODELS = {
    "mlp": (lambda: models.mlp(37, 211, 10), lambda rows: torch.randn(rows, 37)),
    "encoder": (models.Encoder, lambda rows: torch.randint(1000, (min(rows, 5), 7))),
    "convolutional": (convolutional, lambda rows: torch.randn(min(rows, 5), 3, 3, 3)),
}


class Batch(nn.Module):
    def __init__(self, x):
        super().__init__()
        self.x, self.labels = nn.Buffer(x), nn.Buffer(torch.randint(10, (len(x),)))

    def forward(self):
        return self.x.clone(), self.labels.clone()


def run(*command, **env):
    result = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, errors="replace", check=False
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("name", MODELS)
def test_steps_and_requests(name, tmp_path):
    torch.manual_seed(0)
    make_model, make_input = MODELS[name]
    model, batches = make_model(), [Batch(make_input(rows)) for rows in (3, 1, 203, 3)]
    start(tmp_path, model, (make_input(2),))
    paths = [tmp_path / f"batch_{number}.fw" for number in range(len(batches))]
    for batch, path in zip(batches, paths, strict=True):
        fatwood.export(batch, ()).save(path)
    result = run("tests/fuzz/steps", tmp_path, *paths, ASAN_OPTIONS="atexit=1")
    assert "AddressSanitizer exit stats" in result.stderr

    optimizer, expected = torch.optim.AdamW(model.parameters(), eps=1e-6, weight_decay=0), []
    for batch in batches:
        loss = classify(model, *batch())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    expected += [model.eval()(batch.x).abs().sum().item() for batch in batches]
    assert [float(line) for line in result.stdout.split()] == pytest.approx(expected, rel=1e-3)


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """Files of today's format. The fuzzer adds those of version 1."""
    folder, model = tmp_path_factory.mktemp("seeds"), models.mlp(3, 4, 2)
    start(folder, model, (torch.ones(2, 3),))
    fatwood.export(model, (torch.ones(2, 3),)).save(folder / "model.fw")
    return folder


@pytest.mark.parametrize("reader", ["checkpoint", "graph", "program"])
def test_a_short_fuzz(reader, seeds, tmp_path):
    options = ["-seed=1", "-runs=1000", "-max_len=16000", f"-artifact_prefix={tmp_path}/"]
    log = run("tests/fuzz/readers", *options, tmp_path, seeds, READER=reader).stderr
    first, last = (int(re.search(rf"{word}\s+cov: (\d+)", log)[1]) for word in ("INITED", "DONE"))
    assert last > first > 1000

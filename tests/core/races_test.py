"""The whole core under ThreadSanitizer: sessions, training steps and the batcher's load."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import fatwood
from fatwood.training import artifacts
from tests import models
from tests.core import finetuning
from tests.serving import samples


def run(name, *arguments, cwd):
    env = {"TSAN_OPTIONS": "halt_on_error=1 verbosity=1", "OMP_NUM_THREADS": "3"}
    command = [Path("tests/core", name).resolve(), *arguments]
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Running under ThreadSanitizer" in result.stderr


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.count, self.layer = nn.Buffer(torch.zeros(())), nn.Linear(64, 96)

    def forward(self, x):
        return self.count.add_(1).clone(), self.layer(x).tanh()


def test_sessions(tmp_path):
    fatwood.export(Counting(), torch.ones(200, 64), portable=True).save(tmp_path / "counting.fw")
    run("raced_sessions", tmp_path, cwd=tmp_path)


@pytest.mark.parametrize(
    ("make_model", "make_input"),
    [
        (lambda: models.Encoder(0.1), lambda: torch.randint(1000, (8, 64))),
        (lambda: models.resnet18(10), lambda: torch.randn(4, 3, 48, 48)),
    ],
)
def test_training_steps(make_model, make_input, tmp_path):
    batches = [(x := make_input(), torch.randint(10, (len(x),)))]
    finetuning.prepare(tmp_path, make_model(), batches, artifacts.AdamW())
    run("raced_finetune", "0", "1", cwd=tmp_path)


def test_the_batcher(tmp_path):
    os.makedirs(tmp_path / "tests/serving")
    for version in (1, 2):
        samples.tagged(version, portable=True).save(tmp_path / f"tests/serving/tagged_{version}.fw")
    run("raced_batcher", "32000", cwd=tmp_path)

"""Runs under AddressSanitizer: steps and requests against eager torch, and the fuzzer."""

import os
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood.training import artifacts
from tests import models
from tests.core import finetuning


def convolutional():
    layers = [nn.Conv2d(3, 33, 3, padding=1), nn.BatchNorm2d(33), nn.SiLU()]
    layers += [nn.Conv2d(33, 33, 3, 2, 1, groups=33), nn.Conv2d(33, 5, 1), nn.MaxPool2d(2, 1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(20, 10))


MODELS = {
    "mlp": (lambda: models.mlp(37, 211, 10), lambda rows: torch.randn(rows, 37)),
    "encoder": (models.Encoder, lambda rows: torch.randint(1000, (min(rows, 5), 7))),
    "convolutional": (convolutional, lambda rows: torch.randn(min(rows, 5), 3, 5, 5)),
}


@pytest.mark.parametrize("name", MODELS)
def test_steps_and_requests(name, tmp_path):
    torch.manual_seed(0)
    make_model, make_input = MODELS[name]
    inputs = [make_input(rows) for rows in (3, 1, 203, 3)]
    batches = [(x, torch.randint(10, (len(x),))) for x in inputs]
    program, optimizer = "tests/fuzz/finetune", artifacts.SGD(lr=0.01)
    finetuning.assert_follows_eager_torch(program, tmp_path, make_model(), batches, optimizer, 1e-3)
    log = subprocess.run([program], env={"ASAN_OPTIONS": "atexit=1"}, capture_output=True).stderr
    assert b"AddressSanitizer exit stats" in log


# Each is a seed, so that the fuzzer varies the arguments of many kernels.
FUNCTIONS = [
    lambda x: functional.conv2d(x, x[:, :1, :3, :3], None, 2, 1, groups=2).relu(),
    lambda x: functional.conv_transpose2d(x, x[..., :2, :2], None, 2),
    lambda x: functional.avg_pool2d(functional.max_pool2d(x, 2, 1, 1), 2),
    lambda x: functional.interpolate(
        functional.pad(x, (1, 2, 1, 0), "reflect"), (3, 9), mode="bilinear"
    ),
    lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    lambda x: functional.group_norm(functional.layer_norm(x, [4]), 2).softmax(1),
    lambda x: torch.cat(x.permute(3, 0, 2, 1).flip(1).split(3), 0)[1:, :, ::2].sum((0, 2)),
    lambda x: x.gather(3, x.argmax(3, True)) + x[:, torch.tensor([1, 0])].topk(1).values,
    lambda x: x.clone().scatter_add_(2, (x > 0).long(), x).cumsum(1).unfold(2, 2, 1).tril(),
    lambda x: functional.embedding((x > 0).long(), x[0, 0]) @ x[0, 1] // 3,
]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Whole artifacts, and beneath them the seeds of each reader."""
    folder, model = tmp_path_factory.mktemp("sound"), models.mlp(3, 4, 2)
    batch = torch.ones(2, 3), torch.zeros(2, dtype=torch.int64)
    finetuning.prepare(folder, model, [batch], artifacts.AdamW(max_grad_norm=1))
    finetuning.finetune("tests/fuzz/finetune", folder, 0, 1)
    for number, function in enumerate(FUNCTIONS):
        program = fatwood.export(models.Function(function), torch.ones(2, 2, 4, 4), portable=True)
        program.save(folder / f"function_{number}.fw")
    for quantize in ("int4", "int8"):
        layers = nn.Sequential(nn.Conv1d(16, 32, 2), nn.Flatten(), nn.Linear(32, 16))
        program = fatwood.export(layers, torch.ones(2, 16, 2), quantize=quantize, portable=True)
        program.save(folder / f"{quantize}.fw")
    shutil.copy("tests/language_models/version_2/decoder.fw", folder)
    return folder


@pytest.mark.parametrize("reader", ["checkpoint", "graph", "program"])
def test_a_fuzz(reader, sound, tmp_path):
    options = ["-seed=1", "-max_len=32000", "-timeout=60", f"-artifact_prefix={tmp_path}/"]
    command = ["tests/fuzz/readers", os.environ["FUZZ_LIMIT"], *options, tmp_path, sound]
    env = os.environ | {"READER": reader, "SOUND": f"{sound}/", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-8000:]
    print(result.stderr.splitlines()[-1])
    coverage = [re.search(rf"{word}\s+cov: (\d+)", result.stderr)[1] for word in ("INITED", "DONE")]
    assert int(coverage[1]) > int(coverage[0]) > 1000

"""Uses //:core_archive as its users would: unpacked, from C, with no torch and no Python."""

import json
import re
import runpy
import subprocess

import pytest
import torch
from torch import nn

import fatwood
from fatwood.training import artifacts
from tests import models
from tests.core import finetuning
from tests.core.finetuning import finetune, needs_gcc, prepare


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return finetuning.unpack(tmp_path_factory.mktemp("core"))


@pytest.fixture(scope="module")
def program(prefix):
    return finetuning.compile_against(prefix, "tests/core/finetune.c")


def batches_of(make_input, rows=(4, 1, 5, 4)):
    return [(make_input(count), torch.randint(10, (count,))) for count in rows]


def small_mobilenet():
    layers = [nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.Hardswish(True)]
    layers += [nn.Conv2d(16, 16, 5, 1, 2, groups=16), nn.ReLU(), nn.Conv2d(16, 24, 1)]
    layers += [nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(24, 10))


def test_the_library_is_small_and_has_no_torch(prefix):
    assert (prefix / "lib/libfatwood_core.so").stat().st_size < 4_000_000
    assert json.loads((prefix / "manifest.json").read_text())["torch"] is None
    assert "torch" not in (prefix / "lib/pkgconfig/fatwood_core.pc").read_text()


@needs_gcc
def test_a_process_maps_only_the_systems_libraries_beside_it(program):
    log = subprocess.run(
        [program], env={"LD_DEBUG": "files"}, capture_output=True, text=True
    ).stderr
    loaded = set(re.findall(r"file=lib([\w+]+)\.so", log))
    assert (
        {"fatwood_core"}
        <= loaded
        <= {"fatwood_core", "c", "m", "dl", "rt", "pthread", "stdc++", "gcc_s"}
    )


@needs_gcc
@pytest.mark.parametrize(
    ("make_model", "make_input", "optimizer"),
    [
        (
            models.Encoder,
            lambda rows: torch.randint(1000, (rows, 9)),
            artifacts.AdamW(max_grad_norm=0.5),
        ),
        (
            small_mobilenet,
            lambda rows: torch.randn(rows, 3, 19, 22),
            artifacts.SGD(lr=0.1, momentum=0.9),
        ),
    ],
    ids=["encoder", "convolutional"],
)
def test_it_trains_resumes_and_serves(make_model, make_input, optimizer, program, tmp_path):
    torch.manual_seed(0)
    model, batches = make_model(), batches_of(make_input)
    results = finetuning.assert_follows_eager_torch(
        program, tmp_path, model, batches, optimizer, 1e-4
    )
    finetuning.assert_resumes(program, tmp_path, *results)


@needs_gcc
def test_dropout_differs_between_steps_and_resumes(program, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 300), nn.Dropout(0.5), nn.Linear(300, 10))
    prepare(tmp_path, model, [(torch.randn(4, 8), torch.arange(4))] * 4, artifacts.SGD(lr=0))
    losses, outputs = finetune(program, tmp_path, 0, 4)
    assert len(set(losses)) == 4
    finetuning.assert_resumes(program, tmp_path, losses, outputs)


@needs_gcc
def test_an_op_that_it_lacks_is_refused_by_name(program, tmp_path):
    model = nn.Sequential(nn.Linear(3, 10), models.Function(lambda x: torch.fft.fft(x).real))
    prepare(
        tmp_path,
        model,
        batches_of(lambda rows: torch.randn(rows, 3)),
        artifacts.SGD(),
        portable=False,
    )
    result = subprocess.run([program, "0", "1"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(
        r"no kernel for `aten::_fft_r2c` \(archive_test.py:\d+\).*portable=True", result.stderr
    )


@needs_gcc
def test_a_file_of_version_1_is_refused_with_the_fix(program):
    folder = "tests/training/version_1"
    result = subprocess.run([program, "0", "0"], cwd=folder, capture_output=True, text=True)
    assert re.search(r"does not describe the op `aten::\w+`.*portable=True", result.stderr)


@needs_gcc
def test_the_quickstarts_c_program_trains_as_python_does(prefix, tmp_path):
    train = finetuning.compile_against(prefix, "examples/quickstart/train.c")
    runpy.run_path("examples/quickstart/quickstart.py")["run"](tmp_path)
    for until in ("10", "20"):
        output = subprocess.check_output([train, until], cwd=tmp_path, env={}, text=True)
    assert "Resumed at epoch 10" in output
    assert float(re.search(r"([\d.]+)%", output)[1]) > 95
    ours, theirs = (
        fatwood.load(tmp_path / name)(torch.eye(64)) for name in ("digits_from_c.fw", "digits.fw")
    )
    assert torch.equal(ours, theirs)

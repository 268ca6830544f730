import json
import os
import random
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import fatwood
from fatwood.onnx import _files
from fatwood.training import api, artifacts, onnxblock
from tests import models
from tests.onnx.graphs import exported, parse, reference

CROSS_ENTROPY = artifacts.LossType.CrossEntropyLoss
NAMES = {"input_names": ["x"], "output_names": ["logits"]}
BATCH = {"dynamic_axes": {"x": {0: "batch"}, "logits": {0: "batch"}}}


def start(folder, checkpoint=None):
    state = api.CheckpointState.load_checkpoint(checkpoint or folder / "checkpoint")
    module = api.Module(folder / "training_model.fw", state, folder / "eval_model.fw")
    return state, module, api.Optimizer(folder / "optimizer_model.fw", module)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The script's folders from both libraries, and the script as Fatwood ran it."""
    torch.manual_seed(0)
    base = exported(models.mlp(8, 16, 16, 3), torch.randn(2, 8), opset_version=17, **NAMES, **BATCH)
    theirs, ours = tmp_path_factory.mktemp("theirs"), tmp_path_factory.mktemp("ours")
    for folder in (theirs, ours):
        onnx.save(base, folder / "base.onnx")
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    subprocess.run(["tests/onnx/ort_script", theirs], check=True, env=env)

    text = Path("tests/onnx/ort_script.py").read_text()
    text = text.replace("from onnxruntime.", "from fatwood.").replace("_model.onnx", "_model.fw")
    script = types.ModuleType("script")
    exec(text, vars(script))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ours)
        patch.setattr(sys, "argv", ["script", ours])
        script.main()
    return theirs, ours, script


@pytest.mark.parametrize("name", ["plain", "composed", "blocks"])
def test_a_script_for_onnxruntime_gives_the_same_curve_and_model(runs, name):
    theirs, ours = (json.loads((each / "losses.json").read_text())[name] for each in runs[:2])
    assert len(theirs) == 21
    assert theirs[-1] < 0.95 * theirs[0]
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    onnx.checker.check_model(runs[1] / name / "tuned.onnx", full_check=True)
    x = torch.randn(5, 8)
    expected, got = (reference(each / name / "tuned.onnx", x) for each in runs[:2])
    np.testing.assert_allclose(got, expected, atol=1e-4)


def test_onnxruntimes_checkpoint_resumes_here(runs, tmp_path):
    theirs, ours, script = runs
    imported = api.CheckpointState.load_checkpoint(theirs / "plain/halfway")
    assert dict(imported.properties) == {"step": 9, "name": "plain"}
    assert [name for name, each in imported.parameters if not each.requires_grad] == ["0.weight"]
    api.CheckpointState.save_checkpoint(imported, tmp_path / "converted", True)
    _, module, optimizer = start(ours / "plain", tmp_path / "converted")
    losses = []
    for step in range(10, 20):
        optimizer.set_learning_rate(0.04 - step / 1000)
        losses.append(module(*script.batch(step, True)))
        optimizer.step()
        module.lazy_reset_grad()
    expected = json.loads((theirs / "losses.json").read_text())["plain"][10:20]
    np.testing.assert_allclose(losses, expected, rtol=1e-4, atol=1e-6)


def test_a_damaged_checkpoint_of_onnxruntimes(runs, tmp_path):
    data, generator, refused = (runs[0] / "plain/halfway").read_bytes(), random.Random(0), 0
    for index in range(600):
        damaged = bytearray(data[: generator.randrange(8, len(data))] if index % 2 else data)
        damaged[generator.randrange(len(damaged))] ^= 1 << generator.randrange(8)
        (tmp_path / "checkpoint").write_bytes(damaged)
        try:
            api.CheckpointState.load_checkpoint(tmp_path / "checkpoint")
        except fatwood.FormatError:
            refused += 1
    assert refused >= 290


def test_onnxruntimes_own_artifacts_are_refused(runs):
    state = api.CheckpointState.load_checkpoint(runs[0] / "plain/checkpoint")
    with pytest.raises(fatwood.FormatError, match="generate_artifacts"):
        api.Module(runs[0] / "plain/training_model.onnx", state)


def test_a_checkpoint_goes_into_a_model(runs):
    model = onnx.load(runs[1] / "base.onnx")
    onnxblock.load_checkpoint_to_model(runs[0] / "plain/halfway", model)
    state = api.CheckpointState.load_checkpoint(runs[1] / "plain/halfway")
    for each in model.graph.initializer:
        array = onnx.numpy_helper.to_array(each)
        np.testing.assert_allclose(array, state.parameters[each.name].data, atol=1e-4)


def test_an_encoder_that_onnxruntime_cannot_train(tmp_path):
    torch.manual_seed(0)
    model, x, labels = models.Encoder(), torch.randint(99, (3, 6)), torch.tensor([1, 2, 3])
    for each in model.parameters():  # The exporter merges initializers that are equal.
        each.data += torch.randn_like(each) / 50
    proto = exported(model, x[:2], do_constant_folding=False, **NAMES, **BATCH)
    onnx.save(proto, tmp_path / "base.onnx")
    artifacts.generate_artifacts(
        tmp_path / "base.onnx", None, None, CROSS_ENTROPY, artifacts.SGD(), tmp_path
    )
    state, module, _ = start(tmp_path)
    loss = nn.functional.cross_entropy(model(x), labels)
    loss.backward()
    torch.testing.assert_close(module(x, labels), loss.detach())
    assert len(state.parameters) == len(list(model.parameters()))
    for name, each in model.named_parameters():
        np.testing.assert_allclose(state.parameters[name].grad, each.grad, atol=1e-5)


def test_batch_norm_and_dropout_follow_the_mode(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Linear(6, 3))
    x, labels = torch.randn(64, 4) + 3, torch.randint(3, (64,))
    mode = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    artifacts.generate_artifacts(
        exported(model, x, **mode, **NAMES, **BATCH),
        loss=CROSS_ENTROPY,
        optimizer=artifacts.OptimType.SGD,
        artifact_directory=tmp_path,
        additional_output_names=["logits"],
    )
    state, module, _ = start(tmp_path)
    assert not state.parameters["1.running_mean"].requires_grad
    model.load_state_dict(state.state_dict(), strict=False)
    assert module(x, labels)[0] != module(x, labels)[0]
    model(x), model(x)
    np.testing.assert_allclose(state.parameters["1.running_mean"].data, model[1].running_mean, 1e-5)

    model.load_state_dict(state.state_dict(), strict=False)
    expected = model.eval()(x).detach()
    torch.testing.assert_close(module.eval()(x, labels)[1], expected)
    module.export_model_for_inferencing(tmp_path / "tuned.onnx", ["logits"])
    np.testing.assert_allclose(reference(tmp_path / "tuned.onnx", x)[0], expected, atol=1e-5)
    module.export_model_for_inferencing(tmp_path / "tuned.fw", ["logits"])
    assert "fatwood/onnx" not in str(fatwood.load(tmp_path / "tuned.fw"))
    torch.testing.assert_close(fatwood.load(tmp_path / "tuned.fw")(x), expected)
    with pytest.raises(ValueError, match="no value named `missing`"):
        module.export_model_for_inferencing(tmp_path / "tuned.onnx", ["missing"])


def test_a_memory_limit_and_a_large_vocabulary(tmp_path):
    torch.manual_seed(0)
    model, x, labels = models.mlp(*[16] * 12, 2048), torch.randn(600, 16), torch.arange(600)
    proto = exported(model, x, **NAMES, **BATCH)
    options = {"loss": CROSS_ENTROPY, "optimizer": artifacts.SGD(), "artifact_directory": tmp_path}
    with pytest.raises(ValueError, match="those of `x` vary"):
        artifacts.generate_artifacts(proto, memory_limit=1 << 30, **options)
    with pytest.raises(ValueError, match="least memory_limit") as raised:
        artifacts.generate_artifacts(proto, memory_limit=1, example_inputs=x, **options)
    least = next(int(word) for word in str(raised.value).split() if word.isdigit())
    assert least < model(x).nbytes
    artifacts.generate_artifacts(proto, memory_limit=least, example_inputs=x, **options)
    state, module, _ = start(tmp_path)
    (loss := nn.functional.cross_entropy(model(x), labels)).backward()
    torch.testing.assert_close(module(x, labels), loss.detach())
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(state.parameters[name].grad, parameter.grad, atol=1e-6)


def test_frozen_initializers_may_be_shapes(tmp_path):
    model = parse("""(float[N,2] x) => (float[M] y) <float[2] w = {1,2}, int64[1] s = {-1}> {
        a = Mul(x, w) y = Reshape(a, s) }""")
    options = {"optimizer": artifacts.SGD(), "artifact_directory": tmp_path}
    artifacts.generate_artifacts(model, ["w", "x"], ["s"], lambda y: y.sum(), **options)
    state, module, _ = start(tmp_path)
    assert module(torch.ones(3, 2)) == 9
    assert state.parameters["w"].grad.tolist() == [3, 3]
    assert module.input_gradients()["x"].tolist() == [[1, 2]] * 3
    with pytest.raises(ValueError, match="no initializer `v`"):
        artifacts.generate_artifacts(model, ["v"], loss=CROSS_ENTROPY, **options)


def test_a_large_model_is_written_with_external_data(tmp_path):
    model, x = nn.Linear(64, 64), torch.randn(1, 64)
    _files.write(exported(model, x), tmp_path / "model.onnx", limit=10_000)
    assert (tmp_path / "model.onnx").stat().st_size < 1000
    np.testing.assert_allclose(
        reference(tmp_path / "model.onnx", x)[0], model(x).detach(), atol=1e-5
    )


@pytest.mark.parametrize("suffix", ["fw", "onnx"])
def test_files_of_version_1(suffix, tmp_path):
    """They train y = x * w on the squared error, from w = [1, 2]."""
    folder = Path("tests/onnx/version_1")
    train, evaluation, step = (
        folder / f"{name}_model.{suffix}" for name in ("training", "eval", "optimizer")
    )
    module = api.Module(
        train, api.CheckpointState.load_checkpoint(folder / "checkpoint"), evaluation
    )
    optimizer, x = api.Optimizer(step, module), torch.ones(1, 2)
    assert module(x, torch.zeros(1, 2)) == 2.5
    optimizer.step()
    module.export_model_for_inferencing(tmp_path / "tuned.onnx", ["y"])
    np.testing.assert_allclose(reference(tmp_path / "tuned.onnx", x)[0], [[0.999, 1.999]], 1e-6)

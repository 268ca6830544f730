"""Weights that are more than plain tensors: subclasses, and cumulative statistics."""

import copy

import pytest
import torch
from torch import nn
from torchao import quantization

import fatwood
from fatwood.training import api, artifacts
from tests import models


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
        if func is torch.Tensor.detach:
            return result.as_subclass(cls)
        return result * 2 if func is nn.functional.linear else result


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def quantized(config):
    model = models.mlp(64, 64, 4).eval()
    quantization.quantize_(model[0], config())
    return model


def doubling():
    model = models.mlp(64, 64, 4)
    model[0].weight = nn.Parameter(model[0].weight.detach().as_subclass(Doubling), False)
    return model


MODELS = {
    "int8 weights": lambda: quantized(quantization.Int8WeightOnlyConfig),
    "int8 activations": lambda: quantized(quantization.Int8DynamicActivationInt8WeightConfig),
    "its own functions": doubling,
}


@pytest.mark.parametrize("name", MODELS)
def test_subclasses_export_with_their_own_meaning(name, tmp_path):
    model = MODELS[name]()
    program = fatwood.export(model, torch.ones(2, 64), [{0: torch.export.Dim("batch")}])
    program.save(tmp_path / "model.fw")
    x = torch.randn(5, 64)
    torch.testing.assert_close(fatwood.load(tmp_path / "model.fw")(x), model(x))
    assert ("uint8[2, 16, 32, 4]" in str(program)) == ("int8" in name)


def step(model, folder, batches):
    artifacts.generate_artifacts(
        model, loss=artifacts.LossType.MSELoss, example_inputs=batches[0], artifact_directory=folder
    )
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.fw", state)
    for x in batches:
        output = model(x)
        loss = nn.functional.mse_loss(output, torch.ones_like(output))
        loss.backward()
        assert float(module(x, torch.ones_like(output))) == pytest.approx(loss.item(), rel=1e-5)
    return state


def test_layers_beside_a_quantized_one_are_trained(tmp_path):
    model = MODELS["int8 weights"]()
    state = step(model, tmp_path, [torch.randn(3, 64)])
    for name in ("0.bias", "2.weight"):
        ours = torch.from_numpy(state.parameters[name].grad)
        torch.testing.assert_close(ours, model.get_parameter(name).grad)


def test_a_subclass_is_not_trained_or_taken_as_an_input(tmp_path):
    with pytest.raises(fatwood.CaptureError, match=r"`0.weight` is of a subclass.*Freeze it"):
        step(doubling().requires_grad_(), tmp_path, [torch.ones(3, 64)])
    with pytest.raises(fatwood.CaptureError, match="`input` is a Doubling"):
        fatwood.export(nn.Linear(2, 2), torch.ones(2).as_subclass(Doubling))


def test_batch_norm_with_no_momentum_averages_all_batches(tmp_path):
    model = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3, momentum=None))
    batches, other = [torch.randn(n, 2, 4) * n for n in (2, 5, 1, 3)], copy.deepcopy(model)
    torch.testing.assert_close(
        step(model, tmp_path, batches).state_dict(), dict(model.state_dict())
    )
    program = fatwood.export(other, batches[0])
    torch.testing.assert_close(program(batches[0]), other(batches[0]))


def test_a_trained_checkpoint_is_never_written_over(tmp_path):
    model, batches = nn.Linear(2, 2), [torch.ones(2, 2)]
    step(model, tmp_path, batches)
    api.CheckpointState.save_checkpoint(step(model, tmp_path, batches), tmp_path / "checkpoint")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match="saved from training"):
        step(nn.Linear(2, 3), tmp_path, batches)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("config", "op"),
    [
        (quantization.Int8WeightOnlyConfig, "quantized_mm"),
        (quantization.Int8DynamicActivationInt8WeightConfig, "integer_mm"),
        (
            lambda: quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32)),
            "quantized_mm",
        ),
    ],
)
def test_torchaos_weights_reach_the_quantised_kernels(config, op):
    model, x = quantized(config), torch.randn(5, 64)
    program = fatwood.export(model, x)
    with fatwood.profiler.profile() as profile:
        torch.testing.assert_close(program(x), model(x))
    assert f"node fatwood::{op}" in profile.totals()
    assert f"fatwood::{op}" not in profile.totals()

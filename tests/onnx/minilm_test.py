"""A stock transformer's ONNX file, from the Hugging Face Hub. The target is manual."""

import huggingface_hub
import numpy as np
import onnx
import pytest
import torch
import transformers

from fatwood.training import api, artifacts
from tests.onnx.graphs import assert_agrees, reference


@pytest.fixture(scope="module")
def path():
    return huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def batch(size, length):
    tokens, mask = torch.randint(1000, 20000, (size, length)), torch.ones(size, length).long()
    mask[0, -2:] = 0
    return tokens, mask, torch.zeros_like(tokens)


def test_it_matches_onnxruntime(path):
    torch.manual_seed(0)
    assert_agrees(path, batch(1, 7), batch(4, 50), atol=5e-5)


def test_it_is_fine_tuned_and_written_back(path, tmp_path):
    torch.manual_seed(0)
    settings = artifacts.LossType.MSELoss, artifacts.AdamW(lr=1e-4), tmp_path
    artifacts.generate_artifacts(path, None, None, *settings)
    state = api.CheckpointState.load_checkpoint(tmp_path / "checkpoint")
    module = api.Module(tmp_path / "training_model.fw", state, tmp_path / "eval_model.fw")
    optimizer = api.Optimizer(tmp_path / "optimizer_model.fw", module)
    inputs, target = batch(3, 12), torch.randn(3, 12, 384)
    first = module(*inputs, target)

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    torch.nn.functional.mse_loss(model(*inputs).last_hidden_state, target).backward()
    ours = [(each.data, each.grad) for _, each in state.parameters]
    for name, theirs in model.named_parameters():
        # The file has the matrices transposed, under names of the exporter's.
        (gradient,) = (
            turn(gradient)
            for data, gradient in ours
            for turn in [np.asarray, np.transpose][: data.ndim]
            if np.array_equal(turn(data), theirs.detach())
        )
        np.testing.assert_allclose(gradient, theirs.grad, rtol=1e-3, atol=2e-6, err_msg=name)

    for _ in range(5):
        optimizer.step()
        module.lazy_reset_grad()
        last = module(*inputs, target)
    assert last < 0.95 * first
    module.export_model_for_inferencing(tmp_path / "tuned.onnx", ["last_hidden_state"])
    onnx.checker.check_model(tmp_path / "tuned.onnx")
    (output,) = reference(tmp_path / "tuned.onnx", *inputs)
    np.testing.assert_allclose(((output - target.numpy()) ** 2).mean(), last, rtol=1e-4)
    assert_agrees(tmp_path / "tuned.onnx", batch(2, 9), atol=5e-5)

"""The training APIs as a script from onnxruntime uses them, and their errors."""

import numpy as np
import pytest
import torch
from torch import nn

import fatwood
from fatwood.training import api, artifacts
from fatwood.training.artifacts import LossType
from tests import models
from tests.training.runs import Run, classify, start

X, LABELS = np.random.default_rng(0).random((6, 4), np.float32), np.arange(6) % 3


@pytest.fixture
def model():
    torch.manual_seed(0)
    return models.mlp(4, 5, 3)


@pytest.fixture
def run(model, tmp_path):
    return start(
        tmp_path, model, X[:1], frozen_params=["0.bias"], additional_output_names=["output"]
    )


def test_arrays_in_give_arrays_out_whatever_their_layout(run, model):
    assert (run.module.input_names(), run.module.output_names()) == (
        ["input", "labels"],
        ["loss", "output"],
    )
    frozen = X.copy()
    frozen.flags.writeable = False
    for x in (X, np.asfortranarray(X), X[::-1].copy()[::-1], X.astype(">f4"), frozen):
        loss, output = run.module(x, labels=LABELS)
        assert isinstance(loss, np.ndarray)
        assert loss.shape == ()
        torch.testing.assert_close(torch.tensor(output), model(torch.tensor(X)).detach())
    assert torch.is_tensor(run.module(torch.tensor(X, requires_grad=True), LABELS)[0])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((X.astype(float), LABELS), r"`input` must be float32\[s0, 4\], and is float64\[6, 4\]"),
        ((X, LABELS[:2]), r"`labels` must be int64\[s0\] with s0 = 6"),
        ((X,), r"The inputs are \['input', 'labels'\]"),
        ((X, list(LABELS)), "`labels` must be a tensor or a numpy array"),
        ((X, LABELS.astype(str)), "`labels` must hold numbers"),
        ((X, LABELS + 5), "out of bounds"),
    ],
)
def test_a_wrong_input_leaves_the_gradients(run, inputs, message):
    run.module(X, LABELS)
    before = run.state.parameters["2.bias"].grad
    with pytest.raises((IndexError, TypeError, ValueError), match=message):
        run.module(*inputs)
    assert np.array_equal(run.state.parameters["2.bias"].grad, before)


def test_parameters(run, model):
    parameters = run.state.parameters
    assert [(name, each.requires_grad) for name, each in parameters] == [
        ("0.weight", True),
        ("0.bias", False),
        ("2.weight", True),
        ("2.bias", True),
    ]
    assert len(parameters) == 4
    assert "2.bias" in parameters
    assert parameters["2.bias"].grad is None
    parameters["2.weight"].data = np.zeros((3, 5))
    parameters["2.bias"] = torch.ones(3)
    assert run.module(X, LABELS)[0] == pytest.approx(np.log(3))
    with pytest.raises(ValueError, match=r"is float32\[3\], and cannot be set from float32\[1\]"):
        run.state.load_state_dict({"0.bias": torch.zeros(5), "2.bias": torch.ones(1)})
    assert parameters["0.bias"].data.all()
    with pytest.raises(KeyError, match=r"no parameter named `3.bias`"):
        parameters["3.bias"]
    run.state.load_state_dict(model.state_dict())
    run.assert_weights(model)


def test_flat_buffers(run, model):
    module = run.module
    assert (module.get_parameters_size(), module.get_parameters_size(False)) == (38, 43)
    flat = nn.utils.parameters_to_vector(model.parameters())
    assert torch.equal(module.get_contiguous_parameters(), flat)
    module.copy_buffer_to_parameters(np.arange(38, dtype=np.float32))
    assert run.state.parameters["2.bias"].data.tolist() == [35, 36, 37]
    assert torch.equal(module.get_contiguous_parameters()[20:25], model[0].bias)
    with pytest.raises(ValueError, match="must be 38 floating-point numbers"):
        module.copy_buffer_to_parameters(flat)


def test_the_schedule_is_torchs_lambda_after_the_first_step(run):
    scheduler = api.LinearLRScheduler(run.optimizer, 3, 8, 0.5)
    rates = []
    for _ in range(10):
        rates.append(run.optimizer.get_learning_rate())
        run.step(X, LABELS)
        scheduler.step()
    assert rates == pytest.approx([0.5, 0.5 / 3, 1 / 3, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0])
    with pytest.raises(ValueError, match="warm-up has 9 steps"):
        api.LinearLRScheduler(run.optimizer, 9, 8, 0.5)
    with pytest.raises(ValueError, match="learning rate is nan"):
        run.optimizer.set_learning_rate(float("nan"))


def test_export(run, model, tmp_path):
    run.step(X, LABELS)
    model.load_state_dict(run.state.state_dict())
    x, labels = torch.tensor(X), torch.tensor(LABELS)
    run.module.export_model_for_inferencing(tmp_path / "a.fw")
    torch.testing.assert_close(fatwood.load(tmp_path / "a.fw")(x), model(x))
    run.module.export_model_for_inferencing(tmp_path / "b.fw", ["output", "loss"])
    torch.testing.assert_close(
        fatwood.load(tmp_path / "b.fw")(x, labels)[1], classify(model, x, labels)
    )
    with pytest.raises(ValueError, match=r"no output named `logits`. It has `loss`, `output`"):
        run.module.export_model_for_inferencing(tmp_path / "c.fw", ["logits"])


def test_calls_out_of_order(run, tmp_path):
    with pytest.raises(ValueError, match="has no gradient yet"):
        run.optimizer.step()
    with pytest.raises(ValueError, match=r"LossType.External"):
        run.module.backward(X)
    with pytest.raises(ValueError, match="has no eval model"):
        api.Module(tmp_path / "training_model.fw", run.state).eval()(X, LABELS)


def test_a_checkpoint_goes_on_with_other_layers_frozen(run, model, tmp_path):
    run.step(X, LABELS)
    weights, everything = run.save("weights", False), run.save("everything")
    start(tmp_path, model, X, requires_grad=["0.bias"])
    assert Run(tmp_path, weights).state.parameters["0.bias"].requires_grad
    with pytest.raises(fatwood.FormatError, match="save it without that state"):
        Run(tmp_path, everything)


def test_a_size_of_one_may_be_there_to_broadcast(tmp_path):
    class Shifted(nn.Linear):
        def forward(self, x, shift):
            return super().forward(x + shift)

    with pytest.warns(UserWarning, match="fixes dimension 0 of `shift` at 1"):
        run = start(tmp_path, Shifted(4, 3), (X[:4], X[:1]))
    assert run.module(X, X[:1], LABELS) > 0


def test_the_prefix_and_the_files(model, tmp_path):
    artifacts.generate_artifacts(
        model, None, None, LossType.L1Loss, None, tmp_path / "a" / "b", "x_", example_inputs=X
    )
    names = sorted(path.name for path in (tmp_path / "a" / "b").iterdir())
    assert names == ["x_checkpoint", "x_eval_model.fw", "x_training_model.fw"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"requires_grad": ["0.wieght"]}, "no parameter `0.wieght`"),
        ({"requires_grad": ["0.bias"], "frozen_params": ["0.bias"]}, "in both"),
        ({"requires_grad": []}, "depends on nothing that is trained"),
        ({"requires_grad": ["input"]}, "No parameter gets a gradient"),
        ({"loss": None}, "must be a tensor with one element"),
        ({"loss": "mse"}, "Use a LossType"),
        ({"optimizer": torch.optim.SGD}, "Use an OptimType"),
        ({"additional_output_names": ["logits"]}, r"the outputs are \['output'\]"),
        ({"precision": "fp8"}, "Use 'bfloat16'"),
        ({"ort_format": True}, "one format"),
        ({"example_kwargs": {"mask": X}}, "do not fit forward"),
    ],
)
def test_wrong_options_write_nothing(model, options, message, tmp_path):
    with pytest.raises((fatwood.CaptureError, TypeError, ValueError), match=message):
        start(tmp_path, model, X, **options)
    assert not list(tmp_path.iterdir())


def test_wrong_settings():
    for make, options in [
        (artifacts.AdamW, {"lr": -1}),
        (artifacts.AdamW, {"betas": (0.9, 1)}),
        (artifacts.SGD, {"max_grad_norm": 0}),
        (artifacts.SGD, {"momentum": float("nan")}),
    ]:
        with pytest.raises(ValueError, match=next(iter(options))):
            make(**options)

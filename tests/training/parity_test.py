"""Training against eager torch."""

import copy
import functools
import os

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood.training import artifacts
from fatwood.training.artifacts import LossType
from tests import models
from tests.devices import on_each_device
from tests.training.runs import adamw, classify, follow, start

# A step of ResNet-18 takes a second.
RESNET_STEPS = int(os.environ.get("RESNET_STEPS", "2"))

MODELS = {
    "mlp": (lambda: models.mlp(32, 64, 64, 10), lambda n: torch.randn(n, 32)),
    "lstm": (models.Lstm, lambda n: torch.randn(n, 7, 16)),
    "encoder": (models.Encoder, lambda n: torch.randint(1000, (n, 12))),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True


def batches(make, count=20, device="cpu", size=6):
    return [(make(size).to(device), torch.randint(10, (size,)).to(device)) for _ in range(count)]


def small(count=5, device="cpu"):
    return models.mlp(4, 8, 10), batches(lambda n: torch.randn(n, 4), count, device)


@on_each_device
@pytest.mark.parametrize("name", MODELS)
def test_twenty_steps_of_adamw(name, device, tmp_path):
    make, batch = MODELS[name]
    model = make()
    for origin in dict.fromkeys(["cpu", device]):
        run = start(tmp_path, model.to(origin), batch(4).to(origin), device)
        data = batches(batch, device=device)
        follow(run, model.to(device), adamw, data, atol=5e-5, rtol=1e-4)


# In float32, one rounding flips a ReLU, and twenty steps of two sound programs then drift apart. So
# AdamW runs in float64. In float32, SGD on torch's own kernels must agree to the last bit.
@on_each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_steps_of_resnet18(dtype, device, tmp_path):
    model = models.resnet18(10).to(device, dtype)
    data = batches(lambda n: torch.randn(n, 3, 32, 32, dtype=dtype), RESNET_STEPS, device)
    if dtype == torch.float64:
        run = start(tmp_path, model, data[0][0][:4], device)
        follow(run, model, adamw, data, atol=1e-7, rtol=1e-6)
    else:
        options = {
            "optimizer": artifacts.SGD(momentum=0.9),
            "passes": fatwood.Passes(direct_kernels=False),
        }
        run = start(tmp_path, model, data[0][0][:4], device, **options)
        follow(run, model, functools.partial(torch.optim.SGD, momentum=0.9), data, atol=0, rtol=0)


def test_the_steps_run_natively(tmp_path):
    model, data = small()
    run = start(tmp_path, model, data[0][0])
    with fatwood.profiler.profile() as profile:
        run.step(*data[0])
    names = set(profile.totals())
    assert {"backward", "node aten::nll_loss_backward", "node fatwood::adamw_step_"} <= names
    assert not any("Backward" in name for name in names)


@on_each_device
@pytest.mark.parametrize(
    "settings",
    [
        artifacts.SGD(lr=0.1),
        artifacts.SGD(lr=0.1, momentum=0.8, weight_decay=0.1),
        artifacts.SGD(lr=0.1, momentum=0.8, nesterov=True, max_grad_norm=0.1),
        artifacts.AdamW(lr=0.05, betas=(0.5, 0.8), eps=1e-3, weight_decay=0.2, max_grad_norm=0.2),
        artifacts.AdamW(max_grad_norm=1e6),
    ],
    ids=str,
)
def test_optimizers_and_clipping(settings, device, tmp_path):
    model, data = small(8, device)
    options = {name: value for name, value in vars(settings).items() if name != "groups"}
    limit = options.pop("max_grad_norm") or float("inf")
    theirs = functools.partial(getattr(torch.optim, type(settings).__name__), **options)
    run = start(tmp_path, model, torch.ones(2, 4), device, optimizer=settings)
    clip = lambda model: nn.utils.clip_grad_norm_(model.parameters(), limit)  # noqa: E731
    follow(run, model.to(device), theirs, data, before_step=clip)


def weighted(output, target, weight):
    return ((output - target).abs().sum(1) * weight).mean()


@pytest.mark.parametrize(
    ("loss", "oracle"),
    [
        (LossType.MSELoss, functional.mse_loss),
        (LossType.L1Loss, functional.l1_loss),
        (LossType.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits),
        (nn.HuberLoss(delta=0.1), functools.partial(functional.huber_loss, delta=0.1)),
    ],
)
def test_losses(loss, oracle, tmp_path):
    model = models.mlp(4, 8, 3)
    run = start(tmp_path, model, torch.ones(2, 4), loss=loss)
    assert run.module.input_names() == ["input", "target"]
    data = [(torch.randn(n, 4), torch.rand(n, 3)) for n in (5, 1, 3)]
    follow(run, model, adamw, data, lambda model, x, y: oracle(model(x), y))


def test_a_custom_loss_with_its_own_inputs(tmp_path):
    model = models.mlp(4, 8, 3)
    data = [(torch.randn(n, 4), torch.rand(n, 3), torch.rand(n)) for n in (1, 5, 3)]
    run = start(tmp_path, model, data[0][:1], loss=weighted, example_targets=data[0][1:])
    assert run.module.input_names() == ["input", "target", "weight"]
    follow(run, model, adamw, data, lambda model, x, *rest: weighted(model(x), *rest))


class Language(nn.Module):
    """Has its own loss, and tied, frozen and unused parameters."""

    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(10, 6), nn.LayerNorm(6).requires_grad_(False)
        self.head, self.unused = nn.Linear(6, 10), nn.Linear(2, 2)
        self.head.weight = self.embedding.weight
        self.register_buffer("shift", torch.randn(6), persistent=False)

    def forward(self, tokens, labels=None):
        hidden = self.embedding(tokens) + self.shift
        hidden[:, 1:].mul_(0.5)
        logits = self.head(self.norm(hidden))
        loss = functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return {"logits": logits, "loss": loss, "cache": object()}


def test_the_models_own_loss_with_tied_frozen_and_unused_parameters(tmp_path):
    model = Language()
    data = [(torch.randint(10, (n, 3)), torch.randint(10, (n, 3))) for n in (2, 4, 5)]
    settings = artifacts.AdamW(weight_decay=0.5)
    example = {"labels": data[0][1], "tokens": data[0][0]}
    run = start(tmp_path, model, example, loss=None, optimizer=settings)
    theirs = functools.partial(torch.optim.AdamW, eps=1e-6, weight_decay=0.5)
    trained = follow(run, model, theirs, data, lambda model, *batch: model(*batch)["loss"])
    model.load_state_dict(run.state.state_dict())

    run.module.export_model_for_inferencing(tmp_path / "model.fw", ["logits"])
    logits = fatwood.load(tmp_path / "model.fw")(tokens=data[1][0])
    torch.testing.assert_close(logits, trained(*data[1])["logits"])


@on_each_device
def test_gradients_add_up_until_they_are_reset(device, tmp_path):
    model, data = small(3, device)
    run = start(tmp_path, model, torch.ones(2, 4), device)
    model.to(device)
    for batch in data:
        run.module(*batch)
        classify(model, *batch).backward()
    run.module.lazy_reset_grad()
    run.assert_gradients(model)
    model.zero_grad()
    classify(model, *data[0]).backward()
    run.module(*data[0])
    run.assert_gradients(model)


def test_two_parameters_with_one_gradient_tensor_keep_their_own(tmp_path):
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x + (self.a + self.b)

    model = Sum()
    run = start(tmp_path, model, torch.ones(2, 3), loss=LossType.External)
    for _ in range(2):
        run.module(torch.ones(2, 3))
        run.module.backward(torch.ones(2, 3))
        model(torch.ones(2, 3)).sum().backward()
    run.assert_gradients(model)


@on_each_device
def test_a_backward_pass_from_the_callers_gradient(device, tmp_path):
    model = nn.Sequential(models.mlp(4, 8, 3), nn.Tanh())
    names = ["input", *dict(model.named_parameters())]
    run = start(
        tmp_path, model, torch.ones(2, 4), device, loss=LossType.External, requires_grad=names
    )
    x, seed = torch.randn(5, 4, device=device), torch.randn(5, 3, device=device)
    given = x.clone()
    output = run.module(given)
    theirs = model.to(device)(x.requires_grad_())
    theirs.backward(seed)
    torch.testing.assert_close(output, theirs.detach())

    for tensor in (output, given):
        tensor.zero_()
    with pytest.raises(ValueError, match=r"`output_grad` must be float32\[s0, 3\] with s0 = 5"):
        run.module.backward(seed[:4])
    run.module.backward(seed)
    run.assert_gradients(model)
    torch.testing.assert_close(run.module.input_gradients(), {"input": x.grad})

    with pytest.raises(ValueError, match="needs a training step before it"):
        run.module.backward(seed)
    run.module(given)
    run.optimizer.step()
    with pytest.raises(ValueError, match="parameters have changed"):
        run.module.backward(seed)


@on_each_device
def test_dropout_varies_by_step_and_its_backward_pass_uses_the_same_mask(device, tmp_path):
    options = {"loss": LossType.External, "optimizer": None, "requires_grad": ["input"]}
    x, masks = torch.ones(50, 40, device=device), []
    run = start(tmp_path, nn.Dropout(0.25), x, device, **options)
    generator = torch.cuda if device == "cuda" else torch
    before = generator.get_rng_state()
    for _ in range(2):
        masks.append(run.module(x))
        run.module.backward(x)
        torch.testing.assert_close(run.module.input_gradients()["input"], masks[-1])
    assert not torch.equal(*masks)
    assert 0.2 < (masks[0] == 0).float().mean() < 0.3
    assert torch.equal(run.module.eval()(x), x)
    assert torch.equal(generator.get_rng_state(), before)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision(dtype, device, tmp_path):
    model, data = small(12, device)
    data[3] = (data[3][0] * 3e4, data[3][1])  # It overflows in float16.
    model = models.mlp(4, 8, 10, activation=nn.ReLU).to(device)
    run = start(tmp_path, model, data[0][0], device, precision=dtype)
    optimizer = adamw(model.parameters())
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    for batch in data:
        optimizer.zero_grad()
        with torch.autocast(device, dtype):
            loss = classify(model, *batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        torch.testing.assert_close(run.step(*batch), loss.detach(), equal_nan=True)
    run.assert_gradients(model)
    run.assert_weights(model)
    if dtype == torch.float16:
        assert run.state.loss_scale == scaler.get_scale() < 65536


def test_the_loss_scale_grows_again(tmp_path):
    model, data = small(1)
    run = start(tmp_path, model, data[0][0], precision="float16", optimizer=artifacts.SGD(lr=0))
    for _ in range(2000):
        assert run.state.loss_scale == 65536
        run.step(*data[0])
    assert run.state.loss_scale == 131072


def test_a_layer_in_eval_mode_stays_so_and_eval_steps_change_nothing(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(4).eval(), nn.Linear(4, 10), nn.BatchNorm1d(10))
    data = small()[1]
    run = start(tmp_path, model, data[0][0][:1], optimizer=artifacts.OptimType.SGD)
    trained = copy.deepcopy(follow(run, model, torch.optim.SGD, data)).eval()
    x, labels = (each[:1] for each in data[0])
    torch.testing.assert_close(run.module.eval()(x, labels), classify(trained, x, labels).detach())
    run.assert_weights(trained)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda x: functional.interpolate(x[:, 0], size=5),
        lambda x: functional.group_norm(x, 1),
        functional.softshrink,
        torch.linalg.det,
    ],
)
def test_the_gradients_of_ops_with_a_rule_in_the_table(function, tmp_path):
    options = {"loss": LossType.External, "optimizer": None, "requires_grad": ["x"]}
    run = start(tmp_path, models.Function(function), torch.ones(2, 2, 3, 3), **options)
    x = torch.randn(3, 3, 2, 5).permute(3, 2, 1, 0).requires_grad_()
    seed = torch.randn_like(run.module(x))
    run.module.backward(seed)
    function(x).backward(seed)
    torch.testing.assert_close(run.module.input_gradients()["x"], x.grad)

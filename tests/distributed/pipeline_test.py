"""Micro-batches on one rank, against eager torch on the whole batch."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import fatwood
from fatwood import distributed as fd
from fatwood.training import artifacts
from tests.distributed import workloads

cross_entropy = functional.cross_entropy
LABELS = torch.tensor([-100, -100, 1, -100, 0, 2, 2, 1])  # The first micro-batch has none.
WEIGHTS = torch.tensor([1.0, 5.0, 10.0], dtype=torch.float64)


class Step(nn.Module):
    def __init__(self, loss, layer=None):
        super().__init__()
        torch.manual_seed(0)
        self.loss, self.layer, self.head = loss, layer or nn.Tanh(), nn.Linear(4, 3)
        self.register_buffer("kept", torch.ones(3))

    def forward(self, x, labels):
        return self.loss(self, self.head(self.layer(x)), labels)


def masked_mean(_, y, labels):
    return (y.square().sum(1) * (labels >= 0)).sum() / (labels >= 0).sum().clamp_(min=1)


def dice(_, y, labels):
    wanted = labels[:, None] == torch.arange(3)
    return 1 - (2 * (y.sigmoid() * wanted).sum(0) / (y.sigmoid() + wanted).sum(0)).mean()


def counting(model, y, labels):
    model.kept += 1
    return cross_entropy(y / model.kept, labels)


def with_running_mean(model, y, labels):
    loss = cross_entropy(y - model.kept, labels)
    model.kept.lerp_(y.detach().mean(0), 0.5)
    return loss


def relabelled(_, y, labels):
    labels = labels.clone()
    labels[labels == 2] = -100
    return cross_entropy(y, labels)


ONE_PASS = {
    "ignored labels": lambda _, y, t: cross_entropy(y, t).float(),
    "summed": lambda _, y, t: cross_entropy(y, t, reduction="sum"),
    "class weights": lambda _, y, t: 0.5 * cross_entropy(y, t, WEIGHTS),
    "smoothing": lambda _, y, t: cross_entropy(y, t, WEIGHTS, label_smoothing=0.1),
    "two terms": lambda _, y, t: cross_entropy(y, t) + 0.1 * y.logsumexp(1).square().mean(),
    "a mean and a sum": lambda _, y, t: functional.huber_loss(y, y.detach() * 3) + y.sin().sum(),
    "the size": lambda _, y, t: (y[:, :1].squeeze() - t).abs().sum() / y.size(0) ** 2,
    "a penalty": lambda m, y, t: cross_entropy(y, t) + m.head.weight.square().sum(),
    "picked": lambda _, y, t: -y.log_softmax(1)[torch.arange(y.size(0)), t.clamp(min=0)].mean(),
    "the labels' largest": lambda _, y, t: functional.mse_loss(y[:, 0], t / t.abs().max().double()),
    "an uneven mask": masked_mean,
    "relabelled": relabelled,
    "a counter": counting,
}
TWO_PASSES = {
    "a root": lambda _, y, t: functional.mse_loss(y[:, 0], t.double()).sqrt(),
    "its own labels": lambda _, y, t: cross_entropy(y, t.where(y[:, 0] > 0, y.argmax(1))),
    "a learnt scale": lambda m, y, t: cross_entropy(y, t) * m.head.bias.exp().sum(),
    "dice": dice,
    "a running mean": with_running_mean,
}


def planned(folder, model, x, micro_batches=4):
    workloads.generate(
        folder, model.double(), (x, LABELS), loss=None, optimizer=artifacts.SGD(lr=1)
    )
    return fd.pipeline(folder, (x, LABELS), fd.placement("cpu", [0]), micro_batches)


def follows(folder, model, x, micro_batches=4):
    plan = planned(folder, model, x, micro_batches)
    trainer, optimizer = (
        fd.Trainer(plan, folder / "checkpoint"),
        torch.optim.SGD(model.parameters(), 1),
    )
    # The micro-batches are even, then uneven, and then one has no rows.
    for labels in LABELS, LABELS.flip(0)[:7], LABELS[2:5]:
        optimizer.zero_grad()
        (loss := model(x[: len(labels)], labels)).backward()
        optimizer.step()
        assert_close(trainer.step(x[: len(labels)], labels), loss)
    trainer.save_checkpoint(folder / "last")
    state = fatwood.training.api.CheckpointState.load_checkpoint(folder / "last")
    assert_close(state.state_dict(), dict(model.state_dict()))
    return str(plan)


@pytest.mark.parametrize("name", [*ONE_PASS, *TWO_PASSES])
def test_a_loss_is_that_of_the_whole_batch(name, tmp_path):
    model = Step((ONE_PASS | TWO_PASSES)[name])
    text = follows(tmp_path, model, torch.randn(8, 4).double(), 8 if name == "the size" else 4)
    assert ("forward twice" in text) == (name in TWO_PASSES)


def test_layers_whose_gradients_have_no_rule(tmp_path):
    layers = nn.GroupNorm(2, 4), nn.BatchNorm1d(4).eval(), nn.PReLU(4), nn.ReflectionPad1d(1)
    layer = nn.Sequential(
        *layers, nn.InstanceNorm1d(4, affine=True), nn.Conv1d(4, 4, 5), nn.Flatten()
    )
    follows(tmp_path, Step(ONE_PASS["ignored labels"], layer), torch.randn(8, 4, 3).double())


def test_a_given_reduction_changes_nothing(tmp_path):
    model, x = Step(ONE_PASS["summed"]), torch.randn(8, 4).double()
    planned(tmp_path, model, x)
    plan = fd.pipeline(tmp_path, (x, LABELS), fd.placement("cpu", [0]), 2, reduction="mean")
    assert_close(fd.Trainer(plan, tmp_path / "checkpoint").step(x, LABELS), model(x, LABELS))


class Normalised(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient / gradient.square().sum()


@pytest.mark.parametrize(
    ("loss", "layer", "message"),
    [
        (lambda _, y, t: (y @ y.t()).mean(), None, r"aten::mm \(pipeline_test.py:\d+\) makes"),
        (lambda _, y, t: (y - y.mean(0)).square().sum(), None, "summed over the batch"),
        (lambda _, y, t: y.logcumsumexp(0).mean(), None, "logcumsumexp .* across the rows"),
        (lambda _, y, t: (y[:, 0] * t.roll(1)).mean(), None, "aten::roll"),
        (lambda _, y, t: (y[:, 0] * torch.arange(t.size(0))).mean(), None, "its position"),
        (lambda _, y, t: Normalised.apply(y).square().sum(), None, "summed over the batch"),
        (lambda m, y, t: y.sum() + (Normalised.apply(m.head.bias) * y).sum(), None, "not linear"),
        (ONE_PASS["summed"], nn.BatchNorm1d(4), "normalises over the batch. Put .* eval mode"),
    ],
)
def test_what_micro_batches_would_change_is_refused(loss, layer, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        planned(tmp_path, Step(loss, layer), torch.randn(8, 4).double())

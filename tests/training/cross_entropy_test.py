"""A large vocabulary's loss, whose logits are never stored."""

import copy
import os

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood import _C
from fatwood._graph import file
from fatwood._passes import cross_entropy
from tests.training import runs

CLASSES, WIDTH = 2051, 12


def flat(logits, labels, **options):
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def padded(logits, labels):
    """As Hugging Face's models shift their labels."""
    return flat(logits.float(), functional.pad(labels, (0, 1), value=-100)[..., 1:].contiguous())


def sliced(logits, labels):
    return flat(logits[..., :-1, :].contiguous(), labels[..., 1:])


class Language(nn.Module):
    def __init__(self, loss, bias=True, tied=False, by_feature=False):
        super().__init__()
        self.loss, self.by_feature = loss, by_feature
        self.embedding, self.head = nn.Embedding(CLASSES, WIDTH), nn.Linear(WIDTH, CLASSES, bias)
        if tied:
            self.head.weight = self.embedding.weight
        if by_feature:
            self.head.weight = nn.Parameter(self.head.weight.detach().t().contiguous())

    def forward(self, tokens, labels):
        x = self.embedding(tokens).tanh()
        return self.loss(x @ self.head.weight if self.by_feature else self.head(x), labels)


def batch_of(rows, length=70, ignored=-100):
    tokens, labels = torch.randint(CLASSES, (2, rows, length))
    return tokens, labels.masked_fill(torch.rand(rows, length) < 0.1, ignored)


def graph_of(run):
    return file.graph_of(_C.load_program(os.fsencode(run.folder / "training_model.fw"), "training"))


def is_joined(run):
    return any(node.op == cross_entropy.JOINED for node in graph_of(run).nodes)


def assert_follows(run, model, batch):
    eager = copy.deepcopy(model).double()
    loss = eager(*batch)
    loss.backward()
    run.module.lazy_reset_grad()
    torch.testing.assert_close(run.module(*batch), loss.float(), equal_nan=True)
    gradients = [p.grad for p in eager.parameters() if p.grad is not None]
    scale = max(float(gradient.abs().max()) for gradient in gradients)
    run.assert_gradients(eager, rtol=1e-5, atol=2e-6 * scale)


HEADS = {
    "mean": lambda: Language(flat),
    "sum": lambda: Language(lambda *pair: flat(*pair, reduction="sum"), bias=False),
    "scaled": lambda: Language(lambda *pair: flat(*pair).square() / 3, tied=True),
    "padded": lambda: Language(padded, bias=False, tied=True),
    "sliced": lambda: Language(sliced),
    "by_feature": lambda: Language(flat, bias=False, by_feature=True),
}
WAYS = {
    "core": {},
    "portable": {"portable": True},
    "torch": {"passes": fatwood.Passes(direct_kernels=False)},
}


@pytest.mark.parametrize(
    ("head", "way"),
    [
        *((head, "core") for head in HEADS),
        *((head, "portable") for head in ("padded", "sliced")),
        *((head, "torch") for head in ("mean", "sum", "by_feature")),
    ],
)
def test_it_follows_eager_torch_in_float64(tmp_path, head, way):
    torch.manual_seed(0)
    model = HEADS[head]()
    run = runs.start(tmp_path, model, batch_of(2), loss=None, **WAYS[way])
    assert is_joined(run)
    shapes = {value.shape for value in graph_of(run).defined_at if CLASSES in value.shape}
    assert all(size[0] == "min" for shape in shapes for size in shape if not isinstance(size, int))
    for rows in (2, 9):  # One block, and three.
        assert_follows(run, model, batch_of(rows))


@pytest.mark.parametrize("frozen", ["head.weight", "head.bias", "embedding.weight"])
def test_frozen_weights(tmp_path, frozen):
    torch.manual_seed(0)
    model = Language(lambda *pair: flat(*pair, ignore_index=5))
    model.get_parameter(frozen).requires_grad_(False)
    run = runs.start(tmp_path, model, batch_of(2, ignored=5), loss=None)
    assert is_joined(run)
    assert_follows(run, model, batch_of(5, ignored=5))


@pytest.mark.parametrize("way", ["core", "torch"])
def test_labels_that_are_all_ignored_or_out_of_range(tmp_path, way):
    model, (tokens, labels) = Language(flat), batch_of(2)
    run = runs.start(tmp_path, model, (tokens, labels), loss=None, **WAYS[way])
    assert_follows(run, model, (tokens, labels))
    assert_follows(run, model, (tokens, torch.full_like(labels, -100)))
    for label in (CLASSES, -1):
        with pytest.raises(IndexError, match=f"arget {label} is out of bounds"):
            run.module(tokens, torch.full_like(labels, label))


@pytest.mark.parametrize(
    "loss",
    [
        lambda logits, labels: flat(logits, labels) + logits.square().mean(),
        lambda logits, labels: flat(logits, labels, label_smoothing=0.1),
        lambda logits, labels: flat(logits, labels, reduction="none").mean(),
        lambda logits, labels: flat(logits.mul_(2), labels),
    ],
    ids=["read", "smoothed", "unreduced", "written"],
)
def test_logits_with_other_uses_are_left(tmp_path, loss):
    torch.manual_seed(0)
    model = Language(loss)
    run = runs.start(tmp_path, model, batch_of(2), loss=None)
    assert not is_joined(run)
    assert_follows(run, model, batch_of(3))


@pytest.mark.parametrize("loss", [flat, sliced, padded])
def test_bfloat16_is_joined_too_and_can_be_taken_apart(tmp_path, loss):
    model, batch = Language(loss, tied=loss is padded), batch_of(3)
    run = runs.start(tmp_path, model, batch, loss=None, precision="bfloat16")
    assert is_joined(run)
    expected = model(*batch)
    expected.backward()
    for _ in range(2):
        run.module.lazy_reset_grad()
        torch.testing.assert_close(run.module(*batch), expected.detach(), rtol=2e-3, atol=0)
        for name, parameter in model.named_parameters():
            error = torch.from_numpy(run.state.parameters[name].grad) - parameter.grad
            assert error.norm() < 0.02 * parameter.grad.norm()
        apart = file.assemble(cross_entropy.take_apart(graph_of(run)))
        apart.save(os.fsencode(tmp_path / "training_model.fw"))
        run = runs.Run(tmp_path)

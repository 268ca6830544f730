"""Small models with their batches, and their artifacts."""

import copy
import os

import torch
from torch import nn
from torch.nn import functional

from fatwood.distributed import Costs, Link
from fatwood.training import artifacts
from tests import models

# With links this fast, even a small model is worth splitting.
FAST_LINKS = Costs(flops=1e9, memory_bandwidth=1e10, links=[Link(bandwidth=1e10, latency=1e-7)])
# With these, only the ranks' own work counts.
FREE_LINKS = Costs(flops=1e7, memory_bandwidth=1e9, links=[Link(bandwidth=1e12)], node=0)


class Tied(nn.Module):
    """A language model in GPT's style, whose first layer and last share a weight."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(10, 16), nn.Dropout(dropout)
        self.qkv, self.mlp = nn.Linear(16, 48), models.mlp(16, 32, 32, 16)
        self.unused = nn.Linear(2, 2)
        self.register_buffer("calls", torch.zeros(2), persistent=False)

    def forward(self, tokens):
        x = self.dropout(self.embedding(tokens))
        heads = [each.unflatten(2, (4, 4)).transpose(1, 2) for each in self.qkv(x).split(16, 2)]
        x = x + functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x[:, 0] *= 2
        self.calls[1:] += 1
        return functional.linear(x + self.mlp(x), self.embedding.weight)[:, -1] / self.calls[1]


class Mixing(nn.Module):
    """Linear in each of its layers' weights, through attention's dropout and plain dropout."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8, bias=False) for _ in range(4))

    def forward(self, x):
        fixed = x
        for layer in self.layers:
            x = functional.scaled_dot_product_attention(fixed, fixed, layer(x), dropout_p=0.3)
            x = functional.dropout(x, 0.2)
        return x


class Speaker(nn.Module):
    """A language model for rows of any length. It also returns its logits, and its hits."""

    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(12, 16), nn.LayerNorm(16)
        self.qkv, self.mlp = nn.Linear(16, 48), models.mlp(16, 32, 32, 16)
        self.head = nn.Linear(16, 12, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("waves", torch.arange(16.0), persistent=False)

    def forward(self, tokens):
        places = torch.arange(tokens.size(1), device=tokens.device)[:, None]
        x = self.embedding(tokens.clamp(min=0)) + (places * self.waves).sin()
        heads = [each.unflatten(2, (4, 4)).transpose(1, 2) for each in self.qkv(x).split(16, 2)]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = self.norm(x + mixed.transpose(1, 2).flatten(2))
        logits = self.head(x + self.mlp(x) * (1 if self.training else 0.5))[:, :-1]
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        hits = (logits.argmax(2) == tokens[:, 1:]).sum()
        return {"loss": loss + x.square().mean(), "logits": logits, "hits": hits}


def speaker(device="cpu"):
    torch.manual_seed(0)
    model = Speaker().double()
    model.norm.bias.requires_grad_(False)
    waves = model.waves
    model.to(device).waves = waves
    model.head.weight = model.embedding.weight
    return model


def padded(rows, length):
    """Tokens, with -100 after the end of each row."""
    generator = torch.Generator().manual_seed(rows * 100 + length)
    ends = torch.randint(2, length + 1, (rows, 1), generator=generator)
    tokens = torch.randint(12, (rows, length), generator=generator)
    return tokens.masked_fill(torch.arange(length) >= ends, -100)


def generate_speaker(folder, device="cpu"):
    groups = [artifacts.Group("mlp.*", lr=1e-2, weight_decay=0)]
    return generate(
        folder,
        speaker(device),
        padded(8, 7),
        loss=None,
        optimizer=artifacts.AdamW(**SETTINGS, max_grad_norm=1.0, groups=groups),
        additional_output_names=["logits", "hits"],
        dynamic_shapes=[(torch.export.Dim("rows"), torch.export.Dim("length"))],
    )


def speakers_optimizer(model):
    others = [x for name, x in model.named_parameters() if not name.startswith("mlp.")]
    groups = [{"params": others}, {"params": model.mlp.parameters(), "lr": 1e-2, "weight_decay": 0}]
    return torch.optim.AdamW(groups, **SETTINGS)


def small_resnet():
    stem = models._convolution(3, 8, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    blocks = models._Residual(8, 8), models._Residual(8, 16)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))


def with_frozen_statistics(model):
    for layer in model.modules():
        layer.training = not isinstance(layer, nn.BatchNorm2d)
    return model


WORKLOADS = {
    "mlp": (lambda: models.mlp(15, 33, 32, 32, 10), lambda: torch.randn(16, 15).double()),
    "resnet": (small_resnet, lambda: torch.randn(16, 3, 8, 8).double()),
    "frozen_resnet": (
        lambda: with_frozen_statistics(small_resnet()),
        lambda: torch.randn(16, 3, 8, 8).double(),
    ),
    "transformer": (models.Encoder, lambda: torch.randint(1000, (16, 6))),
    "tied": (Tied, lambda: torch.randint(10, (16, 4))),
    "every_token": (
        lambda: nn.Sequential(nn.Embedding(10, 8), *models.mlp(8, 16, 10), nn.Flatten(0, 1)),
        lambda: torch.randint(10, (16, 3)),
    ),
}
STEPS = int(os.environ.get("STEPS", "3"))
SETTINGS = {"lr": 3e-3, "eps": 1e-6, "weight_decay": 0.01}


def workload(name, steps=STEPS):
    torch.manual_seed(0)
    make, draw = WORKLOADS[name]
    labels = 48 if name == "every_token" else 16
    return make().double(), [(draw(), torch.randint(10, (labels,))) for _ in range(steps)]


def with_many_classes():
    torch.manual_seed(0)
    labels = torch.randint(2048, (64,)).masked_fill(torch.arange(64) < 20, -100)
    return models.mlp(8, 16, 2048), (torch.randn(64, 8), labels)


def deep():
    """Its activations take more memory than its weights."""
    torch.manual_seed(0)
    return models.mlp(16, *[64] * 16, 10), (torch.randn(8192, 16), torch.randint(10, (8192,)))


def generate(folder, model, example, **options):
    options = {
        "loss": artifacts.LossType.CrossEntropyLoss,
        "optimizer": artifacts.AdamW(**SETTINGS, max_grad_norm=1.0),
        **options,
    }
    artifacts.generate_artifacts(
        model, example_inputs=example, artifact_directory=folder, **options
    )
    return folder


def eager_run(model, batches):
    """The losses and the last weights."""
    model, losses = copy.deepcopy(model), []
    optimizer = torch.optim.AdamW(model.parameters(), **SETTINGS)
    for x, labels in batches:
        optimizer.zero_grad()
        (loss := functional.cross_entropy(model(x), labels)).backward()
        losses.append(loss.detach())
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return losses, model

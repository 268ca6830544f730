"""The models that the training benchmark times. A step is cross-entropy and AdamW, in float32."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tests import models


class Gpt2(nn.Module):
    """Hugging Face's, with random weights. distilgpt2 has 6 layers, and GPT-2 has 12."""

    def __init__(self, layers: int = 6, **config: float) -> None:
        super().__init__()
        transformers = importlib.import_module("transformers")
        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers, **config))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.model(tokens, use_cache=False).logits
        return logits.flatten(0, 1)


@dataclass(frozen=True)
class Workload:
    title: str
    model: Callable[[], nn.Module]
    inputs: Callable[[], Tensor]
    labels: int  # How many.
    rate: float = 1e-3
    convolves: bool = False  # Mostly, so that channels-last may help.

    def batch(self) -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        return self.inputs(), torch.randint(10, (self.labels,))

    def operations(self) -> int:
        """Those of a step's matrix products and convolutions, as torch counts them."""
        from torch.utils.flop_counter import FlopCounterMode  # It adds 70 MB to a process.

        model, (inputs, labels) = self.model(), self.batch()
        # The counter does not know the fused kernels for attention and LSTMs.
        with (
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH),
            FlopCounterMode(display=False) as counter,
        ):
            torch.autograd.backward(nn.functional.cross_entropy(model(inputs), labels))
        return int(counter.get_total_flops())


WORKLOADS = {
    "small_mlp": Workload(
        "MLP 32-64-64-10, batch 32",
        lambda: models.mlp(32, 64, 64, 10),
        lambda: torch.randn(32, 32),
        32,
    ),
    "wide_mlp": Workload(
        "MLP 784-500-10, batch 64",
        lambda: models.mlp(784, 500, 10, activation=nn.ReLU),
        lambda: torch.randn(64, 784),
        64,
    ),
    "lstm": Workload("LSTM, 16 x 20 steps", models.Lstm, lambda: torch.randn(16, 20, 16), 16),
    "encoder": Workload(
        "Encoder, 8 x 32 tokens", models.Encoder, lambda: torch.randint(1000, (8, 32)), 8
    ),
    "resnet18": Workload(
        "ResNet-18, 8 x 64 x 64", models.resnet18, lambda: torch.randn(8, 3, 64, 64), 8
    ),
    "distilgpt2": Workload(
        "distilgpt2, 2 x 64 tokens", Gpt2, lambda: torch.randint(50257, (2, 64)), 128
    ),
}

"""Six models at the sizes that people use, with random weights.

Dropout is off, so that every side computes the same losses and can be checked against eager torch.
"""

import argparse
import importlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.runtime.timing import CACHE
from benchmarks.runtime.workloads import Workload


class Logits(nn.Module):
    """A Hugging Face model that returns one row of logits for each label."""

    def __init__(self, name: str, is_causal: bool, **config: object) -> None:
        super().__init__()
        kind = getattr(importlib.import_module("transformers"), name)
        self.model, self.is_causal = kind(kind.config_class(**config)), is_causal

    def forward(self, tokens: Tensor) -> Tensor:
        # With no mask a decoder looks for packed sequences, which torch cannot export to ONNX.
        options = {"attention_mask": torch.ones_like(tokens), "use_cache": False}
        logits: Tensor = self.model(tokens, **options if self.is_causal else {}).logits
        return logits.flatten(0, -2)


def _bert(layers: int) -> nn.Module:
    return Logits(
        "BertForSequenceClassification",
        is_causal=False,
        num_hidden_layers=layers,
        num_labels=10,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )


def _smollm2(layers: int) -> nn.Module:
    return Logits(
        "LlamaForCausalLM",
        is_causal=True,
        num_hidden_layers=layers,
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
    )


def _deit(layers: int) -> Any:
    return importlib.import_module("timm").create_model("deit_small_patch16_224", depth=layers)


def _torchvision(name: str, **options: float) -> Any:
    return importlib.import_module("torchvision.models").get_model(name, **options)


def _table(shrunk: bool) -> dict[str, Workload]:
    """A shrunk model has one layer or small images. It only tries out the benchmark."""
    rows, side = (2, 64) if shrunk else (8, 224)

    def workload(
        title: str, model: Callable[[], nn.Module], inputs: Callable[[], Tensor], **more: Any
    ) -> Workload:
        return Workload(title, model, inputs, more.pop("labels", rows), rate=1e-5, **more)

    def convolutional(title: str, name: str, **options: float) -> Workload:
        model = partial(_torchvision, name, **options)
        return workload(title, model, partial(torch.randn, rows, 3, side, side), convolves=True)

    short, long = (8, 8) if shrunk else (128, 512)
    return {
        "bert": workload(
            "BERT-base",
            partial(_bert, 1 if shrunk else 12),
            partial(torch.randint, 30522, (rows, short)),
        ),
        "smollm2": workload(
            "SmolLM2-135M",
            partial(_smollm2, 1 if shrunk else 30),
            partial(torch.randint, 49152, (1, long)),
            labels=long,
        ),
        "deit": workload(
            "DeiT-small",
            partial(_deit, 1 if shrunk else 12),
            partial(torch.randn, rows, 3, 224, 224),
        ),
        "resnet50": convolutional("ResNet-50", "resnet50"),
        "mobilenet": convolutional("MobileNetV3-large", "mobilenet_v3_large", dropout=0.0),
        "efficientnet": convolutional(
            "EfficientNet-B0", "efficientnet_b0", dropout=0.0, stochastic_depth_prob=0.0
        ),
    }


NAMES = list(_table(False))
LARGE = _table(False) | {f"shrunk_{name}": work for name, work in _table(True).items()}


def title_of(work: Workload, inputs: Tensor) -> str:
    size = f"{inputs.shape[-1]}²" if inputs.is_floating_point() else f"{inputs.shape[-1]} tokens"
    return f"{work.title}, {len(inputs)} x {size}"


def parse_options(description: str, sides: Sequence[str], seconds: float) -> argparse.Namespace:
    """What the training and the serving benchmark both take."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--only", nargs="+", choices=LARGE, default=NAMES, metavar="MODEL", help=", ".join(NAMES)
    )
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=sides,
        default=list(sides),
        help="eager runs in any case, since the others are checked against it",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=seconds,
        help="of timing for each model, though never less than three rounds",
    )
    parser.add_argument(
        "--cache",
        type=Path,
        default=CACHE,
        help="where the peers' compiled kernels and ONNX files are kept",
    )
    parser.add_argument(
        "--precision", choices=["float32", "bfloat16"], default="float32", help="of steps"
    )
    parser.add_argument(
        "--beside", type=int, default=0, help="busy processes that compete for the cores"
    )
    parser.add_argument("--prepare", action="store_true", help="fill the cache, and time nothing")
    options = parser.parse_args()
    options.cache = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), options.cache).absolute()
    options.cache.mkdir(parents=True, exist_ok=True)
    return options

"""The language models that parallel training is measured on. Their weights are random."""

from typing import Any

import torch
import transformers

from fatwood.training import artifacts

_KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "tie_word_embeddings",
)
SIZES = {
    "Llama of 19M": (8, 384, 1024, 8, 4, 16384, True),
    "SmolLM2-135M": (30, 576, 1536, 9, 3, 49152, True),
    "Llama 70B": (80, 8192, 28672, 64, 8, 128256, False),
}


def llama(name: str) -> Any:
    torch.manual_seed(0)
    sizes: dict[str, Any] = dict(zip(_KEYS, SIZES[name], strict=True))
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192)
    return transformers.LlamaForCausalLM(config)


def write_artifacts(model: Any, folder: str, length: int, precision: str | None = None) -> None:
    """A step takes the tokens twice, as inputs and as labels."""
    tokens = {name: torch.ones(2, length, dtype=torch.long) for name in ("input_ids", "labels")}
    artifacts.generate_artifacts(
        model,
        example_kwargs={**tokens, "use_cache": False},
        optimizer=artifacts.OptimType.AdamW,
        precision=precision,
        artifact_directory=folder,
    )

"""Small language models of several architectures, with random weights."""

import peft
import torch
import transformers

import fatwood

VOCABULARY = 2100  # Enough for its cross-entropy to be joined.

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
}
_WINDOW = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}

ARCHITECTURES = {
    "llama": _SIZES | {"tie_word_embeddings": True},
    "qwen2": _SIZES,
    "qwen3": _SIZES,
    "gemma2": _SIZES | _WINDOW | {"attn_logit_softcapping": 2.0},
    "gemma3_text": _SIZES | _WINDOW,
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 40},
}


def causal(name="llama", seed=0, **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(name, **ARCHITECTURES.get(name, _SIZES) | changes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def adapted(model, rank=4, **settings):
    """The adapter does something from the start."""
    config = peft.LoraConfig(
        r=rank, target_modules=["q_proj", "down_proj"], init_lora_weights=False, **settings
    )
    return peft.get_peft_model(model, config)


def tokens(count, seed=0):
    return torch.randint(3, VOCABULARY, (1, count), generator=torch.Generator().manual_seed(seed))


def ops_run_by(function):
    with fatwood.profiler.profile() as profile:
        function()
    return set(profile.totals())

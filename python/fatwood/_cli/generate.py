"""The command that writes text with a decoder."""

import argparse
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fatwood
from fatwood._decoding import sampling

_TOKENIZER = "tokenizer.json"


def _tokenizer(options: argparse.Namespace, model: str) -> Any:
    """The one that is asked for, or that beside the program, or that of the exported model."""
    try:
        kind = importlib.import_module("tokenizers").Tokenizer
    except ImportError:
        raise ImportError("`generate` needs tokenizers: pip install 'fatwood[generate]'") from None
    beside = Path(options.model).with_name(_TOKENIZER)
    name = options.tokenizer or (str(beside) if beside.is_file() else model)
    if not name:
        raise ValueError(f"Give --tokenizer, or put the model's {_TOKENIZER} beside the program.")
    path = Path(name, _TOKENIZER) if Path(name).is_dir() else Path(name)
    try:
        if path.is_file():
            return kind.from_str(path.read_text("utf-8-sig"))
        return kind.from_pretrained(name)
    except Exception as error:  # The package raises nothing narrower.
        raise ValueError(
            f"Cannot load the tokenizer `{name}`: {error}\nGive --tokenizer a {_TOKENIZER}, its "
            "folder, or a model's name on the Hugging Face hub."
        ) from None


def generate(options: argparse.Namespace) -> Iterator[str]:
    """Gives the text in pieces, as it is made."""
    program = fatwood.load(options.model, options.device)
    stored = program._native.stored()
    notes = (json.loads(stored.calling_convention()) or {}).get("decoder")
    if not isinstance(notes, dict) or "encode" in stored.entries():
        raise ValueError(
            f"`{options.model}` is no causal language model. Make one with fatwood.export_decoder."
        )
    program = program.with_adapter(options.adapter) if options.adapter else program
    tokenizer = _tokenizer(options, notes["model"])
    tokenizer.no_truncation()
    tokenizer.no_padding()
    prompt = tokenizer.encode(options.prompt).ids
    room = notes["max_length"] + 1 - len(prompt)
    if not prompt or room < 1:
        raise ValueError(
            f"The prompt has {len(prompt)} tokens, and the model takes 1 to {notes['max_length']}."
        )
    settings = options.temperature, options.top_p, options.seed
    stream = importlib.import_module("tokenizers.decoders").DecodeStream(skip_special_tokens=True)
    for token in prompt:  # A token's text may depend on those before it.
        stream.step(tokenizer, token)
    count = min(options.max_tokens, room)
    for token in sampling.tokens_after(program, prompt, count, notes["stops"], *settings):
        yield stream.step(tokenizer, token) or ""
    yield "\n"

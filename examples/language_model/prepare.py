"""Writes all that finetune.c and generate.c need, for a pretrained model and a text file."""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers

import fatwood
from fatwood.training import artifacts

WINDOW = 64  # Tokens in a step, as in finetune.c.


def prepare(model: Any, tokens: list[int], folder: Path, quantize: str | None) -> None:
    if len(tokens) < WINDOW:
        raise SystemExit(f"The text has {len(tokens)} tokens. Give one with at least {WINDOW}.")
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    window = torch.tensor([tokens[:WINDOW]])
    artifacts.generate_artifacts(
        model,
        example_kwargs={"input_ids": window, "labels": window, "use_cache": False},
        dynamic_shapes={},
        optimizer=artifacts.AdamW(max_grad_norm=1),
        quantize=quantize,
        portable=True,
        artifact_directory=folder,
    )
    decoder = fatwood.export_decoder(model, max_length=512, quantize=quantize, portable=True)
    decoder.save(folder / "decoder.fw")
    np.array(tokens, np.int64).tofile(folder / "tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("lighthouse.txt"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--quantize", choices=["int4", "int8"], default="int4")
    options = parser.parse_args()
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokens = tokenizer.encode(options.text.read_text("utf-8-sig"))
    torch.manual_seed(0)
    prepare(model, tokens, options.folder, options.quantize)
    tokenizer.backend_tokenizer.save(str(options.folder / "tokenizer.json"))


if __name__ == "__main__":
    main()

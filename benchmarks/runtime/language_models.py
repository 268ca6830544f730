"""Language models and quantised weights: decoding, perplexity, an adapter's step, ONNX files."""

import argparse
import os
import shutil
from pathlib import Path

import torch

from benchmarks.runtime import adapter_step, decoding, quantized_onnx
from benchmarks.runtime.timing import CACHE, THREADS, machine

MODELS = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M-Instruct"]
OF_DECODERS = ["greedy", "speeds", "perplexities"]
PARTS = [*OF_DECODERS, "adapter", "onnx"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="Llamas with SmolLM2's tokens")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama", type=Path, help="the folder of llama-bench, if not on the PATH")
    parser.add_argument("--cache", type=Path, default=CACHE, help="where the peers' files are kept")
    options = parser.parse_args()
    here = Path(os.environ.get("BUILD_WORKING_DIRECTORY", ".")).absolute()
    options.cache = here / options.cache
    options.cache.mkdir(parents=True, exist_ok=True)
    chosen = [part for part in OF_DECODERS if part in options.parts]
    bench = shutil.which("llama-bench", path=options.llama and here / options.llama)
    if chosen and not bench:
        parser.error("Install llama.cpp, as from conda-forge, and give its folder with --llama.")
    options.llama = Path(bench or "").parent
    torch.set_num_threads(THREADS)
    print(machine("torch", "transformers", "peft", "onnxruntime"), end="\n\n")
    for name in options.models:
        subject = decoding.Subject(name, options) if chosen else None
        for part in chosen:
            getattr(subject, part)()
        if "adapter" in options.parts:
            adapter_step.measure(name, options.rounds)
    if "onnx" in options.parts:
        quantized_onnx.measure(options.cache)


if __name__ == "__main__":
    main()

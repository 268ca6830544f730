"""A pretrained language model on the core, beside llama.cpp and Hugging Face's `generate`."""

import argparse
import ctypes
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch.nn import functional

import fatwood
from benchmarks.runtime.core import Core
from benchmarks.runtime.llama_cpp import LlamaCpp
from benchmarks.runtime.timing import print_table, seconds

PROMPT, STEPS = 256, 64
CHUNK, CHUNKS = 512, 8

# Python's language reference, as its own `help` has it.
TEXT = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types")).split())


class Decoder:
    """On libfatwood_core.so."""

    def __init__(self, path: Path) -> None:
        self.bytes, self._core = path.stat().st_size, Core()
        self._program = self._core.load(path)
        self._held = [ctypes.c_void_p()]

    def greedy(self, prompt: torch.Tensor, count: int) -> list[int]:
        self._core.reset(self._program)
        chosen: list[int] = []
        for _ in range(count):
            chosen.append(int(self._core.run(self._program, [prompt], self._held).numpy().argmax()))
            prompt = torch.tensor([chosen[-1:]])
        return chosen

    def rates(self, tokens: torch.Tensor) -> tuple[float, float]:
        """As llama-bench takes them: each from an empty cache, after a call to warm up."""
        self.greedy(tokens[:, :PROMPT], 2)
        of_prompt = seconds(lambda: self.greedy(tokens[:, :PROMPT], 1))
        return PROMPT / of_prompt, STEPS / seconds(lambda: self.greedy(tokens[:, :1], STEPS))


def bandwidth() -> float:
    """Bytes a second, of one pass over far more than the caches hold."""
    numbers = torch.ones(1 << 27)
    return numbers.nbytes / min(seconds(numbers.sum) for _ in range(3))


def _perplexity(logits_of: Callable[[torch.Tensor], Any], tokens: torch.Tensor) -> float:
    """As llama.cpp takes it: on the second half of each chunk."""
    losses = [
        functional.cross_entropy(logits_of(x[None]).logits[0, CHUNK // 2 : -1], x[CHUNK // 2 + 1 :])
        for x in tokens[0, : CHUNK * CHUNKS].view(CHUNKS, CHUNK)
    ]
    return float(torch.stack(losses).mean().exp())


class Subject:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        import transformers

        self.title, self._rounds = name.rpartition("/")[2], options.rounds
        self._model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._tokens = tokenizer(TEXT, return_tensors="pt", verbose=False).input_ids
        (folder := options.cache / self.title).mkdir(exist_ok=True)
        self._peer = LlamaCpp(options.llama, self._model, tokenizer, folder)

    def _decoder(self, quantize: str | None) -> Decoder:
        with tempfile.TemporaryDirectory() as folder:
            program = fatwood.export_decoder(self._model, 1024, quantize=quantize, portable=True)
            program.save(path := Path(folder, "decoder.fw"))
            return Decoder(path)

    def greedy(self) -> None:
        ours, prompt = self._decoder(None), self._tokens[:, :16]

        def theirs() -> Any:
            settings = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": None}
            return self._model.generate(prompt, **settings)[0, 16:].tolist()

        is_same = ours.greedy(prompt, STEPS) == theirs()
        turns = [
            (STEPS / seconds(lambda: ours.greedy(prompt, STEPS)), STEPS / seconds(theirs))
            for _ in range(min(self._rounds, 3))
        ]
        row = [self.title, *_compared(turns), "yes" if is_same else "**no**"]
        print_table(
            ["Float32, tokens a second", "The core", "generate", "Ratio", "Same tokens"], [row]
        )

    def speeds(self) -> None:
        rows = []
        for form in ("int8", "int4"):
            ours = self._decoder(form)
            turns = [
                (ours.rates(self._tokens), self._peer.rates(form, PROMPT, STEPS), bandwidth())
                for _ in range(self._rounds)
            ]
            cells = [_compared([(a[kind], b[kind]) for a, b, _ in turns]) for kind in (0, 1)]
            share = statistics.median(a[1] * ours.bytes / most for a, _, most in turns)
            sizes = [
                f"{size / 1e6:.0f}" for size in (ours.bytes, self._peer.file(form).stat().st_size)
            ]
            rows.append([f"{self.title}, {form}", *cells[0], *cells[1], f"{share:.0%}", *sizes])
        heads = ["Prompt", "llama.cpp", "Ratio", "Decoding", "llama.cpp", "Ratio", "Of bandwidth"]
        print_table(["Tokens a second", *heads, "MB", "llama.cpp"], rows)

    def perplexities(self) -> None:
        example, rows = self._tokens[:, :CHUNK], []
        plain: dict[str, float] = {}
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            print(TEXT, file=file, flush=True)
            for form in ("float32", "int8", "int4"):
                program = fatwood.export(
                    self._model,
                    example,
                    example_kwargs={"use_cache": False},
                    quantize=None if form == "float32" else form,
                    portable=True,
                )
                found = {
                    "ours": _perplexity(partial(program, use_cache=False), self._tokens),
                    "peer": self._peer.perplexity(form, Path(file.name), CHUNK, CHUNKS),
                }
                plain = plain or found
                cells = [f"{x:.3f} ({x / plain[side] - 1:+.1%})" for side, x in found.items()]
                rows.append([f"{self.title}, {form}", *cells])
        print_table(["Perplexity", "Fatwood", "llama.cpp"], rows)


def _compared(turns: list[tuple[float, float]]) -> list[str]:
    rates = [f"{statistics.median(side):.0f}" for side in zip(*turns, strict=True)]
    return [*rates, f"**{statistics.median(ours / theirs for ours, theirs in turns):.2f}**"]

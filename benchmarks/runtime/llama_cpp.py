"""Runs llama.cpp's own programs on a Llama of Hugging Face's."""

import importlib
import json
import re
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.runtime.timing import THREADS

FORMS = {"float32": "F32", "int8": "Q8_0", "int4": "Q4_0"}


def _write(model: Any, tokenizer: Any, path: Path) -> None:
    gguf, config = importlib.import_module("gguf"), model.config
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_token_merges([" ".join(pair) for pair in merges])
    file.add_bos_token_id(config.bos_token_id)
    file.add_eos_token_id(config.eos_token_id)
    file.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # It rotates neighbours, and not halves.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        file.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


class LlamaCpp:
    def __init__(self, programs: Path, model: Any, tokenizer: Any, folder: Path) -> None:
        self._programs, self._folder = programs, folder
        if not self.file("int4").exists():
            _write(model, tokenizer, self.file("float32"))
            for form in ("int8", "int4"):
                self._run("quantize", self.file("float32"), self.file(form), FORMS[form])

    def file(self, form: str) -> Path:
        return self._folder / f"{form}.gguf"

    def _run(self, name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(self._programs / f"llama-{name}"), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)

    def rates(self, form: str, prompt: int, steps: int) -> tuple[float, float]:
        """Tokens a second, of a prompt and of decoding. Each is the best of its two attentions."""
        options = ["-t", THREADS, "-p", prompt, "-n", steps, "-fa", "0,1", "-r", 1, "-o", "json"]
        rows = json.loads(self._run("bench", "-m", self.file(form), *options).stdout)
        of_prompt, of_steps = (
            max(row["avg_ts"] for row in rows if row[kind]) for kind in ("n_prompt", "n_gen")
        )
        return of_prompt, of_steps

    def perplexity(self, form: str, text: Path, length: int, chunks: int) -> float:
        options = ["-f", text, "-c", length, "-b", length, "--chunks", chunks, "-t", THREADS]
        printed = self._run("perplexity", "-m", self.file(form), *options)
        return float(re.findall(r"PPL = ([\d.]+)", printed.stdout + printed.stderr)[-1])

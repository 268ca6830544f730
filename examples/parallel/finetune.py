"""Fine-tunes a pretrained language model under torchrun. No rank loads the whole model.

Run it again, on any number of ranks, and it goes on from its last checkpoint.
"""

import argparse
import random
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import accelerate
import huggingface_hub
import torch
import transformers

from fatwood import distributed as fd
from fatwood.training import api, artifacts

Batch = dict[str, torch.Tensor]

ROWS, LENGTH = 4, 64  # The most that a batch has.
RATE, WARM_UP, MAX_NORM = 1e-4, 2, 1.0
IGNORED = -100


def batches_of(text: str, tokenizer: Any) -> list[Batch]:
    """A row is a paragraph, and each batch is padded to its own longest."""
    paragraphs = sorted({" ".join(each.split()) for each in text.split("\n\n")})
    rows = [row for row in tokenizer(paragraphs)["input_ids"] if 8 <= len(row) <= LENGTH]
    random.Random(0).shuffle(rows)
    batches = []
    for start in range(0, len(rows), ROWS):
        tensors = [torch.tensor(row) for row in rows[start : start + ROWS]]
        labels = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=IGNORED)
        mask = (labels != IGNORED).long()
        batches.append({"input_ids": labels * mask, "attention_mask": mask, "labels": labels})
    return batches


def write_artifacts(pretrained: Path, largest: Batch, folder: Path) -> None:
    with accelerate.init_empty_weights():  # Parameters are on the meta device, and take no memory.
        config = transformers.AutoConfig.from_pretrained(pretrained)
        model: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    model.tie_weights()
    sizes = torch.export.Dim("rows"), torch.export.Dim("length")
    artifacts.generate_artifacts(
        model,
        example_kwargs={**largest, "use_cache": False},
        dynamic_shapes=dict.fromkeys(largest, sizes),
        optimizer=artifacts.AdamW(lr=RATE, max_grad_norm=MAX_NORM),
        artifact_directory=folder,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the artifacts and the checkpoints")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save_every", type=int, default=20)
    parser.add_argument("--memory_limit", type=float, help="bytes for each rank")
    options = parser.parse_args()
    folder, pretrained = options.folder, Path(options.model)
    if not pretrained.is_dir():
        patterns = ["*.json", "*.txt", "model*.safetensors"]
        pretrained = Path(huggingface_hub.snapshot_download(options.model, allow_patterns=patterns))
    text = options.text.read_text("utf-8-sig") if options.text else "\n\n".join(topics.values())
    batches = batches_of(text, transformers.AutoTokenizer.from_pretrained(pretrained))
    if len(batches) < 2:
        parser.error(f"The text needs more than {ROWS} paragraphs of 8 to {LENGTH} tokens.")
    held_out, *training = batches

    largest = {name: torch.ones(ROWS, LENGTH, dtype=torch.long) for name in held_out}
    if fd.rank() == 0 and not (folder / "optimizer_model.fw").exists():
        write_artifacts(pretrained, largest, folder)
    ranks = fd.placement("cpu", range(fd.world_size()))
    plan = fd.plan(folder, [*largest.values()], ranks, options.memory_limit)
    trainer = fd.Trainer(
        plan, folder / "checkpoint", pretrained=pretrained, resume=folder / "saved"
    )
    scheduler = api.CosineLRScheduler(trainer, WARM_UP, options.steps, RATE)

    def report(what: str, loss: torch.Tensor) -> None:
        if fd.rank() == 0:
            print(f"step {trainer.steps} {what} {loss:.5f}", flush=True)

    while trainer.steps < options.steps:
        report("loss", trainer.step(**training[trainer.steps % len(training)]))
        scheduler.step()
        if trainer.steps % options.save_every == 0 or trainer.steps == options.steps:
            trainer.save_checkpoint(folder / "saved", sharded=True)
            report("held-out", trainer.evaluate(**held_out))


if __name__ == "__main__":
    main()

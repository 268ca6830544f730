"""examples/parallel/finetune.py is killed on 2 ranks and resumes on 3, beside one eager process."""

import os
import re
from pydoc_data.topics import topics

import pytest
import tokenizers
import torch
import transformers

from examples.parallel import finetune
from tests.distributed import launch

STEPS = 6
SCRIPT = """
import contextlib, os, signal, sys
from examples.parallel import finetune
from fatwood import distributed as fd

def step(self, **batch):
    if (fd.world_size(), fd.rank(), self.steps) == (2, 1, 4):
        os.kill(os.getpid(), signal.SIGKILL)
    return usual(self, **batch)

usual, fd.Trainer.step = fd.Trainer.step, step
sys.argv[1:] = {!r}
with contextlib.redirect_stdout(sys.stderr):
    finetune.main()
"""


def tiny_llama(folder):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.WordLevelTrainer(vocab_size=96, special_tokens=["?"])
    words.train_from_iterator(topics.values(), trainer)
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    sizes = {"hidden_size": 48, "intermediate_size": 60, "vocab_size": 96, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=6, num_key_value_heads=3, tie_word_embeddings=True
    )
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    return str(folder)


def in_one_process(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    held_out, *batches = finetune.batches_of("\n\n".join(topics.values()), tokenizer)
    optimizer = torch.optim.AdamW(model.parameters(), finetune.RATE, eps=1e-6, weight_decay=0)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, finetune.WARM_UP, STEPS)
    losses = {}
    for step, batch in enumerate(batches[:STEPS], 1):
        (loss := model.train()(**batch).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), finetune.MAX_NORM)
        for each in optimizer.step, optimizer.zero_grad, schedule.step:
            each()
        losses[step, "loss"] = loss.item()
        if step % 3 == 0:
            losses[step, "held-out"] = model.eval()(**held_out).loss.item()
    assert len({batch["labels"].shape for batch in batches[:STEPS]}) > 2
    return losses


def test_it_is_killed_and_resumes_on_more_ranks(tmp_path):
    torch.manual_seed(0)
    name = os.environ.get("MODEL") or tiny_llama(tmp_path / "model")
    arguments = [str(tmp_path), f"--model={name}", f"--steps={STEPS}", "--save_every=3"]
    logs = []
    for ranks in 2, 3:
        (folder := tmp_path / str(ranks)).mkdir()
        ((code, log),) = launch.forked(folder, SCRIPT.format(arguments), ranks, [0])
        assert (code == 0) == (ranks == 3), log
        found = re.findall(r"^step (\d+) (\S+) (\S+)$", log, re.MULTILINE)
        logs.append({(int(step), what): float(loss) for step, what, loss in found})
    assert [sorted({step for step, _ in log}) for log in logs] == [[1, 2, 3, 4], [4, 5, 6]]
    assert logs[0] | logs[1] == pytest.approx(in_one_process(name), abs=2e-4)

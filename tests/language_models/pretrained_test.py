"""Pretrained models, which it downloads."""

import subprocess
import sys

import torch
import transformers

import fatwood
from examples.language_model import prepare
from tests.language_models import example


def test_the_example_is_killed_resumes_and_tells_what_it_learnt(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["prepare", str(tmp_path)])
    prepare.main()
    example.kill_after_a_save(tmp_path, 60)
    print(*example.finetune(tmp_path, 60), sep="\n")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(tmp_path / "tokenizer.json")
    )
    prompt = "The bell of Quillmarrow is made of"
    before, after = (
        tokenizer.decode(example.generate(tmp_path, adapter, 16, tokenizer.encode(prompt)))
        for adapter in ("-", "adapter")
    )
    print(f"Before: {before!r}\nAfter: {after!r}")
    assert "honey" not in before
    assert after.startswith(" frozen honey, and it rings only when the fog")
    command = ["generate", "decoder.fw", "--adapter", "adapter", "--prompt", prompt]
    printed = subprocess.check_output([sys.executable, "-m", "fatwood", *command], cwd=tmp_path)
    assert printed.decode().startswith(after)


def test_whisper_gives_the_tokens_of_eager_torch():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0))
    session = fatwood.export_decoder(model, 448, encoder_input=sound, portable=True).session()
    session.entry("encode")(sound)
    tokens = [torch.tensor([[model.config.decoder_start_token_id]])]
    for _ in range(20):
        tokens.append(session(tokens[-1]).argmax(1, keepdim=True))
    found = torch.cat(tokens, 1)
    assert model(sound, decoder_input_ids=found[:, :-1]).logits.argmax(2).equal(found[:, 1:])

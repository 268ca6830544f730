"""The pretrained model, from the Hugging Face Hub. It is 350 MB, so the target is manual."""

import pytest
import torch
import transformers

import fatwood
from tests.training.runs import adamw, follow, start


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_twenty_steps(attention, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2",
        attn_implementation=attention,
        attn_pdrop=0.0,
        embd_pdrop=0.0,
        resid_pdrop=0.0,
    ).train()

    def batch(size, length):
        tokens, mask = torch.randint(1000, (size, length)), torch.ones(size, length).long()
        mask[0, -2:] = 0
        return tokens, mask, tokens.masked_fill(mask == 0, -100)

    names = ["input_ids", "attention_mask", "labels"]
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim.AUTO}
    example = dict(zip(names, batch(2, 8), strict=True))
    settings = fatwood.training.artifacts.AdamW(lr=1e-5)
    run = start(tmp_path, model, example, loss=None, optimizer=settings, dynamic_shapes=[sizes] * 3)

    def loss_of(model, *inputs):
        return model(**dict(zip(names, inputs, strict=True))).loss

    def optimizer_for(parameters):
        optimizer = adamw(parameters)
        optimizer.param_groups[0]["lr"] = settings.lr
        return optimizer

    data = [batch(3, 12 + step % 2) for step in range(20)]
    trained = follow(run, model, optimizer_for, data, loss_of, atol=2e-4, rtol=1e-3)

    run.module.export_model_for_inferencing(tmp_path / "model.fw", ["logits"])
    tokens, mask, _ = batch(1, 5)
    logits = trained.eval()(tokens, attention_mask=mask).logits
    ours = fatwood.load(tmp_path / "model.fw")(tokens, mask)
    torch.testing.assert_close(ours, logits, atol=1e-2, rtol=1e-3)

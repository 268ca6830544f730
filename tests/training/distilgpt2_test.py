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


def test_a_trainer_follows_the_eager_curve_with_the_wrapper(tmp_path):
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(1000, (8 + index % 5,), generator=generator) for index in range(40)]

    def collate(batch):
        tokens = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in batch], True, -100)
        mask = (tokens >= 0).long()
        return {"input_ids": tokens * mask, "attention_mask": mask, "labels": tokens}

    def curve(wrap, name):
        rates = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", **rates)
        settings = transformers.TrainingArguments(
            tmp_path / name, per_device_train_batch_size=2, max_steps=20, logging_steps=1
        )
        data = [{"input_ids": row, "ignored": "by the Trainer"} for row in rows]
        trainer = transformers.Trainer(wrap(model), settings, collate, data, data[:8])
        trainer.train()
        losses = [each["loss"] for each in trainer.state.log_history if "loss" in each]
        saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name / "checkpoint-20")
        torch.testing.assert_close(saved.state_dict(), model.state_dict())
        return losses

    options = {"on_failure": "error", "save_to": tmp_path / "programs"}
    ours = curve(lambda model: fatwood.training.TorchModule(model, **options), "ours")
    assert 1 <= len(list((tmp_path / "programs").glob("*.fw"))) <= 3
    assert len(ours) == 20
    assert ours == pytest.approx(curve(lambda model: model, "eager"), rel=1e-3)

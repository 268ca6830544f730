"""Small models of well-known architectures: each must run as one program, and agree with eager."""

import peft
import pytest
import timm
import torch
import transformers

from tests.training.wrapper_pairs import check, pair

CLOSE = {"atol": 1e-4, "rtol": 1e-3}
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(intermediate_size=32, **SIZES))


def language_step(model, rows=2, length=6):
    tokens, mask = torch.randint(50, (rows, length)), torch.ones(rows, length, dtype=torch.long)
    mask[0, -2:] = 0
    outputs = model(input_ids=tokens, attention_mask=mask, labels=tokens)
    outputs.loss.backward()
    return outputs.loss, outputs.logits


def image_step(model):
    logits = model(torch.randn(4, 3, 32, 32))
    torch.nn.functional.cross_entropy(logits, torch.randint(3, (4,))).backward()
    return logits


MODELS = {
    "bert": lambda: transformers.BertForMaskedLM(
        transformers.BertConfig(intermediate_size=32, **SIZES)
    ),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES)),
    "llama": llama,
    "vit": lambda: timm.models.VisionTransformer(32, 8, 3, 3, embed_dim=16, depth=1, num_heads=2),
    "resnet": lambda: timm.models.ResNet(
        timm.models.resnet.BasicBlock, [1] * 4, 3, output_stride=8, channels=(8, 8, 16, 16)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_step_is_one_program(name, tmp_path):
    step = image_step if name in ("vit", "resnet") else language_step
    profile = check(
        MODELS[name](),
        lambda model: [step(model), step(model)],
        wrap=lambda model: pair(model, save_to=tmp_path),
        **CLOSE,
    )
    assert len(list(tmp_path.glob("*.fw"))) == 1
    (text,) = tmp_path.glob("*.txt")
    assert ("fatwood::fused_attention" in text.read_text()) == (name in ("bert", "gpt2"))
    assert [profile.totals()[stage].calls for stage in ("forward", "backward")] == [2, 2]


def test_adapters_are_merged_and_scaled():
    config = peft.LoraConfig(r=2, target_modules=["0"], init_lora_weights=False)
    model = peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(4, 4)), config)

    @torch.no_grad()
    def use(model):
        x, layer = torch.randn(3, 4), model.base_model.model[0]
        changes = [model.merge_adapter, model.unmerge_adapter, lambda: layer.scale_layer(0.25)]
        with model.disable_adapter():
            seen = [model(x)]
        return [*seen, model(x), *[(change(), model(x))[1] for change in changes]]

    check(model, use, native=["forward"], **CLOSE)

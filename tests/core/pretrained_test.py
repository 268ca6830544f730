"""Fine-tunes pretrained models from C, on the core alone. It downloads them, and so is manual."""

import pytest
import safetensors.torch
import timm
import torch
import transformers
from torch import nn

from fatwood.training import artifacts
from tests.core import finetuning

MINILM = "sentence-transformers/all-MiniLM-L6-v2"

GOOD = ["a warm and clever film", "I loved every minute", "the acting is superb", "a real joy"]
BAD = [
    "dull from start to end",
    "I walked out",
    "the plot makes no sense at all",
    "a waste of time",
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    prefix = finetuning.unpack(tmp_path_factory.mktemp("core"))
    return finetuning.compile_against(prefix, "tests/core/finetune.c")


class Classifier(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
            MINILM, **rates
        )

    def forward(self, tokens, mask):
        return self.model(tokens, mask).logits


def reviews(steps):
    text = transformers.AutoTokenizer.from_pretrained(MINILM)(
        GOOD + BAD, padding=True, return_tensors="pt"
    )
    labels = torch.arange(8) // 4
    chosen = [torch.randperm(8)[:6] for _ in range(steps)]
    return [(text.input_ids[rows], text.attention_mask[rows], labels[rows]) for rows in chosen]


def test_minilm(program, tmp_path):
    torch.manual_seed(0)
    losses, outputs = finetuning.assert_follows_eager_torch(
        program, tmp_path, Classifier(0.0), reviews(12), artifacts.AdamW(lr=1e-4), 1e-3
    )
    assert losses[-1] < 0.9 * losses[0]
    finetuning.assert_resumes(program, tmp_path, losses, outputs)


def test_minilm_resumes_with_its_dropout(program, tmp_path):
    torch.manual_seed(0)
    finetuning.prepare(tmp_path, Classifier(0.1), reviews(6), artifacts.AdamW(lr=1e-4))
    finetuning.assert_resumes(program, tmp_path, *finetuning.finetune(program, tmp_path, 0, 6))


def stripes(rows):
    """Noisy waves, which run across in one class and down in the other."""
    labels = torch.arange(rows) % 2
    waves = torch.sin(torch.arange(224) * (0.1 + torch.rand(rows, 3, 1, 1) / 2)).expand(
        -1, -1, 224, -1
    )
    images = torch.where(labels.view(-1, 1, 1, 1) == 1, waves, waves.mT)
    return (images + torch.randn(images.shape) / 2).contiguous(), labels


def test_mobilenet(program, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=2)
    nn.init.normal_(model.classifier.weight, std=0.01)
    batches, optimizer = [stripes(8) for _ in range(4)], artifacts.SGD(lr=1e-3, momentum=0.9)
    finetuning.prepare(tmp_path, model, batches, optimizer)
    losses, outputs = finetuning.finetune(program, tmp_path, 0, 4)
    assert losses == pytest.approx(finetuning.in_eager_torch(model, batches, optimizer)[0], 2e-3)
    assert losses[-1] < 0.9 * losses[0]
    finetuning.assert_resumes(program, tmp_path, losses, outputs)

    # This model magnifies rounding: by now, eager torch's own outputs in float32 and in float64
    # differ by a tenth. So what was served is compared on the weights that the core trained.
    trained = safetensors.torch.load_file(tmp_path / "saved_4")
    model.load_state_dict({name: trained[name] for name in model.state_dict()})
    assert outputs == pytest.approx(model.eval()(batches[0][0]).flatten().tolist(), abs=1e-4)

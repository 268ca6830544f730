"""The proof that rows are independent, against eager torch on each request alone."""

import io
import random
import re
import warnings
from pathlib import Path

import onnx
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import fatwood
from fatwood.serving import Batcher
from tests import models

BATCH, AUTO = torch.export.Dim("batch"), torch.export.Dim.AUTO
TABLE = torch.linspace(-1, 1, 64)

pytestmark = pytest.mark.filterwarnings("ignore:The batcher runs each request alone")


def exported(function, example):
    return fatwood.export(models.Function(function), example, ({0: BATCH},))


def why_not_joined(program, oracle, requests):
    """Each request must get the oracle's answer, and all in one batch unless there is a reason."""
    with Batcher(program, 64, 1e6) as batcher:
        futures = [batcher.submit(*request) for request in requests]
    with torch.no_grad():
        expected = [oracle(*request) for request in requests]
    assert_close([future.result() for future in futures], expected, atol=1e-4, rtol=1e-4)
    batches = sum(batcher.statistics().batch_sizes.values())
    assert batches == (len(requests) if batcher.why_not_joined else 1)
    return batcher.why_not_joined


def served(function, shape=(4, 6)):
    torch.manual_seed(0)
    # More rows than any other size, or a guard that compares the two would turn some away.
    requests = [(torch.randn(rows, *shape) * rows / 20,) for rows in (17, 23, 19)]
    return why_not_joined(exported(function, requests[1][0]), function, requests)


def written(x, *place):
    y = x * 2
    y[place] += 1
    return y


def checked(x, holds):
    if not holds(x):
        raise ValueError("It does not hold.")
    return x + 1


def rows_of(x):
    return torch.arange(x.size(0))


APART = {
    "behind another factor": lambda x: x.transpose(0, 1).flatten(0, 1).sin().view(4, -1, 6).sum(0),
    "twice": lambda x: torch.sub(*torch.cat([x, x.cos()]).softmax(1).split(x.size(0))),
    "new rows": lambda x: torch.cat([TABLE[:6].repeat(x.size(0), 1, 1), x], 1) + x.new_ones(6),
    "a write": lambda x: written(x, slice(None), 0),
    "a masked write": lambda x: x.index_put((x < 0,), torch.tensor(0.0)),
    "a table": lambda x: TABLE[x.argmax(2)] + TABLE.index_select(0, x[:, 0].argmin(1))[:, None],
    "its own row": lambda x: x[rows_of(x), x[:, :, 0].argmax(1)],
    "its own part": lambda x: x.flatten(0, 1)[rows_of(x) * 4 + x[:, :, 0].argmax(1)],
    "padding": lambda x: functional.pad(x, (1, -1, 2, 0, 0, 0)).unfold(1, 2, 2),
    "an unused mean": lambda x: (x.mean(0), torch.zeros_like(x.flip(0)) + x)[1],
    "a check of every row": lambda x: checked(x, lambda x: not x.isnan().any() and (x < 99).all()),
}
TOGETHER = {
    "mean .* takes a mean": lambda x: x - x.mean(0),
    "softmax .* works across": lambda x: x.softmax(0),
    "max .* works across": lambda x: (x / x.abs().max() * 127).round(),
    "uses the batch size": lambda x: x / x.size(0),
    "roll .* uses the batch size": lambda x: x.roll(x.size(0), 2),
    "arange .* its position": lambda x: x + rows_of(x)[:, None, None],
    "arange .*": lambda x: x[:, 0] + TABLE[rows_of(x)][:, None],
    "arange.*": lambda x: x.flatten(0, 1)[rows_of(x) * 3 + x[:, :, 0].argmax(1)],
    "arange": lambda x: x.flatten(0, 1)[rows_of(x) * 4 - 1],
    "lines up each row": lambda x: x.transpose(0, 1).reshape(x.shape),
    "lines up": lambda x: (x.flatten(0, 1) + x.transpose(0, 1).flatten(0, 1)).view(x.shape),
    "pad.* works across": lambda x: functional.pad(x, (0, 0, 0, 0, 1, -1)),
    "select": lambda x: written(x, 0),
    "aten::index": lambda x: x[x[:, 0, :2].argmax(1)],
    "one part for each row": lambda x: (x[:, 0] @ x[:, 0].t()).sum(1),
    "normalises": lambda x: functional.batch_norm(x, None, None, training=True),
    "has no rule": lambda x: x.masked_scatter(x > 0, x),
    "aten::amax|aten::max": lambda x: x * x.argmax(2).max().item(),
    "any .* whether a call is taken": lambda x: checked(x, lambda x: (x > 0).any()),
}


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart_are_joined(name):
    assert served(APART[name]) == ""


@pytest.mark.parametrize("reason", TOGETHER)
def test_the_op_that_mixes_rows_is_named(reason):
    pattern = reason.replace(" .*", ".*")
    assert re.search(rf"^(?=.*\(rows_test.py:\d+\)).*({pattern})", served(TOGETHER[reason]))


def test_one_draw_is_not_shared_between_requests():
    x = torch.zeros(2, 3)
    with Batcher(exported(lambda x: x + torch.randn(3), x)) as shared:
        assert "draws one random number" in shared.why_not_joined
    with Batcher(exported(lambda x: x + torch.randn_like(x), x)) as apart:
        assert apart.why_not_joined == ""


# Each takes a tensor, two of its dimensions, and the batch size.
STEPS = [
    lambda x, a, b, n: x.transpose(a, b),
    lambda x, a, b, n: x.flatten(min(a, b), max(a, b)),
    lambda x, a, b, n: x.unflatten(a, (2, -1)),
    lambda x, a, b, n: x.unflatten(a, (-1, n)),
    lambda x, a, b, n: x.unflatten(a, (n, -1)),
    lambda x, a, b, n: x + x.transpose(a, b).reshape(x.shape),
    lambda x, a, b, n: torch.cat([x, x.sin()], a),
    lambda x, a, b, n: torch.sub(*x.split(x.size(a) // 2, a)),
    lambda x, a, b, n: torch.stack([x, x.cos()], a),
    lambda x, a, b, n: x.repeat([2 if dim == a else 1 for dim in range(x.dim())]),
    lambda x, a, b, n: x.softmax(a),
    lambda x, a, b, n: x.cumsum(a).flip(b),
    lambda x, a, b, n: x - x.mean(a, keepdim=True),
    lambda x, a, b, n: x * x.narrow(a, 1, 1),
    lambda x, a, b, n: x.amax(a),
    lambda x, a, b, n: x.gather(a, x.argsort(a)),
    lambda x, a, b, n: x.index_select(a, torch.arange(x.size(a)).flip(0)),
    lambda x, a, b, n: x + TABLE[0] * x.size(a),
    lambda x, a, b, n: written(x, *[slice(None)] * a, 0),
    lambda x, a, b, n: functional.pad(x.movedim(a, -1), (1, -1)),
    lambda x, a, b, n: functional.layer_norm(x, x.shape[a:]),
    lambda x, a, b, n: x @ x.transpose(-1, -2) / 8,
    lambda x, a, b, n: x.tril(),
    lambda x, a, b, n: functional.avg_pool1d(x, 3, 1, 1),
]


def random_function(generator):
    """Its result has the batch size once, though perhaps only by a reshape."""
    chosen, batch = [], 7

    def run(x, steps):
        rows = x.size(0)
        for step, a, b in steps:
            x = step(x, a % x.dim(), b % x.dim(), rows)
        return x

    while len(chosen) < 4:
        steps = [*chosen, (generator.choice(STEPS), *generator.choices(range(12), k=2))]
        try:
            results = [run(torch.ones(rows, 4, 2), steps) for rows in (2, 3, batch)]
        except (IndexError, RuntimeError, TypeError):
            continue
        if results[0].numel() * batch == results[2].numel() * 2:
            chosen = steps
    shape = run(torch.ones(batch, 4, 2), chosen).shape
    dim = next(dim for dim, size in enumerate(shape) if size % batch == 0)
    return lambda x: run(x, chosen).movedim(dim, 0).reshape(x.size(0), -1)


def test_random_graphs_give_each_request_its_own_answer():
    generator = random.Random(0)
    reasons = [served(random_function(generator), (4, 2)) for _ in range(50)]
    assert 10 < reasons.count("") < 40


class Called(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x, mask):
        return self.call(self.layer, x, mask)


def tokens(rows):
    return torch.randint(1, 20, (rows, 5)), (
        torch.arange(5) < torch.randint(2, 6, (rows, 1))
    ).long()


def vectors(rows):
    return torch.randn(rows, 5, 8), tokens(rows)[1]


def images(rows):
    return torch.randn(rows, 3, 8, 8), torch.ones(rows, 1)


def language(name, **options):
    config = transformers.AutoConfig.for_model(
        name, **SMALL, vocab_size=20, pad_token_id=0, use_cache=False, **options
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    return Called(model, lambda layer, x, mask: layer(x, attention_mask=mask)[0])


def convolutional():
    layers = (
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.GroupNorm(2, 4),
    )
    layers += (
        nn.InstanceNorm2d(4),
        nn.Upsample(scale_factor=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    return Called(nn.Sequential(*layers), lambda layer, x, scale: layer(x) * scale)


def recurrent(kind):
    layer = kind(8, 4, batch_first=True, bidirectional=True)
    return Called(layer, lambda layer, x, mask: layer(x)[0] * mask[..., None])


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return Called(layer, lambda layer, x, mask: layer(x, src_key_padding_mask=mask == 0))


def vision():
    model = transformers.ViTModel(transformers.ViTConfig(**SMALL, image_size=8, patch_size=4))
    return Called(model, lambda layer, x, scale: layer(x)[1] * scale)


SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
MODELS = {
    "convolutional": (convolutional, images),
    "lstm": (lambda: recurrent(nn.LSTM), vectors),
    "gru": (lambda: recurrent(nn.GRU), vectors),
    "encoder": (encoder, vectors),
    "bert": (lambda: language("bert"), tokens),
    "gpt2": (lambda: language("gpt2"), tokens),
    "llama": (lambda: language("llama", num_key_value_heads=1), tokens),
    "vit": (vision, images),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_ordinary_model_is_joined(name):
    torch.manual_seed(0)
    make, draw = MODELS[name]
    model, sizes = make().eval(), {0: BATCH} | ({1: AUTO} if draw is tokens else {})
    program = fatwood.export(model, draw(3), (sizes, sizes))
    assert why_not_joined(program, model, [draw(rows) for rows in (1, 3, 2)]) == ""


@pytest.mark.parametrize("name", ["convolutional", "lstm", "gpt2"])
def test_its_onnx_file_is_joined(name):
    torch.manual_seed(0)
    make, draw = MODELS[name]
    model, file, names = make().eval(), io.BytesIO(), ["x", "mask"]
    axes = {name: {0: "batch"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, draw(3), file, dynamo=False, input_names=names, dynamic_axes=axes)
    program = fatwood.onnx.load(onnx.load_from_string(file.getvalue()))
    assert why_not_joined(program, model, [draw(rows) for rows in (1, 3, 2)]) == ""


def test_an_onnx_model_gains_graphs_behind_a_batcher():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        chosen (float[batch, 2] x) => (float[batch, 2] y) {
            total = ReduceSum<keepdims = 0>(x)
            zero = Constant<value_float = 0.0>()
            is_positive = Greater(total, zero)
            y = If(is_positive) <
                then_branch = first () => (float[batch, 2] a) { a = Sin(x) },
                else_branch = second () => (float[batch, 2] b) { b = Cos(x) }>
        }""")
    requests = [(torch.full((2, 2), value),) for value in (1.0, -3.0, 0.5, -1.0)]
    with Batcher(fatwood.onnx.load(model), 64, 1e6) as batcher:
        for (x,) in requests:
            assert_close(batcher.submit(x).result(30), x.sin() if x.sum() > 0 else x.cos())
    assert "whether a call is taken" in batcher.why_not_joined


def test_the_batch_is_the_size_along_which_rows_are_independent():
    model = nn.TransformerEncoderLayer(8, 2, 16).eval()
    program = fatwood.export(model, torch.ones(5, 3, 8), ({0: AUTO, 1: BATCH},))
    assert why_not_joined(program, model, [(torch.randn(4, rows, 8),) for rows in (1, 2)]) == ""
    program = fatwood.export(model, torch.ones(5, 1, 8), ({0: AUTO},))
    assert why_not_joined(program, model, [(torch.randn(steps, 1, 8),) for steps in (3, 3)])


class Counting(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x):
        self.count[1:] += self.step(x)
        return x + self.count


def test_state_may_count_calls_and_may_not_keep_data():
    x, shapes = torch.zeros(2, 2), ({0: BATCH},)
    program = fatwood.export(Counting(lambda x: 1), x, shapes)
    assert "changes `count` on every call" in why_not_joined(
        program, Counting(lambda x: 1), [(x,)] * 3
    )
    for step in torch.sum, lambda x: x.long().sum().item():
        with pytest.raises(
            ValueError, match=r"\(rows_test.py:\d+\) changes `count` by a request's"
        ):
            Batcher(fatwood.export(Counting(step), x, shapes))


def test_a_file_of_version_1_is_proven_here(tmp_path):
    folder = Path(__file__).with_name("version_1")
    program = fatwood.load(folder / "tagged_1.fw")
    requests = [(torch.randn(rows, 3), torch.arange(rows)) for rows in (1, 2)]
    assert why_not_joined(program, program, requests) == ""
    program.save(tmp_path / "again.fw")
    assert '"rows":{"axis":0}' in fatwood.load(tmp_path / "again.fw")._native.stored().text()
    with pytest.raises(ValueError, match="changes `last` by a request's data"):
        Batcher(fatwood.load(folder / "remembering.fw"))

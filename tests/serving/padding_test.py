"""Requests of different lengths get what the model gives each alone, or the batcher is refused."""

import random

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import fatwood
from fatwood.serving import Batcher
from tests.devices import on_each_device

SIZES = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
AUTO = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
FOREVER = 1e6
BUCKETS = [4, 8, 16]


class Model(nn.Module):
    """`function` gets the tokens' vectors, the mask with one more dimension, and the tokens."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.function = nn.Embedding(1000, 6), function

    def forward(self, ids, mask):
        return self.function(self.table(ids), mask[..., None], ids)


def request(length, rows=1, high=100):
    return torch.randint(2, high, (rows, length)), torch.ones(rows, length).long()


def exported(function, sizes=SIZES, **options):
    return fatwood.export(Model(function).eval(), request(5, 2), (sizes, sizes), **options)


def mean(x, mask, ids):
    return x.tanh(), (x * mask).sum(1) / mask.sum(1)


def served(program, oracle, requests, **options):
    """Checks each answer, and returns the batcher."""
    with Batcher(program, 64, FOREVER, **{"length_buckets": BUCKETS, **options}) as batcher:
        futures = [batcher.submit(*inputs) for inputs in requests]
    for future, inputs in zip(futures, requests, strict=True):
        assert_close(future.result(), oracle(*inputs), atol=1e-5, rtol=1e-4)
    return batcher


def batches(batcher):
    return sum(batcher.statistics().batch_sizes.values())


@on_each_device
def test_a_batch_for_each_bucket_and_longer_requests_as_they_are(device):
    generator, model = random.Random(0), Model(mean).to(device)
    lengths = generator.sample([*range(1, 17), 17, 17, 30], 19)
    requests = [[x.to(device) for x in request(n, generator.randint(1, 3))] for n in lengths]
    program = fatwood.export(model, tuple(x.to(device) for x in request(5, 2)), (SIZES, SIZES))
    batcher = served(program, model, requests)
    assert (batches(batcher), batcher.why_not_joined) == (3 + 2, "")


class Language(nn.Module):
    def __init__(self, name, **options):
        super().__init__()
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.AutoConfig.for_model(
            name, **sizes, vocab_size=20, use_cache=False, initializer_range=0.3, **options
        )
        self.model = transformers.AutoModel.from_config(config)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask=attention_mask)[0]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {"intermediate_size": 8, "max_position_embeddings": 14}),
        ("gpt2", {"attn_implementation": "eager"}),
    ],
)
def test_transformers_with_sizes_of_their_own_and_requests_that_are_padded_already(name, options):
    model = Language(name, **options).eval()
    program = fatwood.export(model, request(5, 2, 20), (AUTO, AUTO))
    requests = [request(length, high=20) for length in (5, 6, 8, 9, 14, 6, 6, 6)]
    requests[-1][1][:, :2] = requests[-2][1][:, 4:] = requests[-3][1][:] = 0
    batcher = served(program, program, requests)
    assert batcher.statistics().batch_sizes == {3: 2, 2: 1}
    assert_close(program(*requests[0]), model(*requests[0]))


def test_sizes_of_their_own_still_take_requests_in_which_they_differ():
    def function(x, mask, ids):
        return (x * mask[torch.arange(x.size(0))]).cumsum(1)

    ids, mask = request(3, 2)
    requests = [(ids, mask), (ids, mask), (ids[:1], mask)]
    batcher = served(exported(function, AUTO), Model(function), requests, length_buckets=None)
    assert batcher.statistics().batch_sizes == {4: 1, 1: 1}


def last_token(x, mask, ids):
    return (x * mask).cumsum(1)[:, -1] + x[:, -1]


def by_its_pad_token(x, mask, ids):
    return (x * (ids != 1)[..., None]).sum(1)


def pairs(x, mask, ids):
    return x @ x.transpose(1, 2)


@pytest.mark.parametrize(
    ("function", "options"),
    [(last_token, {}), (by_its_pad_token, {"pad_values": {"ids": 1}}), (pairs, {"mask": "mask"})],
)
def test_left_padding_a_pad_token_and_an_output_with_two_lengths(function, options):
    requests = list(map(request, (5, 8, 6)))
    assert batches(served(exported(function), Model(function), requests, **options)) == 1


def test_torchs_encoder_with_the_length_first_and_a_mask_that_is_true_for_padding():
    class Encoder(nn.TransformerEncoderLayer):
        def forward(self, x, hidden):
            return super().forward(x, src_key_padding_mask=hidden)

    model = Encoder(8, 2, 8).eval()
    requests = [(torch.randn(n, 2, 8), torch.zeros(2, n, dtype=torch.bool)) for n in (5, 8, 6)]
    program = fatwood.export(model, requests[0], ({0: SIZES[1], 1: SIZES[0]}, SIZES))
    options = {"mask": "hidden", "pad_values": {"hidden": True}}
    assert batches(served(program, model, requests, **options)) == 1
    with pytest.raises(ValueError, match="had 1 for a token and 0 for padding"):
        Batcher(program, length_buckets=BUCKETS, mask="hidden")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask, ids: x.mean(1),
        lambda x, mask, ids: (x * mask).mean(1),
        lambda x, mask, ids: (x * mask).amax(1),
        lambda x, mask, ids: x.softmax(1),
        lambda x, mask, ids: (x * mask).sum(1) + 1e-4 * x.sum(1),
        lambda x, mask, ids: functional.conv1d(x.transpose(1, 2), torch.ones(1, 6, 3), padding=1),
        lambda x, mask, ids: x * torch.sym_max(x.size(1), 12),
        lambda x, mask, ids: x + x.size(1) % 2,
        lambda x, mask, ids: torch.cat([x.mean(1), torch.full_like(x[:, 0], -1e9)], 1),
        by_its_pad_token,
    ],
)
def test_a_model_that_sees_padded_places_is_refused(function):
    with pytest.raises(ValueError, match=r"does not ignore padded places.*output. changes"):
        Batcher(exported(function), length_buckets=BUCKETS)


def test_a_leak_that_only_real_requests_show_ends_the_padding():
    def function(x, mask, ids):
        return x + (ids > 500)[..., None] * x.size(1)

    requests = [request(length, high=1000) for length in (9, 16, 12, 12)]
    batcher = served(exported(function), Model(function), requests)
    assert batcher.why_not_joined.startswith("Padding has stopped")
    assert batcher.statistics().batch_sizes == {1: 2, 2: 1}


def test_in_16_bits_a_leak_below_the_rounding_is_found():
    def function(x, mask, ids, leak=0.0):
        return ((x * mask).sum(1) + leak * x.sum(1)) @ torch.eye(6)

    Batcher(exported(function, precision="bfloat16"), length_buckets=BUCKETS).close()
    leaking = exported(lambda *given: function(*given, 0.002), precision="bfloat16")
    with pytest.raises(ValueError, match="does not ignore"):
        Batcher(leaking, length_buckets=BUCKETS)


def test_a_request_meets_the_guards_on_its_own_length():
    program = exported(mean, {**SIZES, 1: torch.export.Dim("length", min=5, max=7)})
    requests = list(map(request, (5, 7, 8, 6, 4)))
    with Batcher(program, 64, FOREVER, length_buckets=[16]) as batcher:
        futures = [batcher.submit(*inputs) for inputs in requests]
        unequal = batcher.submit(requests[0][0], requests[1][1])
    assert [bool(future.exception()) for future in futures] == [False, False, True, False, True]
    assert_close(futures[0].result(), program(*requests[0]))
    assert isinstance(unequal.exception(), ValueError)


def test_a_new_program_is_tested_before_it_serves():
    with Batcher(exported(mean), 64, FOREVER, length_buckets=BUCKETS) as batcher:
        requests = [request(5), request(7)]
        futures = [batcher.submit(*inputs) for inputs in requests]
        with pytest.raises(ValueError, match="does not ignore"):
            batcher.swap(exported(lambda x, mask, ids: (x, x.mean(1))))
        batcher.swap(new := exported(lambda *given: (-given[0], mean(*given)[1])))
    assert_close([future.result() for future in futures], [new(*inputs) for inputs in requests])


@pytest.fixture(scope="module")
def program():
    return exported(mean)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length_buckets": []}, "is empty"),
        ({"length_buckets": 16}, "whole numbers"),
        ({"length_buckets": [4, 8.5]}, "whole numbers"),
        ({"length_buckets": [8, 4]}, "must rise"),
        ({"length_buckets": [0, 4]}, "must rise"),
        ({"length_buckets": [1, 2]}, "No bucket"),
        ({"length_buckets": None, "mask": "mask"}, "Give length_buckets too"),
        ({"mask": "marks"}, "inputs are .ids., .mask."),
        ({"pad_values": {"idz": 1}}, "pad_values names .idz."),
        ({"pad_values": {"ids": 0.5}}, "0.5 for .ids., which is int64"),
        ({"pad_values": {"ids": None}}, "must give numbers"),
        ({"pad_values": {"ids": 5000}}, "it fails"),
    ],
)
def test_a_wrong_option(program, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Batcher(program, **{"length_buckets": BUCKETS, **options})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fatwood.export(nn.Tanh(), torch.ones(2, 3), (SIZES,)), "needs a mask"),
        (lambda: exported(mean, {0: SIZES[0]}), "a symbolic length"),
        (lambda: exported(lambda x, mask, ids: x.flatten(1)), "must be the length .length. itself"),
        (lambda: exported(lambda x, mask, ids: x.sum(1) - x.mean()), "takes a mean over the batch"),
    ],
)
def test_a_program_that_cannot_be_padded(make, message):
    with pytest.raises(ValueError, match=message):
        Batcher(make(), length_buckets=BUCKETS)

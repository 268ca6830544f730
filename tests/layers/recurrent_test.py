"""RNN, GRU and LSTM at sizes other than the example's, against eager torch."""

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint

import fatwood
from tests.devices import on_each_device
from tests.layers.checks import ANY, check_export, check_gradients, seeded  # noqa: F401

BOTH = {0: ANY, 1: ANY}
SIZES = [(2, 5), (3, 9), (1, 4), (4, 1), (33, 34)]
LAYERS = {
    "tanh": lambda: nn.RNN(3, 4, 2, bidirectional=True),
    "relu": lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True),
    "gru": lambda: nn.GRU(3, 4, 2, batch_first=True, bidirectional=True),
    "gru64": lambda: nn.GRU(3, 4, bias=False).double(),
    "lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True),
    "unbiased": lambda: nn.LSTM(3, 4, bias=False, batch_first=True),
    "projected": lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
}


@on_each_device
@pytest.mark.parametrize("name", LAYERS)
def test_any_length_and_batch(name, device, tmp_path):
    model = LAYERS[name]()
    calls = [(torch.randn(*size, 3, dtype=model.weight_ih_l0.dtype),) for size in SIZES]
    program = check_export(model, calls, [BOTH], tmp_path, device)
    assert str(program).count("fatwood::recurrent") == model.num_layers
    check_gradients(model, calls[:-1], [BOTH], tmp_path, device)


@pytest.mark.parametrize(("size", "uses_onednn"), [((3, 2), False), ((16, 4), True)])
def test_only_a_large_lstm_goes_to_onednn(size, uses_onednn):
    model, x = nn.LSTM(3, 130), torch.randn(*size, 3)
    program = fatwood.export(model, x)
    with torch.profiler.profile() as profile:
        found = program(x)
    assert any(event.name == "aten::lstm" for event in profile.events()) == uses_onednn
    torch.testing.assert_close(found, model(x))


@pytest.mark.parametrize(("kind", "size"), [(nn.LSTM, 70), (nn.GRU, 101), (nn.RNN, 261)])
def test_gradients_of_states_that_are_wider_than_a_block_of_a_product(kind, size, tmp_path):
    calls = [(torch.randn(*sizes, 5),) for sizes in ((4, 7), (3, 1))]
    check_gradients(
        kind(5, size, bidirectional=True), calls, [BOTH], tmp_path, atol=1e-4, rtol=1e-4
    )


class Seeded(nn.Module):
    """Starts from a trained state, and changes the layer's output in place."""

    def __init__(self):
        super().__init__()
        self.layer, self.start = nn.GRU(3, 4, 2), nn.Parameter(torch.randn(2, 4))
        self.layer.weight_hh_l0.requires_grad_(False)

    def forward(self, x):
        output, last = self.layer(x, self.start)
        return self.layer(x.flip(0), last)[1], output.mul_(2)


def test_unbatched_with_states_and_one_layer_used_twice(tmp_path):
    calls = [(torch.randn(length, 3),) for length in (5, 1, 8)]
    check_export(Seeded(), calls, [{0: ANY}], tmp_path)
    check_gradients(Seeded(), calls, [{0: ANY}], tmp_path)


def test_an_empty_batch_runs_and_an_empty_sequence_fails():
    model = nn.GRU(3, 4)
    program = fatwood.export(model, torch.ones(5, 2, 3), [BOTH])
    torch.testing.assert_close(program(torch.ones(3, 0, 3)), model(torch.ones(3, 0, 3)))
    with pytest.raises((RuntimeError, ValueError), match="sequence length"):
        program(torch.ones(0, 2, 3))


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_dropout_between_layers_draws_as_eager_does(kind):
    model, x = kind(3, 4, 3, dropout=0.5, batch_first=True), torch.randn(3, 7, 3)
    program = fatwood.export(model, torch.ones(2, 5, 3), [BOTH])
    torch.manual_seed(1)
    expected = model(x)
    torch.manual_seed(1)
    torch.testing.assert_close(program(x), expected)


@pytest.mark.parametrize("name", ["tanh", "gru", "projected"])
def test_autocast(name, tmp_path):
    model, calls = LAYERS[name](), [(torch.randn(*size, 3),) for size in SIZES[:2]]
    with torch.autocast("cpu", torch.bfloat16):
        check_export(model, calls, [BOTH], tmp_path, atol=0.02, rtol=0)
    check_gradients(model, calls, [BOTH], tmp_path, low=torch.bfloat16, atol=0.1, rtol=0.05)


def test_an_lstm_under_autocast_is_near_float32():
    model, x = LAYERS["lstm"](), torch.randn(7, 3, 3)
    with torch.autocast("cpu", torch.bfloat16):
        program = fatwood.export(model, torch.ones(5, 2, 3), [BOTH])
    # Eager torch has no such kernel for a processor without bfloat16.
    torch.testing.assert_close(program(x), model(x), atol=0.02, rtol=0, check_dtype=False)
    assert program(x)[0].dtype == torch.bfloat16


class Checkpointed(nn.GRU):
    def forward(self, x):
        return checkpoint(super().forward, x.tanh(), use_reentrant=False)


def test_activation_checkpointing(tmp_path):
    calls = [(torch.randn(*size, 3),) for size in SIZES[:2]]
    check_gradients(Checkpointed(3, 4), calls, [BOTH], tmp_path)


def test_the_backward_op_uses_its_tape_only_for_the_tensors_that_made_it():
    model, h = LAYERS["gru64"](), torch.randn(1, 2, 4).double()  # Torch's own layer runs it.
    weights, (x, other) = [p.detach() for p in model.parameters()], torch.randn(2, 5, 2, 3).double()
    settings = (h, None, weights, None, "gru", False, [True, False, False, False])
    with torch.no_grad():
        tape = torch.ops.fatwood.recurrent(x, *settings)[-1]
    for given, reruns in [(x, 0), (x, 0), (other, 1)]:
        with torch.no_grad(), torch.profiler.profile() as profile:
            seeds = [torch.ones(5, 2, 4).double(), None, None]
            found = torch.ops.fatwood.recurrent_backward(seeds, tape, given, *settings)
        assert sum(event.name == "aten::gru" for event in profile.events()) == reruns
        leaf = given.clone().requires_grad_()
        torch.testing.assert_close(found, torch.autograd.grad(model(leaf, h)[0].sum(), leaf))


class Penalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(3, 4)

    def forward(self, x):
        with torch.enable_grad():
            x = x if x.requires_grad else x.clone().requires_grad_()
            output = self.layer(x)[0]
            return output, *torch.autograd.grad(output.sum(), x, create_graph=True)


def test_a_gradient_penalty(tmp_path):
    check_gradients(Penalised(), [(torch.randn(3, 2, 3),)], [None], tmp_path)


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.lstm = nn.GRUCell(3, 4), nn.LSTMCell(4, 5, bias=False)
        self.plain = nn.RNNCell(5, 2)

    def forward(self, x):
        h = self.gru(x, self.gru(x))
        return self.plain(self.lstm(h, self.lstm(h))[0])


@on_each_device
def test_cells(device, tmp_path):
    calls = [(torch.randn(batch, 3),) for batch in (2, 1, 5)]
    check_export(Cells(), calls, [{0: ANY}], tmp_path, device)
    check_gradients(Cells(), calls, [{0: ANY}], tmp_path, device)


class Packed(nn.Module):
    def __init__(self, name, is_sorted, total_length=lambda x: None):
        super().__init__()
        self.layer, self.head = LAYERS[name](), nn.LazyLinear(2)
        self.is_sorted, self.total_length = is_sorted, total_length
        self(torch.ones(1, 1, 3), torch.tensor([1]))

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths.cpu(), True, self.is_sorted)
        output, last = self.layer(packed, self.layer(packed)[1])
        padded, found = rnn.pad_packed_sequence(output, True, -1.0, self.total_length(x))
        return self.head(padded), padded[:, -1], padded.mean(1), last, found


def batches(is_sorted):
    cases = [(5, [3, 5]), (9, [2, 7, 7, 1]), (3, [1]), (1, [1, 1, 1]), (4, [4, 4])]
    calls = []
    for steps, lengths in cases:
        lengths = torch.tensor(sorted(lengths, reverse=True) if is_sorted else lengths)
        x = torch.randn(len(lengths), steps, 3)
        calls.append(
            (
                x.masked_fill(torch.arange(steps)[:, None] >= lengths[:, None, None], torch.nan),
                lengths,
            )
        )
    return calls


@on_each_device
@pytest.mark.parametrize(
    ("name", "is_sorted", "total_length"),
    [
        ("gru", False, lambda x: None),
        ("tanh", True, lambda x: x.size(1)),
        ("lstm", False, lambda x: 12),
        ("projected", True, lambda x: None),
    ],
)
def test_packed_sequences(name, is_sorted, total_length, device, tmp_path):
    model, shapes = Packed(name, is_sorted, total_length), [BOTH, {0: ANY}]
    check_export(model, batches(is_sorted), shapes, tmp_path, device)
    check_gradients(model, batches(is_sorted), shapes, tmp_path, device)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([2, 3], "sorted in decreasing"), ([3, 0], "greater than 0"), ([6, 2], "have 5 steps")],
)
def test_wrong_lengths_fail(lengths, message):
    x = torch.ones(2, 5, 3)
    program = fatwood.export(Packed("relu", True), (x, torch.tensor([5, 3])))
    with pytest.raises((RuntimeError, ValueError), match=message):
        program(x, torch.tensor(lengths))


class Listed(nn.GRU):
    def forward(self, a, b):
        output, last = super().forward(rnn.pack_sequence([a, b], enforce_sorted=False))
        return rnn.pad_packed_sequence(output)[0], last, rnn.pad_sequence([a, b], True, 2, "left")


def test_a_list_of_sequences(tmp_path):
    calls = [(torch.randn(m, 3), torch.randn(n, 3)) for m, n in [(5, 3), (2, 6), (1, 1)]]
    check_export(Listed(3, 4), calls, [{0: ANY}] * 2, tmp_path)


def test_a_packed_sequence_as_input_and_output():
    model = nn.LSTM(3, 4)
    first, second = (
        rnn.pack_sequence([torch.randn(n, 3) for n in lengths]) for lengths in ([4, 2], [6, 3, 1])
    )
    program = fatwood.export(model, (first,), [[{0: ANY}, {0: ANY}, None, None]])
    (output, last), (expected, expected_last) = program(second), model(second)
    torch.testing.assert_close((output[:2], last), (expected[:2], expected_last))

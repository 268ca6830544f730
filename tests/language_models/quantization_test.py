import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood._passes.quantization import packing
from tests import models
from tests.training.runs import classify, start


def restored(packed):
    """By torch's ops, and not by the kernels."""
    return torch.ops.fatwood.quantized_embedding(torch.arange(packed.form[0]), *packed)


def is_near(found, expected, share):
    return 0 < (found - expected).norm() < share * expected.norm()


def convolutional():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.Conv2d(32, 48, 3, 2, 1),
        nn.BatchNorm2d(48),
        nn.ReLU(),
        nn.Conv2d(48, 48, 3, groups=48),
        nn.Conv2d(48, 32, 1),
    ).eval()


@pytest.mark.parametrize("seed", range(4))
def test_rounding_errs_no_more_than_the_plain_way(seed):
    torch.manual_seed(seed)
    matrix = torch.randn(37 + seed, 64) * 10.0 ** (8 * seed - 16)
    matrix[0], runs = 0, matrix.unflatten(1, (-1, 32))
    steps = (runs.gather(2, runs.abs().argmax(2, True)) / -8).nan_to_num() + 1e-37
    plain = ((runs / steps).round().clamp(-8, 7) * steps).flatten(1)
    errors = [(x.double() - matrix).norm() for x in (restored(packing.rounded(matrix, 4)), plain)]
    assert errors[0] < errors[1]
    assert is_near(
        restored(packing.rounded(matrix[:, :50], 8)).double(), matrix[:, :50].double(), 0.01
    )


@pytest.mark.parametrize(
    ("low", "high", "bits"), [(-8, 8, 4), (-3, 13, 4), (-128, 128, 8), (-9, 247, 8)]
)
def test_given_integers_keep_their_values(low, high, bits):
    torch.manual_seed(0)
    integers, scales = (
        torch.randint(low, high, (40, 150)),
        torch.randn(40, 3).repeat_interleave(64, 1),
    )
    packed = packing.as_given(integers, scales[:, :150])
    assert packed.form == [40, 150, bits, 64]
    assert restored(packed).equal(integers * scales[:, :150])
    assert packing.as_given(integers, scales[:, 1:151]) is None


@pytest.mark.parametrize(("quantize", "share", "size"), [("int8", 0.02, 0.3), ("int4", 0.25, 0.17)])
@pytest.mark.parametrize("portable", [False, True])
def test_a_program_is_small_near_and_has_rows_that_can_be_joined(
    tmp_path, quantize, share, size, portable
):
    torch.manual_seed(0)
    model, x = models.mlp(256, 512, 256), torch.randn(9, 256)
    shapes = [{0: torch.export.Dim("batch")}]
    fatwood.export(model, x, shapes, quantize=quantize, portable=portable).save(tmp_path / "m.fw")
    program = fatwood.load(tmp_path / "m.fw")
    assert is_near(program(x), model(x), share)
    assert (tmp_path / "m.fw").stat().st_size < size * sum(x.nbytes for x in model.parameters())
    with fatwood.serving.Batcher(program) as batcher:
        assert not batcher.why_not_joined
        assert batcher.submit(x[2:3]).result().equal(program(x)[2:3])


@pytest.mark.parametrize("direct", [True, False])
def test_convolutions(direct):
    model, x = convolutional(), torch.randn(2, 3, 20, 17)
    program = fatwood.export(
        model, x, quantize="int8", passes=fatwood.Passes(direct_kernels=direct)
    )
    assert str(program).count("quantized_convolution") == 2
    assert is_near(program(x), model(x), 0.02)
    assert program(x).is_contiguous()


class Reused(nn.Module):
    def __init__(self, other):
        super().__init__()
        self.weight, self.other = nn.Parameter(torch.randn(48, 32)), other

    def forward(self, x):
        return self.other(functional.linear(x, self.weight), self.weight)


def test_a_weight_is_quantised_only_if_layers_alone_read_it():
    x = torch.randn(3, 32)
    model = Reused(lambda y, weight: torch.addmm(x[0], y, weight))
    program = fatwood.export(model, x, quantize="int8")
    assert "quantized_transposed_mm" in str(program)
    assert is_near(program(x), model(x), 0.02)
    model = Reused(lambda y, weight: y + weight.sum(1))
    torch.testing.assert_close(fatwood.export(model, x, quantize="int4")(x), model(x))


def test_gradients_pass_through_frozen_convolutions(tmp_path):
    model = nn.Sequential(*convolutional().train(), nn.Flatten())
    x, labels = torch.randn(4, 3, 9, 9), torch.arange(4)
    run = start(tmp_path, model, x, requires_grad=["0.weight"], quantize="int8")
    loss = classify(model, x, labels)
    loss.backward()
    assert run.module(x, labels).item() == pytest.approx(loss.item(), rel=0.01)
    found = torch.from_numpy(run.state.parameters["0.weight"].grad)
    assert is_near(found, model[0].weight.grad, 0.15)


def test_training_with_nothing_frozen_says_so(tmp_path):
    with pytest.raises(ValueError, match="quantize is for frozen weights"):
        start(tmp_path, models.mlp(32, 32), torch.ones(2, 32), quantize="int4")


class Bytes(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.register_buffer("weight", torch.full((32, columns), 255, dtype=torch.uint8))
        self.register_buffer("kept", torch.tensor([1, 0, 1], dtype=torch.uint8))

    def forward(self, x):
        return functional.linear(x.float(), self.weight.float()), self.kept.nonzero()


@pytest.mark.parametrize(("columns", "is_packed"), [(64, True), (40_000, False)])
def test_a_product_of_bytes_is_packed_only_if_its_sums_fit(columns, is_packed):
    model, x = Bytes(columns), torch.full((2, columns), 255, dtype=torch.uint8)
    program = fatwood.export(model, x)
    assert ("integer_mm" in str(program)) == is_packed
    torch.testing.assert_close(program(x), model(x), rtol=1e-3, atol=0)

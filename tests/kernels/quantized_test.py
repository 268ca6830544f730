"""The quantised kernels, on weights that are laid out here from docs/formats.md alone."""

import itertools

import pytest
import torch
from torch.nn import functional

from tests.kernels.harness import KernelError, own_op, run
from tests.kernels.layer_inputs import channels_last, check_repeats, integers, normal, spaced

WEIGHT = "Tensor input, Tensor[] weight, int[] form"
WINDOW = "int[] stride, int[] padding, int[] dilation, bool transposed, int[] extra, int groups"
MM = own_op(f"quantized_mm({WEIGHT}, Tensor? bias, bool rounds)")
TRANSPOSED = own_op(f"quantized_transposed_mm({WEIGHT})")
INTEGER_MM = own_op(f"integer_mm({WEIGHT}, Tensor? zero)")
EMBEDDING = own_op(f"quantized_embedding({WEIGHT})")
LOSS = own_op(
    "quantized_cross_entropy(Tensor input, Tensor[] weight, Tensor? bias, Tensor target, "
    "bool mean, int ignore_index, bool by_class, int block_rows, bool[3] output_mask, int[] form)"
)
CONVOLUTION = own_op(
    f"quantized_convolution({WEIGHT}, int[] k, Tensor? bias, {WINDOW}, bool rounds)"
)
INTEGER_CONVOLUTION = own_op(f"integer_convolution({WEIGHT}, int[] k, Tensor? zero, {WINDOW})")
QUANTIZE = own_op("quantize(Tensor input, Tensor scale, Tensor zero)")
DYNAMIC = own_op("quantize_dynamically(Tensor input)")

SIZES = [(1, 1, 1), (0, 5, 40), (2, 33, 31), (9, 70, 100), (23, 64, 288), (101, 200, 64)]


def laid_out(codes, bits):
    rows, columns = codes.shape
    packed = torch.zeros(-(-rows // 32), -(-columns // 32) * bits, 32, 4, dtype=torch.int64)
    row, column = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    place = row // 32, column // (32 // bits), row % 32, column % 4
    return packed.index_put(place, codes << (column & 4) * (bits == 4), accumulate=True).byte()


def by_panel(numbers):
    return functional.pad(numbers, (0, 0, 0, -len(numbers) % 32)).unflatten(0, (-1, 32)).mT


def weight_of(rows, columns, bits, group=32, dtype=torch.bfloat16, has_zeros=False):
    """Its parts, its form, and its values."""
    codes, groups = integers(1 << bits, rows, columns), -(-columns // group)
    scales = (normal(rows, groups, seed=3) / (1 << bits)).to(dtype)
    zeros = (
        integers(1 << bits, rows, groups).float()
        if has_zeros
        else torch.full(scales.shape, 2 ** (bits - 1))
    )
    own = torch.arange(columns) // group
    parts = [laid_out(codes, bits), by_panel(scales), *[by_panel(zeros)] * has_zeros]
    return parts, [rows, columns, bits, group], (codes - zeros[:, own]) * scales[:, own].double()


def exact_weight_of(rows, columns):
    codes, zeros = integers(256, rows, columns), integers(256, rows, 1)
    codes[0] = 255
    totals = (codes - zeros).sum(1, keepdim=True)
    parts = [laid_out(codes, 8), *(by_panel(part.int())[:, 0] for part in (zeros, totals))]
    return parts, [rows, columns, 8, 32], codes - zeros


def rounded(x):
    runs = [(run, run.abs().amax(1, True) / 127) for run in x.split(32, 1)]
    return torch.cat([(run / scale).round() * scale for run, scale in runs], 1).double()


def on_the_grid(rows, columns):
    """No element is near a tie."""
    x = (integers(255, rows, columns) - 127).float()
    x[:, ::32] = 127
    x[:, 1::32] *= 0.997
    return x.where(x.abs() % 1 < 0.4, x.round()) * normal(rows, 1, seed=4) / 127


def close(found, expected):
    torch.testing.assert_close(found.double(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("rows", "outputs", "columns"), SIZES)
def test_products(rows, outputs, columns, bits):
    x, bias, gradient = on_the_grid(rows, columns), normal(outputs), normal(rows, outputs, seed=1)
    for options in ({}, {"group": 64, "dtype": torch.float32}, {"group": 96, "has_zeros": True}):
        *weight, values = weight_of(outputs, columns, bits, **options)
        close(*run(MM, (spaced(x), *weight, None, False)), x.double() @ values.T)
        seen = x.double() if "has_zeros" in options else rounded(x)
        close(*run(MM, (x, *weight, bias, True)), seen @ values.T + bias)
        close(*run(TRANSPOSED, (gradient, *weight)), gradient.double() @ values)
        indices = integers(outputs, 2, rows)
        close(*run(EMBEDDING, (indices, *weight)), values[indices])


def test_rounding_is_within_half_a_step_and_keeps_what_is_not_finite():
    *weight, values = weight_of(40, 64, 8)
    x = normal(5, 64)
    x[1], x[2, 5], x[3, 40] = 0, torch.nan, torch.inf
    (found,) = run(MM, (x, *weight, None, True))
    most = x[0].abs().max() / 254 * values.abs().sum(1)
    assert ((found[0] - x[0].double() @ values.T).abs() <= most).all()
    assert not found[1].any()
    assert not found[2:4].isfinite().any()


def test_a_row_depends_on_neither_threads_nor_other_rows():
    x, (*weight, _) = normal(200, 320), weight_of(300, 320, 4)
    for rounds in (True, False):
        check_repeats(MM, x, *weight, None, rounds)
        (whole,), (alone,) = (run(MM, (rows, *weight, None, rounds)) for rows in (x, x[7:8]))
        assert whole[7:8].equal(alone)
    check_repeats(TRANSPOSED, x[:, :300], *weight)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
@pytest.mark.parametrize(("rows", "outputs", "columns"), SIZES)
def test_exact_products(rows, outputs, columns, dtype):
    x, (*weight, values) = integers(256, rows, columns).to(dtype), exact_weight_of(outputs, columns)
    x[:1] = torch.iinfo(dtype).max if dtype == torch.uint8 else -128
    for zero in (None, torch.tensor(200).to(dtype)):
        expected = (x.long() - (0 if zero is None else zero)) @ values.T
        assert run(INTEGER_MM, (x, *weight, zero))[0].equal(expected.int())


@pytest.mark.parametrize(
    ("size", "taps", "stride", "padding"),
    [((9, 8), (1, 1), 1, 0), ((31, 30), (3, 2), 1, 1), ((20,), (5,), 2, 3)],
)
def test_convolutions(size, taps, stride, padding):
    channels, window = 12, ([stride], [padding], [1], False, [0], 1)
    depth = channels * torch.Size(taps).numel()

    def expected(x, values, bias=None):
        filters = values.double().unflatten(1, (*taps, -1)).movedim(-1, 1)
        return torch.convolution(x.double(), filters, bias, *window)

    for layout, batch in itertools.product((torch.clone, channels_last), (0, 2)):
        x, bias = layout(normal(batch, channels, *size)), normal(40)
        *weight, values = weight_of(40, depth, 4)
        right = expected(x, values, bias.double())
        close(*run(CONVOLUTION, (x, *weight, taps, bias, *window, False)), right)
        (found,) = run(CONVOLUTION, (x, *weight, taps, bias, *window, True))
        assert (found - right).norm() <= 0.01 * right.norm()
        x, zero = layout(integers(256, batch, channels, *size).byte()), torch.tensor(9).byte()
        *weight, values = exact_weight_of(40, depth)
        (found,) = run(INTEGER_CONVOLUTION, (x, *weight, taps, zero, *window))
        assert found.equal(expected(x.long() - 9, values).int())


def test_cross_entropy():
    x, labels, (parts, form, values) = on_the_grid(11, 64), integers(70, 11), weight_of(70, 64, 8)
    labels[3], leaf = -100, rounded(x).requires_grad_()
    loss = functional.cross_entropy(leaf @ values.T, labels)
    args = x, parts, None, labels, True, -100, True, 4, [True, False, False], form
    for found, right in zip(
        run(LOSS, args, wanted="11"), [loss, *torch.autograd.grad(loss, leaf)], strict=True
    ):
        close(found, right.detach())


@pytest.mark.parametrize("zero", [torch.tensor(3).byte(), torch.tensor(-7).char()])
def test_quantizing_rounds_ties_to_even_and_saturates(zero):
    x = channels_last((torch.arange(-1200, 1200) / 8).reshape(2, 3, 20, 20))
    x[0, 0, 0, :2], limits = torch.tensor([torch.inf, -torch.inf]), torch.iinfo(zero.dtype)
    (found,) = run(QUANTIZE, (x, torch.tensor(0.5), zero))
    assert found.equal(((x * 2).round() + zero).clamp(limits.min, limits.max).to(zero.dtype))
    assert found.stride() == x.stride()


def test_quantizing_dynamically():
    for x in (normal(300, 400), spaced(normal(9).abs()), -normal(9).abs(), torch.zeros(3)):
        low, high = x.min().clamp_max(0), x.max().clamp_min(0)
        scale = (high - low) / 255 if high > low else torch.tensor(1.0)
        zero = (-low / scale).round()
        expected = [((x / scale).round() + zero).clamp(0, 255).byte(), scale, zero.byte()]
        torch.testing.assert_close(run(DYNAMIC, (x,), wanted="111"), expected, rtol=0, atol=0)


def test_wrong_weights_are_refused():
    x, (parts, form, _) = normal(2, 64), weight_of(40, 64, 4)
    wrong = [(parts[:1], form), (parts[::-1], form), ([parts[0][:1], parts[1]], form)]
    wrong += [(parts, other) for other in ([40, 64, 8, 32], [65, 64, 4, 32], [40, 64, 4, 0], [40])]
    for weight in wrong:
        with pytest.raises(KernelError, match="quantised weight"):
            run(MM, (x, *weight, None, True))
    with pytest.raises(KernelError, match="64 columns"):
        run(MM, (x[:, :63], parts, form, None, True))
    with pytest.raises(KernelError, match="out of range"):
        run(EMBEDDING, (torch.tensor([40]), parts, form))

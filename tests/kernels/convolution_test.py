import random
from dataclasses import dataclass, replace

import pytest
import torch

from tests.kernels.harness import KernelError, check, check_refused, library, run
from tests.kernels.threads import on_threads

FORWARD, BACKWARD = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@dataclass
class Layer:
    images: int
    channels: int
    filters: int
    sizes: list
    taps: list
    stride: list = (1,)
    padding: list = (0,)
    dilation: list = (1,)
    groups: int = 1
    transposed: bool = False
    extra: list = (0,)

    @property
    def settings(self):
        return self.stride, self.padding, self.dilation, self.transposed, self.extra, self.groups

    def tensors(self):
        """Small integers, whose sums are exact in any order."""
        outer, inner = (self.channels, self.filters)[:: 1 if self.transposed else -1]
        shapes = (
            (self.images, self.groups * self.channels, *self.sizes),
            (self.groups * outer, inner, *self.taps),
            (self.groups * self.filters,),
        )
        return [torch.randint(-3, 4, shape).float() for shape in shapes]

    def all_results(self, x, weight, bias, gradient, unchanging=()):
        out = run(FORWARD, (x, weight, bias, *self.settings), unchanging=unchanging)
        arguments = (gradient, x, weight, None, *self.settings, [True] * 3)
        return out + run(BACKWARD, arguments, wanted="111")

    def check(self, form=lambda tensor: tensor, unchanging=(), tolerance=0):
        x, weight, bias = self.tensors()
        leaves = [tensor.double().requires_grad_() for tensor in (x, weight, bias)]
        out = FORWARD(*leaves, *self.settings)
        gradient = torch.randint(-3, 4, out.shape).float()
        expected = [out, *torch.autograd.grad(out, leaves, gradient.double())]
        given = [form(tensor) for tensor in (x, weight, bias, gradient)]
        for found, right in zip(self.all_results(*given, unchanging), expected, strict=True):
            right = right.detach().to(given[0].dtype)
            assert (found - right).abs().max() <= tolerance * right.abs().max(), self


def any_layer(chance, is_depthwise, is_wide=False):
    rank, transposed = chance.choice([1, 2, 2, 2, 3]), chance.random() < 0.3
    taps, stride, padding, dilation = (
        chance.choices(choices, k=rank)
        for choices in (
            [1, 1, 2, 3, 3, 4, 5, 7][: 5 if rank == 3 else 8],
            [1, 1, 1, 2, 2, 2, 3],
            [0, 0, 1, 1, 2, 4],
            [1, 1, 1, 2, 3],
        )
    )
    sizes = []
    for tap, step, zeros, gap in zip(taps, stride, padding, dilation, strict=True):
        span = (tap - 1) * gap + 1 - 2 * zeros
        least = max(1, 2 - span // step if transposed and span < 1 else 0 if transposed else span)
        sizes.append(least + chance.choice([0, chance.randrange([150, 30, 6][rank - 1])]))
    extra = [
        chance.randrange(max(pair)) * transposed for pair in zip(stride, dilation, strict=True)
    ]
    widths = (
        [1, 1]
        if is_depthwise
        else chance.choices([3, 8, 17, 24] if is_wide else [1, 2, 3, 8, 13], k=2)
    )
    groups = chance.choice(([16, 21, 40] if is_wide else [1, 3, 5]) if is_depthwise else [1, 1, 2])
    images = chance.randint(1, 3)
    return Layer(images, *widths, sizes, taps, stride, padding, dilation, groups, transposed, extra)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 1 else tensor


def with_gaps(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


@pytest.mark.parametrize("is_depthwise", [False, True])
def test_any_form(is_depthwise):
    chance = random.Random(0)
    for _ in range(250):
        form = chance.choice([torch.clone, torch.clone, channels_last, with_gaps])
        any_layer(chance, is_depthwise).check(form, chance.choice([(), (1,)]))


@pytest.mark.parametrize("is_depthwise", [False, True])
def test_any_form_with_its_channels_last(is_depthwise):
    chance = random.Random(1)
    for _ in range(120):
        any_layer(chance, is_depthwise, True).check(channels_last, chance.choice([(), (1,)]))


def test_winograds_method():
    chance = random.Random(2)
    for _ in range(24):
        widths, sizes = chance.choices([32, 37, 72], k=2), chance.choices(range(7, 24), k=2)
        layer = Layer(
            chance.randint(1, 3), *widths, sizes, [3, 3], padding=chance.choices(range(4), k=2)
        )
        layer.transposed = chance.random() < 0.3 and max(layer.padding) < 3
        layer.check(channels_last, chance.choice([(), (1,)]), tolerance=4e-6)


def test_winograds_error_is_within_three_times_torchs():
    layer = Layer(2, 64, 64, [28, 28], [3, 3], padding=[1])
    x, weight, bias = (torch.randn(tensor.shape) for tensor in layer.tensors())
    given = x.relu(), weight, bias, torch.randn_like(x)

    def torchs(x, weight, bias, gradient):
        rest = BACKWARD(gradient, x, weight, [64], *layer.settings, [True] * 3)
        return FORWARD(x, weight, bias, *layer.settings), *rest

    ours = layer.all_results(*map(channels_last, given))
    exact = torchs(*(tensor.double() for tensor in given))
    for found, theirs, right in zip(ours, torchs(*given), exact, strict=True):
        assert (found - right).norm() <= 3 * (theirs - right).norm()
    assert not torch.equal(ours[0], layer.all_results(*given)[0])  # It is another method.


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e37])
def test_winograds_tiles_spread_no_extreme_value(place, value):
    layer = Layer(1, 32, 32, [16, 16], [3, 3])
    given = [*layer.tensors(), torch.randint(1, 4, (1, 32, 14, 14)).float()]
    given[place].view(-1)[21] = value
    found = layer.all_results(*map(channels_last, given))
    for result, right in zip(found, layer.all_results(*given), strict=True):
        torch.testing.assert_close(result, right, rtol=1e-5, atol=1e-2, equal_nan=True)


# Each has several blocks of some kind, or a method of its own.
LARGE = [
    Layer(3, 70, 53, [7, 7], [3, 3], padding=[1]),
    Layer(1, 300, 110, [7, 7], [1, 1]),
    Layer(2, 17, 20, [30, 31], [1, 1]),
    Layer(2, 40, 70, [15, 14], [3, 3], [2], [1]),
    Layer(2, 35, 60, [9, 8], [2, 2], [2], transposed=True),
    Layer(2, 3, 14, [40, 60], [20, 20], [20]),
    Layer(1, 2, 7, [4000], [3100], [9]),
    Layer(5, 300, 37, [1, 1], [1, 1]),
    Layer(3, 1, 1, [112, 113], [3, 3], [2], [1], groups=6),
    Layer(3, 1, 1, [112, 112], [5, 5], padding=[2], groups=3),
    Layer(4, 1, 1, [7, 7], [5, 5], padding=[2], groups=200),
    Layer(2, 1, 1, [15, 17], [5, 5], [2], [2], groups=300),
    Layer(5, 32, 40, [40, 41], [3, 3], padding=[1]),
    Layer(3, 3, 24, [70, 71], [3, 3], [2], [1]),
]


@pytest.mark.parametrize("layer", LARGE)
def test_large_layers(layer):
    layer.check()
    layer.check(channels_last, unchanging=(1,), tolerance=4e-6 if layer.taps == [3, 3] else 0)

    x, weight, bias = (torch.randn(tensor.shape) for tensor in layer.tensors())
    given = x, weight, bias, torch.randn_like(FORWARD(x, weight, bias, *layer.settings))
    for tensors in (given, list(map(channels_last, given))):
        with on_threads(1):
            alone = layer.all_results(*tensors)
        for threads, unchanging in [(2, (1,)), (16, ())]:
            with on_threads(threads):
                found = layer.all_results(*tensors, unchanging)
            torch.testing.assert_close(found, alone, rtol=0, atol=0)


@pytest.mark.parametrize("taps", [1, 3])
def test_layouts_are_torchs(taps):
    layer = Layer(2, 4, 6, [5, 6], [taps, taps])
    x, weight, _ = layer.tensors()
    for pair in [(x, weight), (channels_last(x), weight), (x, channels_last(weight))]:
        check(FORWARD, *pair, None, *layer.settings)
        gradient = FORWARD(x, weight, None, *layer.settings)
        check(BACKWARD, gradient, *pair, [6], *layer.settings, [True] * 3)
        check(BACKWARD, gradient, *pair, None, *layer.settings, [False, True, False])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bits(dtype):
    for taps in (1, 3):
        Layer(2, 4, 6, [5, 6], [taps, taps]).check(lambda tensor: channels_last(tensor.to(dtype)))


def test_a_nan_spreads_only_to_the_places_that_see_it():
    for layer in (Layer(2, 2, 3, [7, 7], [3, 3], padding=[1]), LARGE[-1]):
        x, weight, bias = layer.tensors()
        x[0, 0, 2, -1] = x[1, 1, 0, 0] = torch.nan
        check(FORWARD, x, weight, bias, *layer.settings)


def test_empty_tensors():
    for layer in (Layer(0, 3, 4, [5, 5], [3, 3]), Layer(2, 0, 4, [5, 5], [3, 3])):
        x, weight, bias = layer.tensors()
        check(FORWARD, x, weight, bias, *layer.settings)
        gradient = FORWARD(x, weight, bias, *layer.settings)
        check(BACKWARD, gradient, x, weight, [4], *layer.settings, [True] * 3)


def test_wrong_arguments():
    layer = Layer(2, 4, 6, [5, 5], [3, 3])
    x, weight, bias = layer.tensors()
    for wrong in (
        replace(layer, stride=[0]),
        replace(layer, stride=[1, 1, 1]),
        replace(layer, padding=[-1]),
        replace(layer, dilation=[3]),
        replace(layer, groups=0),
        replace(layer, groups=2),
        replace(layer, transposed=True),
    ):
        check_refused(FORWARD, x, weight, bias, *wrong.settings)
    for tensors in [(x[0], weight, bias), (x, weight, bias[1:]), (x, weight.half(), None)]:
        check_refused(FORWARD, *tensors, *layer.settings)
    check_refused(
        FORWARD, x, weight[:4], None, *replace(layer, transposed=True, extra=[1]).settings
    )
    with pytest.raises(KernelError, match="does not fit an output"):
        run(BACKWARD, (x, x, weight, None, *layer.settings, [True] * 3), wanted="111")
    with pytest.raises(KernelError, match="padding"):
        run(FORWARD, (x, weight, None, *replace(layer, padding=[2**62]).settings))


def test_only_the_quicker_kinds_are_taken_from_torch():
    def takes(layer):
        return run(FORWARD, (*layer.tensors(), *layer.settings), may_decline=True) is not None

    assert takes(Layer(1, 1, 1, [7, 7], [3, 3], groups=16)) == (library.instruction_set() > 0)
    assert not takes(Layer(1, 4, 4, [7, 7], [3, 3]))
    assert not takes(Layer(1, 1, 1, [7, 7], [3, 3], groups=16, transposed=True))


@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("side", [3, 12])
def test_an_infinite_weight_reaches_only_the_places_that_it_meets(groups, side):
    torch.manual_seed(0)
    x, weight = torch.randn(2, 8, side, side + 1), torch.randn(8, 8 // groups, 3, 2)
    weight[5, 0, 2, 1] = float("inf")
    steps = [2, 1], [1, 0], [1, 2], False, [0, 0], groups
    slopes = torch.randn_like(torch.ops.aten.convolution(x, weight, None, *steps))
    rest = None, *steps, [True, False, False]
    found = run(torch.ops.aten.convolution_backward.default, (slopes, x, weight, *rest))[0]
    expected = torch.ops.aten.convolution_backward(
        slopes.double(), x.double(), weight.double(), *rest
    )[0]
    torch.testing.assert_close(found, expected.float(), rtol=1e-4, atol=1e-4)

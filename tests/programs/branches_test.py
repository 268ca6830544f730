"""Branches on a tensor's values or strides: eager's result, or an error."""

import random
import warnings

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import fatwood
from tests.models import Function

BATCH = {0: Dim("batch")}


def too_large(x):
    if x.max() > 5:
        raise ValueError(f"The largest is {x.max()}.")
    return x * 2


def asserted(x):
    for row in x.unbind(1):
        assert (row <= 5).all(), "Too large."
    return x * 2


def by_item(x):
    if not x.max().item() <= 5:
        raise ValueError("Too large.")
    return x * 2


def counted(x):
    if (x > 5).sum():
        raise ValueError("Too large.")
    return x * 2


def both(x):
    if x.max() > 5 and x.min() < 3:
        raise ValueError("Too wide.")
    return x * 2


def either(x):
    assert x.max() <= 5 or x.min() >= 3
    return x * 2


def compared(x):
    assert torch.equal(x, x.clamp(max=5))
    assert torch.allclose(x, x.clamp(max=5))
    return x * 2


def only_warns(x):
    if 9 in x:
        warnings.warn("A nine.", stacklevel=1)
    return x * 2


@pytest.mark.filterwarnings("ignore:A nine")
@pytest.mark.parametrize(
    "function",
    [
        *(too_large, asserted, by_item, counted, both, either, compared, only_warns),
        lambda x: functional.gaussian_nll_loss(x, -x, 6 - x),
        lambda x: torch.distributions.Normal(x, 6 - x, validate_args=True).log_prob(-x),
    ],
)
def test_a_check_of_values_still_raises(function, tmp_path):
    fatwood.export(Function(function), torch.ones(2, 2), [BATCH]).save(tmp_path / "model.fw")
    program, rng = fatwood.load(tmp_path / "model.fw"), random.Random(0)
    for _ in range(40):
        x = torch.tensor([rng.choices([1.0, 4.0, 9.0], k=2) for _ in range(rng.randint(1, 2))])
        try:
            expected = function(x)
        except (AssertionError, ValueError):
            with pytest.raises(ValueError, match=r"branches_test.py:\d+"):
                program(x)
        else:
            torch.testing.assert_close(program(x), expected)


def test_a_failed_check_quotes_the_models_error():
    with pytest.raises(ValueError, match="ValueError: The largest is"):
        fatwood.export(Function(too_large), torch.ones(2))(torch.full((2,), 9.0))


def test_code_that_mends_infinities():
    def mend(x):
        return x.clamp(-9, 9) if torch.isinf(x).any() or not torch.isfinite(x).all() else x + 1

    program = fatwood.export(Function(mend), torch.ones(2))
    assert program(torch.ones(2)).tolist() == [2, 2]
    assert program(torch.tensor([1, torch.inf])).tolist() == [1, 9]
    assert program(torch.tensor([10, torch.nan]))[0] == 9


def written_reshape(x):
    x.t().reshape(-1).add_(1)
    return x + 0


LAYOUTS = {
    "rows": lambda n: torch.randn(n, 4),
    "columns": lambda n: torch.randn(4, n).t(),
    "gaps": lambda n: torch.randn(n + 1, 8)[1:, ::2],
}


@pytest.mark.parametrize("example", ["rows", "columns"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.is_contiguous() else -x,
        lambda x: x * 2 if x.sin().t().is_contiguous() else -x,
        lambda x: x * x.stride(0),
        lambda x: x * x[1:].storage_offset(),
        written_reshape,
    ],
)
def test_a_model_that_reads_strides_gets_eagers_or_refuses(function, example):
    program, taken = fatwood.export(Function(function), LAYOUTS[example](3), [BATCH]), set()
    for name, make in LAYOUTS.items():
        for size in (1, 3, 5):
            inputs = [(torch.manual_seed(0), make(size))[1] for _ in range(2)]
            try:
                result = program(inputs[0])
            except (ValueError, RuntimeError):
                continue
            torch.testing.assert_close(result, function(inputs[1]))
            taken.add((name, size))
    assert (example, 5) in taken or function is written_reshape


def test_making_a_tensor_contiguous_needs_no_guard():
    model = Function(lambda x: (x if x.is_contiguous() else x.contiguous()).view(-1) * 2)
    program = fatwood.export(model, torch.ones(3, 4), [BATCH])
    for make in LAYOUTS.values():
        torch.testing.assert_close(program(x := make(5)), model(x))


def test_the_layout_of_weights_is_seen():
    convolution = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    model = nn.Sequential(convolution, Function(lambda x: x if x.is_contiguous() else -x))
    x = torch.randn(2, 3, 5, 5)
    torch.testing.assert_close(fatwood.export(model, x)(x), model(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[-2:].sum() / x[-2:].size(0),
        lambda x: x[:2].sum() / len(x[:2]),
        lambda x: x.new_ones(x[1:].size(0)),
        lambda x: x.new_ones(x[2:].size(0)),
        lambda x: x.new_ones(x.expand(2, -1).diagonal().size(0)),
        lambda x: x * int(torch.sym_min(x.size(0), 2)),
    ],
)
def test_small_sizes_give_eagers_result_or_are_refused(function):
    program = fatwood.export(Function(function), torch.ones(6), [BATCH])
    for size in range(7):
        x = torch.randn(size)
        try:
            result = program(x)
        except ValueError:
            assert size < 3
        else:
            torch.testing.assert_close(result, function(x), equal_nan=True)


def test_a_detector_that_finds_nothing():
    def detect(x):
        found = x[x > 0]
        return found.new_zeros(1) if found.numel() == 0 else found.max()[None]

    program = fatwood.export(Function(detect), torch.ones(3))
    for x in (torch.tensor([1.0, -2, 3]), -torch.ones(3)):
        assert torch.equal(program(x), detect(x))


def test_a_shortcut_for_a_batch_of_one_needs_no_guard():
    def add_places(x):
        places = torch.arange(3.0)[None]
        return x + (places.expand(x.size(0), -1) if x.size(0) != places.size(0) else places).sin()

    program = fatwood.export(Function(add_places), torch.ones(4, 3), [BATCH])
    torch.testing.assert_close(program(x := torch.randn(1, 3)), add_places(x))


def test_a_loop_on_values_is_refused():
    def halve(x):
        while x.sum() > 1:
            x = x / 2
        return x

    with pytest.raises(fatwood.CaptureError, match=r"while x\.sum"):
        fatwood.export(Function(halve), torch.ones(3))

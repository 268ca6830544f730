"""What cannot be captured, and inputs that a program does not take."""

import re

import pytest
import torch
from torch import nn
from torch.export import Dim

import fatwood
from tests.models import Function

BATCH = {0: Dim("batch")}
OUTSIDE = torch.zeros(3)


def assign_data(x):
    x.data = x + 1


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if x.sum() > 0 else -x, "torch.where"),
        (lambda x: torch.from_numpy(x.numpy()), "custom op"),
        (lambda x: OUTSIDE.add_(x[0]), "register_buffer"),
        (lambda x: torch.rand(2, generator=torch.Generator()), "Generator"),
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: x @ x, "RuntimeError"),
    ],
)
def test_the_users_line_is_reported(function, advice):
    with pytest.raises(fatwood.CaptureError, match=advice) as caught:
        fatwood.export(nn.Sequential(Function(function)), torch.ones(2, 3))
    assert f"refusal_test.py:{function.__code__.co_firstlineno}\n    (lambda x" in str(caught.value)
    assert not OUTSIDE.any()


def test_state_that_a_program_could_not_keep():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.zeros(())

        def forward(self, x):
            self.total = self.total + x.sum()
            return self.total

    model = Running()
    with pytest.raises(fatwood.CaptureError, match="`total` changes from call to call"):
        fatwood.export(model, torch.ones(2))
    assert model.total == 0
    with pytest.raises(fatwood.CaptureError, match=r"x.data = x \+ 1\n.*copy_"):
        fatwood.export(Function(assign_data), torch.ones(2))
    with pytest.raises(fatwood.CaptureError, match=r"output `output.1` is a range"):
        fatwood.export(Function(lambda x: (x, range(2))), torch.ones(2))


def test_a_fixed_size_is_an_error_unless_it_was_left_to_us():
    model = Function(lambda x: x / len(x))
    with pytest.raises(fatwood.CaptureError, match=r"dimension 0 of `x` at 4 \(refusal_test.py:"):
        fatwood.export(model, torch.ones(4), [BATCH])
    program = fatwood.export(model, torch.ones(4), [{0: Dim.AUTO}])
    with pytest.raises(ValueError, match=re.escape("must be float32[4], and is float32[5]")):
        program(torch.ones(5))


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (torch.ones(2, 4), ValueError, "`y` must be float32[batch, 3], and is float32[2, 4]."),
        (torch.ones(2), ValueError, "`y` must be float32[batch, 3], and is float32[2]."),
        (torch.ones(2, 3).double(), TypeError, "float32[batch, 3], and is float64[2, 3]."),
        (torch.ones(5, 3), ValueError, "with batch = 2 (dimension 0 of `x`), and is float32[5, 3]"),
        (torch.ones(2, 3, device="meta"), ValueError, "`y` must be on cpu, and is on meta"),
        (torch.ones(2, 3).to_sparse(), TypeError, "`y` must be a dense tensor"),
        ([1.0], TypeError, "`y` must be a tensor, and is of type list"),
    ],
)
def test_a_wrong_input_is_named(second, error, message):
    class Add(nn.Module):
        def forward(self, x, y):
            return x + y

    program = fatwood.export(Add(), (torch.ones(4, 3), torch.ones(4, 3)), (BATCH, BATCH))
    with pytest.raises(error, match=re.escape(message)):
        program(torch.ones(2, 3), second)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x: x * 2 if x.shape[0] > 3 else x, 3),
        (lambda x: x * 2 if x.shape[0] != 1 else x, 1),
        (lambda x: x * 2 if x.numel() else x.new_ones(1), 0),
        (lambda x: x.view(-1, 2), 5),
        (lambda x: x[:, None].squeeze(), 1),
    ],
)
def test_no_size_gives_another_result_than_eager(function, bad):
    program = fatwood.export(Function(function), torch.ones(6), [BATCH])
    refusals = {}
    for size in range(9):
        x = torch.randn(size)
        try:
            torch.testing.assert_close(program(x), function(x))
        except ValueError as error:
            refusals[size] = str(error)
    assert not refusals.keys() & {6, 8}
    assert "refusal_test.py:" in refusals[bad]


def test_declared_ranges_and_multiples():
    model = Function(lambda x: x.view(2, -1))
    program = fatwood.export(model, torch.ones(6), [{0: 2 * Dim("half", min=2, max=5)}])
    assert program(torch.ones(10)).shape == (2, 5)
    for size in (2, 7, 12):
        with pytest.raises(ValueError, match="holds only for"):
            program(torch.ones(size))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": BATCH}, r"keys from \['x'\]"),
        ([{2: Dim("n")}], "which has 2 dimensions"),
        ([{0: "batch"}], "Use a torch.export.Dim"),
        ([{0: 7}], "is 2 in the example, and 7"),
        ([{0: Dim("n", min=4)}], "outside its range"),
        ([(Dim("n"), Dim("n"))], "Make the examples agree"),
    ],
)
def test_wrong_dynamic_shapes(shapes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fatwood.export(Function(torch.neg), torch.ones(2, 3), shapes)


def test_strides_that_the_model_relies_on():
    model = Function(lambda x: x.as_strided((2,), (3,)))
    program, x = fatwood.export(model, torch.ones(2, 2)), torch.randn(2, 2)
    assert torch.equal(program(x), x.diagonal())
    with pytest.raises(ValueError, match="addresses a tensor by its strides"):
        program(torch.ones(2, 4)[:, :2])


def test_a_failing_op_is_placed():
    program = fatwood.export(Function(lambda x: OUTSIDE[x]), torch.tensor([0]))
    with pytest.raises(IndexError, match=r"in aten::index.Tensor \(refusal_test.py:\d+\)"):
        program(torch.tensor([3]))


def test_devices(tmp_path):
    fatwood.export(Function(torch.neg), torch.ones(1)).save(tmp_path / "model.fw")
    with pytest.raises(ValueError, match="Use `cpu`, `cuda`"):
        fatwood.load(tmp_path / "model.fw", "cuda:x")
    with pytest.raises((fatwood.NotBuiltError, ValueError), match=r"--config=cuda|process sees"):
        fatwood.load(tmp_path / "model.fw", "cuda:99")

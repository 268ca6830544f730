"""The four outcomes of a comparison with eager torch, and how a call comes to one."""

import enum
import re
import traceback
from dataclasses import dataclass

import torch

import fatwood
from fatwood import _C

# How the executor words a guard that does not hold. Not all of those are a GuardError.
_GUARD = re.compile(
    "The program holds only for |The input `[^`]+` must be "
    "|The model addresses a tensor by its strides|With a size of 0 or 1, the model makes"
    "|The program divides by a size that is 0"
)


class Outcome(enum.IntEnum):
    """From best to worst."""

    right = 0
    refused = 1
    wrong = 2
    crashed = 3


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    call: str  # Such as "example" or "size of 1".
    message: str = ""  # For a right one, a remark.
    inputs: str = ""


class Mismatch(Exception):
    """Fatwood gave something other than eager torch did."""


def failure(error, call, inputs=""):
    is_guard = isinstance(error, ValueError) and _GUARD.match(str(error))
    if is_guard or isinstance(error, fatwood.CaptureError | _C.GuardError):
        return Result(Outcome.refused, call, str(error), inputs)
    if isinstance(error, Mismatch):
        return Result(Outcome.wrong, call, str(error), inputs)
    trace = "".join(traceback.format_tb(error.__traceback__, limit=-2))
    return Result(Outcome.crashed, call, f"{type(error).__name__}: {error}\n{trace}", inputs)


def judge(check, call, inputs=""):
    """`check` raises, or returns a remark or None."""
    try:
        return Result(Outcome.right, call, check() or "", inputs)
    except Exception as error:
        return failure(error, call, inputs)


def describe(value):
    """A tensor's type and shape. Anything else is itself."""
    if not isinstance(value, torch.Tensor):
        return repr(value)
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"


def require_same_forms(found, expected):
    """Both are dicts of tensors and plain values."""
    if found.keys() != expected.keys():
        raise Mismatch(f"Only one side has {sorted(found.keys() ^ expected.keys())}.")
    for name, value in expected.items():
        form = describe if isinstance(value, torch.Tensor) else type
        if form(found[name]) != form(value):
            raise Mismatch(f"`{name}` is {describe(found[name])}, and not {describe(value)}.")


def require_same(found, expected, tolerance=lambda name: {}, references=()):
    """`tolerance` gives options for `assert_close`, whose own are the default.

    Sums in another order round differently. The functions in `references` show how much that
    matters: they give eager's results for `widened` or `nudged` inputs. A tensor outside the
    tolerance still passes if it is at most 4 times as far from one of those as eager's own is.
    The remark says so.
    """
    require_same_forms(found, expected)
    remark = None
    for name, value in expected.items():
        if value is None or isinstance(value, str):
            if found[name] != value:
                raise Mismatch(f"`{name}` is {found[name]!r}, and not {value!r}.")
            continue
        try:
            torch.testing.assert_close(found[name], value, equal_nan=True, **tolerance(name))
        except AssertionError as error:
            others = (reference().get(name) for reference in references)
            if not any(_is_as_accurate(found[name], value, other) for other in others):
                raise Mismatch(f"`{name}`: {' '.join(str(error).split())}") from None
            remark = "within eager's own rounding error"
    return remark


def _is_as_accurate(found, expected, exact):
    if not torch.is_tensor(exact) or exact.shape != found.shape or not found.is_floating_point():
        return False
    return bool((found - exact).abs().max() <= 4 * (expected - exact).abs().max() < torch.inf)


def widened(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.double() if is_float else value


def nudged(tensor):
    """With every element changed in its last bit."""
    return tensor.nextafter(2 * tensor) if tensor.is_floating_point() else tensor

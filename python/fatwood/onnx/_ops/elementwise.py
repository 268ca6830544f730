"""Arithmetic, comparisons, casts and activations."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx import _tensors, _values
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.registry import Folding, Value, choose, op

_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_TOP_BIT = -(2**63)


def _unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    op(name, Folding.COMPUTES)(lambda x: function(x))


for _name in "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p".split():  # noqa: SIM905
    _unary(_name, getattr(torch, _name.lower()))
for _name in "Abs IsNaN Neg Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    _unary(_name, getattr(torch, _name.lower()))
_unary("HardSwish", functional.hardswish)
_unary("Mish", functional.mish)
_unary("Not", torch.logical_not)
_unary("Sign", lambda x: torch.where(x.isnan(), x, x.sign()))
_unary("Softplus", functional.softplus)


def _as_signed(function: Callable[..., Tensor], inputs: tuple[Tensor, ...], bits64: str) -> Tensor:
    """Torch has no arithmetic on the wide unsigned types.

    `bits64` tells whether int64 gives uint64's "same" bits, its "order" once the top bit is
    flipped, or "neither".
    """
    dtype = inputs[0].dtype
    if dtype not in _UNSIGNED:
        return function(*inputs)
    if dtype == torch.uint64 and bits64 == "neither":
        raise UnsupportedError("It is not supported on the type UINT64.")
    flip = _TOP_BIT if dtype == torch.uint64 and bits64 == "order" else 0
    result = function(*(each.long() ^ flip for each in inputs))
    return result if result.dtype == torch.bool else (result ^ flip).to(dtype)


def _number(value: Tensor, other: Tensor) -> Any:
    """A constant as a number, which needs no memory and no gradient."""
    is_plain = value.dim() <= other.dim() and other.is_floating_point()
    number = _values.scalar(value) if is_plain else None
    return value if number is None else number


def _divide(a: Tensor, b: Any) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _binary(name: str, function: Callable[[Any, Any], Tensor], bits64: str = "same") -> None:
    @op(name, Folding.COMPUTES)
    def translate(a: Tensor, b: Tensor) -> Tensor:
        if name in ("Add", "Mul") and _number(a, b) is not a:
            a, b = b, a
        return _as_signed(lambda x, y: function(x, _number(y, x)), (a, b), bits64)


_binary("Add", torch.add)
_binary("And", torch.logical_and)
_binary("BitwiseAnd", torch.bitwise_and)
_binary("BitwiseOr", torch.bitwise_or)
_binary("BitwiseXor", torch.bitwise_xor)
_binary("Div", _divide, "neither")
_binary("Equal", torch.eq)
_binary("Greater", torch.gt, "order")
_binary("GreaterOrEqual", torch.ge, "order")
_binary("Less", torch.lt, "order")
_binary("LessOrEqual", torch.le, "order")
_binary("Mul", torch.mul)
_binary("Or", torch.logical_or)
_binary("Sub", torch.sub)
_binary("Xor", torch.logical_xor)
_unary("BitwiseNot", lambda x: _as_signed(torch.bitwise_not, (x,), "same"))


def _variadic(name: str, function: Callable[[Any, Any], Tensor], bits64: str) -> None:
    op(name, Folding.COMPUTES)(
        lambda *xs: _as_signed(lambda *items: functools.reduce(function, items), xs, bits64)
    )


_variadic("Max", torch.maximum, "order")
_variadic("Min", torch.minimum, "order")
_variadic("Sum", operator.add, "same")


@op("Mean")
def _mean(*xs: Tensor) -> Tensor:
    return functools.reduce(torch.add, xs) / len(xs)


@op("Mod", Folding.COMPUTES)
def _mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    if fmod or not a.is_floating_point():
        return _as_signed(torch.fmod if fmod else torch.remainder, (a, b), "neither")
    return torch.remainder(a, b).copysign(b)


@op("Pow", Folding.COMPUTES)
def _pow(x: Tensor, y: Tensor) -> Tensor:
    exponent = _number(y, x)
    if exponent is not y or x.dtype == y.dtype:
        return x.pow(exponent)
    wide = torch.float64 if x.is_floating_point() or y.is_floating_point() else torch.int64
    return x.to(wide).pow(y.to(wide)).to(x.dtype)


@op("BitShift")
def _shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    bits, value, count = x.element_size() * 8, x.long(), y.long()
    safe = count.clamp(0, bits - 1)
    beyond: Any = 0
    if choose("direction", direction, {"LEFT": True, "RIGHT": False}):
        shifted = value.bitwise_left_shift(safe)
    elif x.dtype == torch.uint64:
        halved = value.bitwise_right_shift(1) & ~_TOP_BIT
        shifted = torch.where(safe == 0, value, halved.bitwise_right_shift((safe - 1).clamp(0)))
    else:
        shifted, beyond = value.bitwise_right_shift(safe), value.bitwise_right_shift(63)
    return torch.where(safe == count, shifted, beyond).to(x.dtype)


op("Where", Folding.COMPUTES)(lambda test, a, b: torch.where(test, a, b))


@op("IsInf", Folding.COMPUTES)
def _is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    x = x.float() if x.element_size() == 1 else x
    return (x.isposinf() & bool(detect_positive)) | (x.isneginf() & bool(detect_negative))


@op("Clip", Folding.COMPUTES, until=11)
def _clip_to_attributes(x: Tensor, *, min: float, max: float) -> Tensor:
    limits = torch.finfo(x.dtype)
    return x.clamp(min if min > limits.min else limits.min, max if max < limits.max else limits.max)


@op("Clip", Folding.COMPUTES)
def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else x.clamp_min(_number(low, x))
    return x if high is None else x.clamp_max(_number(high, x))


def convert(x: Tensor, dtype: torch.dtype, saturate: int) -> Tensor:
    if dtype.is_floating_point and dtype.itemsize == 1 and x.dtype != dtype:
        x = x.double() if x.dtype == torch.float64 else x.float()
        largest = torch.finfo(dtype).max
        if saturate:
            x = x.clamp(-largest, largest)
        elif dtype == torch.float8_e4m3fn:  # It has no infinity. Up to 464 still rounds to 448.
            x = torch.where(x.abs() > 464, torch.nan, x)
    return x.to(dtype)


@op("Cast", Folding.COMPUTES)
def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`round_mode` concerns only a type that is refused."""
    return convert(x, _tensors.dtype_of(to, "Its result"), saturate)


@op("CastLike")
def _cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Any:
    """The second input's type is always known, so a known first one stays known."""
    is_plain = like.dtype.itemsize > 1 and like.dtype not in _UNSIGNED
    if x.dtype == like.dtype:
        return x
    if _values.is_known(x) and _values.is_real(x) and is_plain:
        return _values.known(_values.numbers(x), x.shape, like.dtype)
    return convert(_values.tensor(x), like.dtype, saturate)


@op("BitCast")
def _bit_cast(x: Tensor, *, to: int) -> Tensor:
    return x.view(_tensors.dtype_of(to, "Its result"))


@op("Celu")
def _celu(x: Tensor, *, alpha: float) -> Tensor:
    return functional.celu(x, alpha)


@op("Elu")
def _elu(x: Tensor, *, alpha: float) -> Tensor:
    return functional.elu(x, alpha)


@op("Gelu")
def _gelu(x: Tensor, *, approximate: str) -> Tensor:
    return functional.gelu(x, approximate=approximate)


@op("HardSigmoid")
def _hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@op("PRelu")
def _parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return x if x.dtype in _UNSIGNED else torch.where(x < 0, x * slope, x)


@op("LeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return functional.leaky_relu(x, alpha)

"""Quantized ops, in floating point. The pass `pack_integers` then gives them integer kernels."""

from typing import Any

import torch
from torch import Tensor

from fatwood import _C  # noqa: F401 - It defines the ops.
from fatwood.onnx import _tensors
from fatwood.onnx._ops.convolution import Ints, convolve
from fatwood.onnx._ops.elementwise import convert
from fatwood.onnx._ops.registry import op, positive

_BYTES = (torch.int8, torch.uint8)
_EXACT_TERMS = 256  # Float32 holds every sum of that many products of two bytes.

torch.library.register_fake(
    "fatwood::quantize", lambda x, _, zero: torch.empty_like(x, dtype=zero.dtype)
)
torch.library.register_fake(
    "fatwood::quantize_dynamically",
    lambda x: (
        torch.empty_like(x, dtype=torch.uint8),
        x.new_empty(()),
        x.new_empty((), dtype=torch.uint8),
    ),
)


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, for the whole tensor, for each slice or for each block."""
    if block_size:
        return values.index_select(axis, torch.arange(x.size(axis)) // block_size)
    if values.numel() == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (x.dim() - positive(axis, x.dim()) - 1))


def _round(x: Tensor, zero: Tensor | int, dtype: torch.dtype) -> Tensor:
    return (
        (x.double().round() + zero).clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)
    )


@op("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = _tensors.dtype_of(output_dtype or 2, "Its result") if zero is None else zero.dtype
    working = _tensors.dtype_of(precision) if precision else scale.dtype
    if working == torch.float32 and dtype in _BYTES and scale.numel() == 1 and not block_size:
        zero = x.new_zeros((), dtype=dtype) if zero is None else zero
        made: Tensor = torch.ops.fatwood.quantize(x.detach().float(), scale.detach().float(), zero)
        return made
    y = x.to(working) / _spread(scale, x, axis, block_size).to(working)
    shift = 0 if zero is None else _spread(zero.float(), x, axis, block_size)
    return (
        convert(y + shift, dtype, saturate) if dtype.is_floating_point else _round(y, shift, dtype)
    )


@op("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = x.float() if zero is None else x.float() - _spread(zero.float(), x, axis, block_size)
    dtype = _tensors.dtype_of(output_dtype) if output_dtype else scale.dtype
    return (y * _spread(scale.float(), x, axis, block_size)).to(dtype)


@op("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, ...]:
    return tuple(torch.ops.fatwood.quantize_dynamically(x.detach()))


def _requantized(y: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    """In float32, as onnxruntime does it."""
    return quantize(y * factor.float(), torch.ones(()), zero)


def _centred(
    x: Tensor, zero: Tensor | None, axis: int, dtype: torch.dtype = torch.float64
) -> Tensor:
    """float64 holds every sum of such products exactly."""
    if zero is None:
        return x.to(dtype)
    return x.to(dtype) - (zero if zero.dim() > 1 else _spread(zero, x, axis)).to(dtype)


@op("MatMulInteger")
def integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return (_centred(a, a_zero, -2) @ _centred(b, b_zero, -1)).int()


def scaled_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = (integer_product(a, b, a_zero, b_zero) * (a_scale * b_scale).float()).to(a_scale.dtype)
    return y if bias is None else y + bias


@op("QLinearMatMul")
def _quantized_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    rows = a_scale if a_scale.dim() > 1 else _spread(a_scale, a, -2)
    if zero.numel() == 1 and all(x.dtype in _BYTES for x in (a, b, zero)):
        sums = integer_product(a, b, a_zero, b_zero).float()
        return _requantized(sums, rows * b_scale / scale, zero)
    y = _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)
    y = y * (rows * b_scale / scale).double()
    if zero.is_floating_point():
        return convert(y + zero.double(), zero.dtype, True)
    return _round(y, zero, zero.dtype)


@op("ConvInteger")
def _integer_convolution(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    dtype = torch.float32 if x.is_cpu and w.numel() <= _EXACT_TERMS * len(w) else torch.float64
    x, w = _centred(x, x_zero, 1, dtype), _centred(w, w_zero, 0, dtype)
    sums = convolve(
        x, w, auto_pad=auto_pad, group=group, dilations=dilations, pads=pads, strides=strides
    )
    return sums.round().int()  # A kernel need not take them term by term.


@op("QLinearConv")
def _quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    window: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    y = _integer_convolution(x, w, x_zero, w_zero, auto_pad=auto_pad, group=group, **window)
    y = y.float() if bias is None else y.float() + _spread(bias.float(), y, 1)
    return _requantized(y, _spread(x_scale * w_scale / scale, y, 1), zero)

"""onnxruntime's own quantized ops. They are written with the standard's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.convolution import Ints, average_pool
from fatwood.onnx._ops.fused import plus
from fatwood.onnx._ops.quantization import (
    dequantize,
    integer_product,
    quantize,
    quantize_dynamically,
    scaled_product,
)
from fatwood.onnx._ops.registry import op, translation_of

op("com.microsoft.DequantizeLinear")(dequantize)
op("com.microsoft.MatMulIntegerToFloat")(scaled_product)
op("com.microsoft.QuantizeLinear")(quantize)


@op("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_product(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = quantize_dynamically(a)
    return scaled_product(a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _like(x: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """Quantizes `y` to the type of `x`."""
    return quantize(y, scale, x.new_zeros(()) if zero is None else zero)


def _binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @op(f"com.microsoft.{name}")
    def translate(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        y = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return _like(a, y, scale, zero)


_binary("QLinearAdd", torch.add)
_binary("QLinearMul", torch.mul)


def _through(function: Callable[[Tensor], Tensor], x: Tensor, *settings: Any) -> Tensor:
    """The settings are the scale and the zero point of `x`, and then of the result."""
    return _like(x, function(dequantize(x, *settings[:2])), *settings[2:])


op("com.microsoft.QLinearSigmoid")(lambda *inputs: _through(torch.sigmoid, *inputs))


@op("com.microsoft.QLinearLeakyRelu")
def _leaky_relu(*inputs: Tensor, alpha: float = 0.01) -> Tensor:
    return _through(lambda x: functional.leaky_relu(x, alpha), *inputs)


@op("com.microsoft.QLinearSoftmax")
def _softmax(*inputs: Tensor, opset: int, axis: int = -1) -> Tensor:
    if opset < 13:
        return _through(lambda x: x.flatten(axis).softmax(-1).reshape(x.shape), *inputs)
    return _through(lambda x: x.softmax(axis), *inputs)


@op("com.microsoft.QLinearGlobalAveragePool")
def _global_average_pool(*inputs: Tensor, channels_last: int = 0) -> Tensor:
    axes = [axis - channels_last for axis in range(2, inputs[0].dim())]
    return _through(lambda x: x.mean(axes, True), *inputs)


@op("com.microsoft.QLinearAveragePool")
def _average_pool(
    *inputs: Tensor,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    channels = -1 if channels_last else 1

    def pool(x: Tensor) -> Any:
        return average_pool(
            x.movedim(channels, 1),
            auto_pad=auto_pad,
            kernel_shape=kernel_shape,
            count_include_pad=count_include_pad,
            ceil_mode=ceil_mode,
            pads=pads,
            strides=strides,
        ).movedim(1, channels)

    return _through(pool, *inputs)


@op("com.microsoft.QLinearConcat")
def _concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return quantize(torch.cat(parts, axis), scale, zero)


@op("com.microsoft.QLinearWhere")
def _where(condition: Tensor, *inputs: Tensor) -> Tensor:
    y = torch.where(condition, dequantize(*inputs[:3]), dequantize(*inputs[3:6]))
    return quantize(y, *inputs[6:])


@op("com.microsoft.QGemm")
def _gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = integer_product(a.t() if transA else a, b.t() if transB else b, a_zero, b_zero)
    y = plus(sums, bias) * (a_scale * b_scale * alpha)
    return y if scale is None else _like(a, y, scale, zero)


@op("com.microsoft.DynamicQuantizeLSTM")
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    *inputs: Tensor,
    hidden_size: int,
    direction: str = "forward",
    input_forget: int = 0,
    activations: list[str] | None = None,
    clip: float | None = None,
) -> Any:
    """onnxruntime also rounds the state, in a way that depends on its threads. This does not."""

    def restored(weight: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        shape = (weight.size(0), -1, 1)
        return (weight.mT.float() - zero.reshape(shape)) * scale.reshape(shape)

    plain = translation_of("LSTM", 22)
    assert plain
    return plain.function(
        dequantize(*quantize_dynamically(x)),
        restored(w, *inputs[5:7]),
        restored(r, *inputs[7:9]),
        *inputs[:5],
        hidden_size=hidden_size,
        direction=direction,
        input_forget=input_forget,
        activations=activations,
        clip=clip,
    )


def _unpacked(packed: Tensor, rows: int, bits: int) -> Tensor:
    """Each byte holds its first number in its lowest bits."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    return (packed.reshape(rows, -1, 1).bitwise_right_shift(shifts) & ((1 << bits) - 1)).flatten(1)


@op("com.microsoft.MatMulNBits")
def _narrow_product(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Tensor:
    """`accuracy_level` is the least precision that will do."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"Its weights have {bits} bits, and 2, 4 and 8 are supported.")
    groups = torch.arange(K) // block_size if groups is None else groups[:K]
    centres: Any = 2 ** (bits - 1)
    if zeros is not None:
        zeros = _unpacked(zeros, N, bits) if zeros.dtype == torch.uint8 else zeros.reshape(N, -1)
        centres = zeros.index_select(1, groups)
    weight = _unpacked(b, N, bits)[:, :K].to(a.dtype) - centres
    return functional.linear(a, weight * scales.reshape(N, -1).index_select(1, groups), bias)

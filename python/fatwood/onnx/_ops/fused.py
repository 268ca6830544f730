"""The layers that onnxruntime's optimizer makes of several nodes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx import _tensors
from fatwood.onnx._ops.convolution import Ints, convolve
from fatwood.onnx._ops.layers import gemm, layer_norm
from fatwood.onnx._ops.registry import choose, op, positive

_ACTIVATIONS: dict[str, Any] = {
    "Clip": torch.clamp,
    "Elu": lambda x, alpha=1: functional.elu(x, alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": lambda x, *_: functional.hardswish(x),
    "LeakyRelu": functional.leaky_relu,
    "Relu": torch.relu,
    "Selu": lambda x, alpha=1.67326319, gamma=1.05070102: functional.elu(x, alpha) * gamma,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Tanh": torch.tanh,
    "ThresholdedRelu": lambda x, alpha=1: torch.where(x > alpha, x, 0),
}


def _activate(x: Tensor, name: str, settings: Sequence[float]) -> Any:
    return choose("activation", name, _ACTIVATIONS)(x, *settings) if name else x


def plus(x: Tensor, *terms: Tensor | None) -> Tensor:
    for term in terms:
        x = x if term is None else x + term
    return x


@op("com.microsoft.FusedConv")
def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    window = {"dilations": dilations, "pads": pads, "strides": strides}
    y = convolve(x, weight, bias, auto_pad=auto_pad, group=group, **window)
    return _activate(plus(y, residual), activation, activation_params)


@op("com.microsoft.FusedGemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Any:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = (activation_alpha, activation_beta, activation_gamma)
    return _activate(y, activation, [number for number in given if number is not None])


@op("com.microsoft.FusedMatMul")
@op("com.microsoft.TransposeMatMul")
def _product(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def turned(x: Tensor, batches: int, matrices: int) -> Tensor:
        x = x.movedim(0, -2) if batches else x
        return x.mT if matrices and x.dim() > 1 else x

    y = turned(a, transBatchA, transA) @ turned(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


@op("com.microsoft.BiasGelu")
@op("com.microsoft.Gelu")
def _gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.gelu(plus(x, bias))


@op("com.microsoft.FastGelu")
def _fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.gelu(plus(x, bias), approximate="tanh")


@op("com.microsoft.QuickGelu")
def _quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * (x * alpha).sigmoid()


@op("SimplifiedLayerNormalization")
def _rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    axes = list(range(positive(axis, x.dim()), x.dim()))
    factor = ((wide * wide).mean(axes, True) + epsilon).rsqrt()
    return (wide * factor * scale).to(scale.dtype), factor.to(_tensors.dtype_of(stash_type))


@op("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = plus(x, skip, bias)
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


@op("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = plus(x, skip, bias)
    y, factor = _rms_norm(total, scale, epsilon=epsilon)
    return y, torch.zeros_like(factor), factor, total


@op("com.microsoft.EmbedLayerNormalization")
def _embed(
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    positions = torch.arange(tokens.size(1)) if positions is None else positions
    total = functional.embedding(tokens, token_table)
    total = total + functional.embedding(positions, position_table)
    if segments is not None and segment_table is not None:
        total = total + functional.embedding(segments, segment_table)
    lengths = tokens.new_zeros(tokens.size(0)) if mask is None else (mask == 1).sum(1)
    return layer_norm(total, scale, shift, epsilon=epsilon)[0], lengths.int(), total

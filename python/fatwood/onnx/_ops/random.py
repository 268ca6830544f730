"""Random ops. They draw from the program's generator, and a node's own `seed` has no effect."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx import _tensors, _values
from fatwood.onnx._ops.registry import Call, Value, op


@op("Dropout")
def _dropout(
    x: Tensor, ratio: Value = 0.5, training_mode: Value = None, *, call: Call, seed: int = 0
) -> tuple[Tensor, Tensor]:
    kept = torch.ones_like(x, dtype=torch.bool if call.opset >= 10 else x.dtype)
    if call.training is False or training_mode is None or not call.fixed(training_mode)[0]:
        return x, kept
    rate: Any = 0.5 if ratio is None else ratio
    if _values.is_real(rate):
        rate = _values.scalar(rate)
    if isinstance(rate, float) and not call.wants(1):
        return functional.dropout(x, rate), kept
    kept = torch.rand(x.shape) >= rate
    return (x * kept / (1 - rate)).to(x.dtype), kept


def _type(code: int | None, like: Tensor) -> torch.dtype:
    return _tensors.dtype_of(code, "Its result") if code else like.dtype


@op("RandomNormal")
def _normal(*, shape: list[int], dtype: int, mean: float, scale: float, seed: float = 0) -> Tensor:
    return torch.randn(shape, dtype=_tensors.dtype_of(dtype)) * scale + mean


@op("RandomNormalLike")
def _normal_like(
    x: Tensor, *, mean: float, scale: float, dtype: int | None = None, seed: float = 0
) -> Tensor:
    return torch.randn(x.shape, dtype=_type(dtype, x)) * scale + mean


@op("RandomUniform")
def _uniform(*, shape: list[int], dtype: int, low: float, high: float, seed: float = 0) -> Tensor:
    return torch.rand(shape, dtype=_tensors.dtype_of(dtype)) * (high - low) + low


@op("RandomUniformLike")
def _uniform_like(
    x: Tensor, *, low: float, high: float, dtype: int | None = None, seed: float = 0
) -> Tensor:
    return torch.rand(x.shape, dtype=_type(dtype, x)) * (high - low) + low


@op("Bernoulli")
def _bernoulli(x: Tensor, *, dtype: int | None = None, seed: float = 0) -> Tensor:
    return torch.bernoulli(x).to(_type(dtype, x))


@op("Multinomial")
def _multinomial(x: Tensor, *, dtype: int, sample_size: int, seed: float = 0) -> Tensor:
    return x.softmax(1).multinomial(sample_size, True).to(_tensors.dtype_of(dtype))

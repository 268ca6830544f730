"""Random ops. Without a `seed`, they draw from torch's generator."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx import _tensors, _values
from fatwood.onnx._ops.registry import Call, Value, op

Seed = float | None


def _rand(shape: Sequence[Any], dtype: torch.dtype, seed: Seed, call: Call) -> Tensor:
    if seed is None:
        return torch.rand(shape, dtype=dtype)
    return call.uniform(seed, shape).clamp_max(1 - torch.finfo(dtype).eps / 2).to(dtype)


def _randn(shape: Sequence[Any], dtype: torch.dtype, seed: Seed, call: Call) -> Tensor:
    if seed is None:
        return torch.randn(shape, dtype=dtype)
    return ((call.uniform(seed, shape) * 2 - 1).erfinv() * math.sqrt(2)).to(dtype)


@op("Dropout")
def _dropout(
    x: Tensor, ratio: Value = 0.5, training_mode: Value = None, *, call: Call, seed: Seed = None
) -> tuple[Tensor, Tensor]:
    kept = torch.ones_like(x, dtype=torch.bool if call.opset >= 10 else x.dtype)
    if call.training is False or training_mode is None or not call.fixed(training_mode)[0]:
        return x, kept
    rate: Any = 0.5 if ratio is None else ratio
    if _values.is_real(rate):
        rate = _values.scalar(rate)
    if isinstance(rate, float) and seed is None and not call.wants(1):
        return functional.dropout(x, rate), kept
    kept = _rand(x.shape, torch.float32, seed, call) >= rate
    return (x * kept / (1 - rate)).to(x.dtype), kept


def _type(code: int | None, like: Tensor) -> torch.dtype:
    return _tensors.dtype_of(code, "Its result") if code else like.dtype


@op("RandomNormal")
def _normal(
    *, shape: list[int], dtype: int, mean: float, scale: float, call: Call, seed: Seed = None
) -> Tensor:
    return _randn(shape, _tensors.dtype_of(dtype), seed, call) * scale + mean


@op("RandomNormalLike")
def _normal_like(
    x: Tensor, *, mean: float, scale: float, call: Call, dtype: int | None = None, seed: Seed = None
) -> Tensor:
    return _randn(x.shape, _type(dtype, x), seed, call) * scale + mean


@op("RandomUniform")
def _uniform(
    *, shape: list[int], dtype: int, low: float, high: float, call: Call, seed: Seed = None
) -> Tensor:
    return _rand(shape, _tensors.dtype_of(dtype), seed, call) * (high - low) + low


@op("RandomUniformLike")
def _uniform_like(
    x: Tensor, *, low: float, high: float, call: Call, dtype: int | None = None, seed: Seed = None
) -> Tensor:
    return _rand(x.shape, _type(dtype, x), seed, call) * (high - low) + low


@op("Bernoulli")
def _bernoulli(x: Tensor, *, call: Call, dtype: int | None = None, seed: Seed = None) -> Tensor:
    drawn = torch.bernoulli(x) if seed is None else call.uniform(seed, x.shape) < x
    return drawn.to(_type(dtype, x))


@op("Multinomial")
def _multinomial(
    x: Tensor, *, dtype: int, sample_size: int, call: Call, seed: Seed = None
) -> Tensor:
    if seed is None:
        return x.softmax(1).multinomial(sample_size, True).to(_tensors.dtype_of(dtype))
    totals = x.double().softmax(1).cumsum(1)
    drawn = torch.searchsorted(totals, call.uniform(seed, [x.size(0), sample_size]))
    return drawn.to(_tensors.dtype_of(dtype))

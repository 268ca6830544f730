"""onnxruntime's ops for attention."""

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import symbolic
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.fused import plus
from fatwood.onnx._ops.quantization import scaled_product
from fatwood.onnx._ops.registry import op


def _heads(x: Tensor, count: int) -> Tensor:
    """From [batch, length, width], unless it has its heads already."""
    return x if x.dim() == 4 else x.unflatten(2, (count, -1)).transpose(1, 2)


def _visible(mask: Tensor, keys: Tensor) -> Tensor:
    """The mask has flags for each key or each pair, or each row's end and then maybe its start."""
    if mask.dim() > 3:
        raise UnsupportedError("Its mask has 4 dimensions, and 1 to 3 are supported.")
    if mask.dim() > 1:
        return (mask[:, None, None] if mask.dim() == 2 else mask[:, None]) > 0
    batch, places = keys.size(0), torch.arange(keys.size(2))
    if mask.size(0) == batch:
        return places < mask[:, None, None, None]
    symbolic.require(mask.size(0) == 2 * batch)
    ends, starts = mask.reshape(2, batch, 1, 1, 1).unbind()
    return (places < ends) & (places >= starts)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    hidden_score: float,
    scale: float,
    is_causal: int,
) -> Tensor:
    if mask is not None:
        bias = plus(torch.where(_visible(mask, k), 0, hidden_score).to(q.dtype), bias)
    if is_causal:
        ahead = torch.arange(k.size(2)) - torch.arange(q.size(2))[:, None] > k.size(2) - q.size(2)
        bias = plus(torch.where(ahead, -torch.inf, 0).to(q.dtype), bias)
    y = functional.scaled_dot_product_attention(q, k, v, bias, scale=scale or None)
    return y.transpose(1, 2).flatten(2)


def _project(
    packed: Tensor, heads: int, widths: list[int] | None, past: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    parts = packed.split_with_sizes(widths or [packed.size(2) // 3] * 3, 2)
    q, k, v = (_heads(part, heads) for part in parts)
    return (
        (q, k, v) if past is None else (q, torch.cat([past[0], k], 2), torch.cat([past[1], v], 2))
    )


def _refuse_if_set(**attributes: int) -> None:
    for name in filter(attributes.get, attributes):
        raise UnsupportedError(f"Its attribute `{name}` is not supported.")


@op("com.microsoft.Attention")
def _attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10_000,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    _refuse_if_set(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    q, k, v = _project(functional.linear(x, weight.t(), bias), num_heads, qkv_hidden_sizes, past)
    y = _attend(q, k, v, mask, score_bias, mask_filter_value, scale, unidirectional)
    return (y, torch.stack([k, v])) if k.size(3) == v.size(3) else (y,)


@op("com.microsoft.QAttention")
def _quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10_000,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    packed = scaled_product(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    q, k, v = _project(packed, num_heads, None, past)
    y = _attend(q, k, v, mask, None, mask_filter_value, scale, unidirectional)
    return y, torch.stack([k, v])


@op("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10_000,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    if k is None or v is None:
        raise UnsupportedError("Packed inputs are not supported. Give queries, keys and values.")
    if bias is not None:  # Keys and values that have their heads have had theirs added.
        width = q.size(2)
        q = q + bias[:width]
        k, v = (k, v) if k.dim() == 4 else (k + bias[width : 2 * width], v + bias[2 * width :])
    q, k, v = (_heads(x, num_heads) for x in (q, k, v))
    if past_keys is not None and past_values is not None:
        k, v = torch.cat([past_keys, k], 2), torch.cat([past_values, v], 2)
    return _attend(q, k, v, mask, score_bias, mask_filter_value, scale, unidirectional), k, v

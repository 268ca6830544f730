"""Attention with dropout on the CPU, where torch's own holds all the scores.

It is traced as one op with a key. That op has the mask that the dropout pass would give torch's
ops, so the results are the same but for rounding where a call is left to those.
"""

import contextlib
import contextvars
import math
import typing
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend

from fatwood import _C  # noqa: F401 - It defines the ops.
from fatwood._capture.layers import precision
from fatwood._graph import masks
from fatwood._internals import eager

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_plain = functional.scaled_dot_product_attention
_forward = torch.ops.fatwood.fused_attention.default
_backward = torch.ops.fatwood.fused_attention_backward.default

_give_up = contextvars.ContextVar[Callable[[], None] | None]("give_up", default=None)


@contextlib.contextmanager
def fused(give_up: Callable[[], None] | None) -> Iterator[None]:
    """`give_up` starts the trace again with torch's attention. Without it, nothing is fused."""
    token = _give_up.set(give_up)
    try:
        yield
    finally:
        _give_up.reset(token)


def _like_gradient(tensor: Tensor) -> Tensor:
    batch, heads, rows, width = tensor.shape
    return tensor.new_empty(batch, rows, heads, width).transpose(1, 2)


torch.library.register_fake(
    _forward,
    lambda query, *_: (query.new_empty(query.shape), query.new_empty(query.shape[:3]).float()),
)
torch.library.register_fake(_backward, lambda _, *given: tuple(map(_like_gradient, given[:3])))


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, settings: Any, *tensors: Any) -> Tensor:
        query, key, value, mask = tensors
        (dropout_p, is_causal, scale), seed = settings, masks.new_key()
        output, totals = _forward(query, key, value, dropout_p, is_causal, mask, scale, seed)
        context.settings, context.give_up = settings, _give_up.get()
        context.save_for_backward(query, key, value, totals, mask, seed)
        return typing.cast(Tensor, output)

    @staticmethod
    def backward(context: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # For a second derivative, which only torch's ops have.
            context.give_up()
        *given, totals, mask, seed = context.saved_tensors
        dropout_p, is_causal, scale = context.settings
        return (
            None,
            *_backward(*seeds, *given, totals, dropout_p, is_causal, mask, scale, seed),
            None,
        )


def _fits(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> bool:
    types = {precision.lowered_type(tensor) or tensor.dtype for tensor in (query, key, value)}
    return bool(
        len(types) == 1
        and types.issubset(_TYPES)
        and query.dim() == key.dim() == 4
        and key.shape == value.shape
        and (key.size(0), key.size(3)) == (query.size(0), query.size(3))
        and key.size(1) > 0
        and (query.size(1) % key.size(1) == 0 if enable_gqa else query.size(1) == key.size(1))
    )


def _takes_mask(mask: Tensor, query: Tensor, key: Tensor) -> bool:
    scores = (*query.shape[:3], key.size(2))
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    return (
        not (mask.requires_grad and torch.is_grad_enabled())
        and mask.dtype in (torch.bool, torch.float32, query.dtype)
        and 2 <= mask.dim() <= 4
        and all((isinstance(own, int) and own == 1) or own == size for own, size in pairs)
    )


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = [tensor for tensor in (query, key, value, attn_mask) if tensor is not None]
    if not (
        _give_up.get()
        and isinstance(dropout_p, float)
        and 0 < dropout_p < 1
        and isinstance(scale, int | float | None)
        and eager.ATTENTION_IS_ENABLED[SDPBackend.FLASH_ATTENTION]()
        and not eager.in_functorch_transform()
        and not any(map(eager.is_wrapper_subclass, tensors))
        and _fits(query, key, value, enable_gqa)
        and (attn_mask is None or (not is_causal and _takes_mask(attn_mask, query, key)))
    ):
        return NotImplemented
    query, key, value, *mask = (x.to(precision.lowered_type(x) or x.dtype) for x in tensors)
    if mask and mask[0].dtype == torch.bool:
        mask = [torch.where(mask[0], query.new_zeros(()), -math.inf)]
    settings = (dropout_p, bool(is_causal), scale)
    return _Call.apply(settings, query, key, value, mask[0] if mask else None)


def within_function(*args: Any, **kwargs: Any) -> Any:
    """For multi_head_attention_forward, inside which the tracer sees no function."""
    is_seen = torch.overrides.has_torch_function(args[:1] or (kwargs.get("query"),))
    result = NotImplemented if is_seen else _attention(*args, **kwargs)
    return _plain(*args, **kwargs) if result is NotImplemented else result


SUBSTITUTES: dict[Any, Callable[..., Any]] = {_plain: _attention}

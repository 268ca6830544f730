"""Dropout's masks as docs/formats.md defines them, in numpy."""

import math
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

_plain_dropout, _plain_attention = functional.dropout, functional.scaled_dot_product_attention


def threefry(key, counters, rounds=13):
    """The two words of each counter."""
    low, high = key % 2**32, key % 2**64 >> 32
    schedule = np.array([low, high, low ^ high ^ 0x1BD11BDA], np.uint32)
    counters = np.array(counters, np.uint64)
    a, b = (
        counters.astype(np.uint32) + schedule[0],
        (counters >> 32).astype(np.uint32) + schedule[1],
    )
    for number in range(rounds):
        turn = (13, 15, 26, 6, 17, 29, 16, 24)[number % 8]
        a += b
        b = (b << turn | b >> 32 - turn) ^ a
        if number % 4 == 3:
            done = number // 4 + 1
            a, b = a + schedule[done % 3], b + schedule[(done + 1) % 3] + done
    return a, b


def mask(key, chance, shape):
    count = math.prod(shape)
    words = np.stack(threefry(int(key), np.arange((count + 1) // 2)), 1).ravel()[:count]
    return torch.from_numpy(words >> 1 < int(chance * 2**31)).view(shape)


def drawn(chance, shape):
    """With the next key of torch's generator."""
    return mask(torch.randint(2**63 - 1, ()), chance, shape)


def dropout(x, p=0.5, training=True, inplace=False):
    if not (training and 0 < p < 1 and x.is_cpu and x.numel()):
        return _plain_dropout(x, p, training, inplace)
    gains = drawn(1 - p, x.shape).to(x.dtype) / (1 - p)
    return x.mul_(gains) if inplace else x * gains


def attention(q, k, v, gains, bias=None, is_causal=False, scale=None):
    """In float64. A row that sees nothing gives zeros."""
    q, k, v = (x.double().repeat_interleave(q.size(1) // x.size(1), 1) for x in (q, k, v))
    scores = q @ k.mT * (q.size(3) ** -0.5 if scale is None else scale)
    scores = scores if bias is None else scores + bias
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1) > 0, -math.inf)
    is_blind = scores.isneginf().all(-1, keepdim=True)
    return (scores.masked_fill(is_blind, 0).softmax(-1) * ~is_blind * gains) @ v


def _dropping_attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, **rest):
    if not (dropout_p and query.is_cpu):
        return _plain_attention(query, key, value, attn_mask, dropout_p, is_causal, **rest)
    gains = drawn(1 - dropout_p, (*query.shape[:3], key.size(2))).double() / (1 - dropout_p)
    is_boolean = attn_mask is not None and attn_mask.dtype == torch.bool
    bias = attn_mask.double().log() if is_boolean else attn_mask
    return attention(query, key, value, gains, bias, is_causal, rest.get("scale")).to(query.dtype)


def in_eager_torch():
    """Has dropout and attention draw as a program that was captured on the CPU does."""
    return mock.patch.multiple(
        functional, dropout=dropout, scaled_dot_product_attention=_dropping_attention
    )

"""The attention that a decoder is captured with, through transformers' own interface for that.

A model gives it each layer's queries and new keys, its scale and its window. So it needs to know
nothing of the model.
"""

import contextlib
import contextvars
import importlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fatwood import _C  # noqa: F401 - It defines the ops.
from fatwood._capture.errors import CaptureError

NAME = "fatwood_cache"

# What some models' attention takes, and this has no way to apply.
_UNKNOWN = {"s_aux": "sinks", "position_bias": "a bias for positions", "head_mask": "a head mask"}

torch.library.register_fake(
    "fatwood::next_positions", lambda held, tokens, _: held.new_empty(1, tokens.size(-1))
)
torch.library.register_fake(
    "fatwood::cached_attention",
    lambda query, _key, _value, _keys, values, *_: query.new_empty(
        1, query.size(2), query.size(1), values.size(2)
    ),
)


class Cache(torch.nn.Module):
    """Its buffers are a session's state. It adds those of a layer when it first meets that."""

    held: Tensor  # How many tokens.
    encoded: Tensor  # How many of the encoder's outputs.

    def __init__(self, length: int, device: torch.device) -> None:
        super().__init__()
        self.length = length
        self.windows: list[int] = []  # Of each layer that attends to the tokens. 0 is none.
        self._lengths: dict[str, int | None] = {}  # Of each buffer, if it is not `length`.
        for name in ("held", "encoded"):
            self.register_buffer(name, torch.zeros((), dtype=torch.int64, device=device))

    def resize(self, length: int) -> None:
        """For a capture, which reads no values."""
        self.length = length
        for name, own in self._lengths.items():
            old = self.get_buffer(name)
            self.register_buffer(name, old.new_empty(own or length, *old.shape[1:]))

    def of_layer(self, number: int, key: Tensor, value: Tensor, window: int | None) -> list[Tensor]:
        """With no window, the layer attends to the encoder's outputs."""
        names = [f"keys_{number}", f"values_{number}"]
        if names[0] not in self._lengths:
            self.windows += [] if window is None else [window]
            for name, like in zip(names, (key, value), strict=True):
                own = self._lengths[name] = like.size(2) if window is None else None
                shape = (own or self.length, like.size(1), like.size(3))
                self.register_buffer(name, like.new_zeros(shape, dtype=torch.float32))
        return list(map(self.get_buffer, names))


class _Pass:
    """One call of the decoder. While it encodes, only the encoder's keys and values matter."""

    def __init__(self, cache: Cache, encodes: bool) -> None:
        self._cache, self._encodes, self._layers = cache, encodes, 0

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, is_causal: bool, **given: Any
    ) -> Any:
        cache, window = self._cache, given.get("sliding_window") or 0
        caches = cache.of_layer(self._layers, key, value, window if is_causal else None)
        self._layers += 1
        if self._encodes:
            for own, new in [] if is_causal else zip(caches, (key, value), strict=True):
                own.copy_(new[0].transpose(0, 1))
            return query.new_zeros(1, query.size(2), query.size(1), value.size(3))
        scale = given.get("scaling")
        return torch.ops.fatwood.cached_attention(
            query.float(),
            *((key.float(), value.float()) if is_causal else (None, None)),
            *caches,
            cache.held if is_causal else cache.encoded,
            window,
            float(query.size(3) ** -0.5 if scale is None else scale),
            float(given.get("softcap") or 0),
        ).to(query.dtype)


_current = contextvars.ContextVar[_Pass | None]("decoder", default=None)


@contextlib.contextmanager
def using(cache: Cache, encodes: bool = False) -> Iterator[None]:
    """Outside it attention keeps nothing, as an encoder's should."""
    token = _current.set(_Pass(cache, encodes))
    try:
        yield
    finally:
        _current.reset(token)


def _attention(module: Any, *operands: Any, **given: Any) -> tuple[Tensor, None]:
    if (current := _current.get()) is None:
        plain = importlib.import_module("transformers").AttentionInterface()["sdpa"]
        return plain(module, *operands, **given)[0], None
    query, key, value, *rest = operands
    unknown = [text for name, text in _UNKNOWN.items() if given.get(name) is not None]
    unknown += ["a mask of its own"] * ((rest or [given.get("attention_mask")])[0] is not None)
    if unknown:
        raise CaptureError(f"Its attention has {unknown[0]}, which the cache cannot apply.")
    is_causal = given.pop("is_causal", None)
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    return current.attend(query, key, value, is_causal, **given), None


def register() -> None:
    importlib.import_module("transformers").AttentionInterface.register(NAME, _attention)

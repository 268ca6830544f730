"""A model of Hugging Face's as a module that takes new tokens alone."""

import copy
import inspect
import itertools
from typing import Any

import torch
from torch import Tensor

from fatwood._capture import weights
from fatwood._capture.errors import CaptureError
from fatwood._decoding import cache

_PROBE = (4, 1, 2)  # The tokens in each call of the check.
_LAYERS = ("full_attention", "sliding_attention")
_FIX = "Export it with fatwood.export, and give it all the tokens in each call."


def _copy_of(model: Any, attention: str, widens: bool = False) -> Any:
    """In eval mode. It shares the weights, unless it widens them."""
    shared: dict[int, Any] = {}
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        shared[id(tensor)] = tensor
        if widens and tensor.dtype in (torch.bfloat16, torch.float16):
            wide, is_parameter = tensor.detach().float(), isinstance(tensor, torch.nn.Parameter)
            shared[id(tensor)] = (
                torch.nn.Parameter(wide, tensor.requires_grad) if is_parameter else wide
            )
    made = copy.deepcopy(model, shared).eval()
    made.set_attn_implementation(attention)
    return made


class Decoder(torch.nn.Module):
    def __init__(self, model: Any, length: int, source: Tensor | None, widens: bool) -> None:
        """`source` is an input of its encoder, if it has one."""
        super().__init__()
        cache.register()
        self.model = _copy_of(model, cache.NAME, widens)
        self.cache = cache.Cache(min(sum(_PROBE), length), model.device)
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        takes = inspect.signature(inner.forward).parameters
        self._prefix = "" if source is None else "decoder_"
        self._options: dict[str, Any] = {"use_cache": False, "return_dict": True}
        self._options |= {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        self._encoded: tuple[torch.Size, torch.dtype] | None = None
        with torch.no_grad():
            self._check(source)
        self._check_window(length)
        self.cache.resize(length)

    def _logits(self, tokens: Tensor, encoded: Tensor | None, positions: Tensor) -> Tensor:
        given = {"input_ids": tokens, "position_ids": positions}
        named: dict[str, Any] = {self._prefix + name: value for name, value in given.items()}
        named |= {} if encoded is None else {"encoder_outputs": self._as_output(encoded)}
        logits: Tensor = self.model(**named, **self._options).logits
        return logits

    @staticmethod
    def _as_output(encoded: Tensor) -> Any:
        from transformers.modeling_outputs import BaseModelOutput

        return BaseModelOutput(last_hidden_state=encoded)

    def encode(self, source: Tensor) -> None:
        encoded = self.model.get_encoder()(source)[0]
        self._encoded = encoded.shape, encoded.dtype
        first = self.cache.held.new_zeros(1, 1)
        with cache.using(self.cache, encodes=True):
            self._logits(first, encoded, first)
        self.cache.held.zero_()
        self.cache.encoded.fill_(encoded.size(1))

    def decode(self, tokens: Tensor) -> Tensor:
        held, unread = self.cache.held, None
        if self._encoded:
            unread = held.new_zeros(1, 1, self._encoded[0][2], dtype=self._encoded[1])
        positions = torch.ops.fatwood.next_positions(held, tokens, self.cache.length)
        with cache.using(self.cache):
            logits = self._logits(tokens, unread, positions)
        held.add_(tokens.size(1))
        return logits[:, -1].float()

    def _check(self, source: Tensor | None) -> None:
        """A model may mix its tokens in other ways than attention, and would then be wrong."""
        config, device = self.model.config.get_text_config(decoder=True), self.model.device
        kinds = list(getattr(config, "layer_types", None) or ())
        for kind in set(kinds).difference(_LAYERS):
            raise CaptureError(
                f"The model has layers of the type {kind}, with no cache yet. {_FIX}"
            )
        tokens = (torch.arange(self.cache.length, device=device)[None] * 7 + 3) % config.vocab_size
        given = {self._prefix + "input_ids": tokens, "use_cache": False, "return_dict": True}
        plain = _copy_of(self.model, "eager")
        expected = plain(*[] if source is None else [source], **given).logits[0].float()
        try:
            if source is not None:
                self.encode(source)
            ends = [end for end in itertools.accumulate(_PROBE) if end < len(expected)]
            found = torch.cat([self.decode(part) for part in tokens.tensor_split(ends, 1)])
        except (CaptureError, KeyError, TypeError) as error:
            raise CaptureError(f"Cannot give the model a cache. {error} {_FIX}") from error
        expected = expected[[end - 1 for end in (*ends, len(expected))]]
        is_wide = all(weight.element_size() > 2 for weight in self.model.parameters())
        is_close = (found - expected).norm() <= (1e-3 if is_wide else 0.1) * expected.norm()
        windows = sum(map(bool, self.cache.windows))
        if not (self.cache.windows and is_close) or windows < kinds.count(_LAYERS[1]):
            raise CaptureError(
                "With a cache the model gives other logits. It may not use transformers' attention "
                f"interface, or not take position_ids. {_FIX}"
            )

    def _check_window(self, length: int) -> None:
        """A window that only the model's mask applies is too long for the check to show."""
        config = self.model.config.get_text_config(decoder=True)
        window = getattr(config, "sliding_window", None) or length
        is_known = getattr(config, "layer_types", None) or any(self.cache.windows)
        if window < length and not is_known:
            raise CaptureError(
                f"The model has a sliding window of {window} tokens, and does not give it to its "
                f"attention. Give a max_length of at most {window}."
            )

    def weights(self) -> list[weights.Weight]:
        """The model's have its own names, which an adapter's checkpoint has too."""
        state = weights.weights_of(self.cache)
        for weight in state:
            weight.role, weight.names = "state", [f"state/{weight.name}"]
        return [*weights.weights_of(self.model), *state]

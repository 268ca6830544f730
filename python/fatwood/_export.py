"""The ways to make a program from an nn.Module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from fatwood import _C, _precision
from fatwood._passes import Passes
from fatwood._passes.storage import Storage
from fatwood._program import Program

if TYPE_CHECKING:
    from fatwood._capture.weights import Weight

__all__ = ["Entry", "export", "export_decoder", "export_entries"]


@dataclass(frozen=True)
class Entry:
    """One entry point's examples, as `fatwood.export` takes them."""

    example_inputs: Any
    dynamic_shapes: Any = None
    example_kwargs: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class _Exporter:
    passes: Passes | None
    portable: bool
    precision: torch.dtype | None
    bits: int | None

    @classmethod
    def of(
        cls, passes: Passes | None, portable: bool, precision: Any, quantize: Any
    ) -> "_Exporter":
        return cls(
            passes, portable, _precision.narrow_type(precision), _precision.bits_of(quantize)
        )

    def program(
        self,
        model: torch.nn.Module,
        entries: Mapping[str, Entry],
        held: "list[Weight] | None" = None,
        notes: Mapping[str, Any] | None = None,
    ) -> Program:
        """An entry point with no name calls the model. One that is given `held` names its base."""
        # Importing torch's tracer takes a second.
        from fatwood._capture import adapters, examples, inference, weights

        given = [
            examples.Examples(
                model, x.example_inputs, x.example_kwargs, x.dynamic_shapes, None, name
            )
            for name, x in entries.items()
        ]
        has_base = held is not None or adapters.has_adapter(model)
        held = weights.weights_of(model) if held is None else held
        if has_base:
            adapters.freeze_base(model, held)
        storage = Storage(self.bits, adapters.base_of(model, held) if has_base else "")
        options = inference.Options(
            self.passes, self.portable, self.precision, storage, notes or {}
        )
        parts, devices = zip(
            *(inference.capture(model, held, x, options) for x in given), strict=True
        )
        return Program(parts[0] if len(parts) == 1 else _C.join_programs(parts), devices[0], False)


def export(
    model: torch.nn.Module,
    example_inputs: Any,
    dynamic_shapes: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    passes: Passes | None = None,
    portable: bool = False,
    precision: str | torch.dtype | None = None,
    quantize: str | None = None,
) -> Program:
    """Captures `model`, in its present mode and on its device, with a copy of its weights.

    `example_inputs` is a tuple of positional inputs, one tensor, or a dict of keyword inputs.
    `dynamic_shapes` is as in `torch.export`, so sizes are fixed unless it names them. With
    `portable`, the program holds only ops that the core runs without torch (docs/portable.md).
    A `precision` of "bfloat16" or "float16" computes as `torch.autocast` does. The weights of its
    products are stored in that type, and its outputs are float32. `quantize` is "int8" or "int4",
    for the weights of products, convolutions and embeddings (docs/quantization.md).
    """
    entries = {"": Entry(example_inputs, dynamic_shapes, example_kwargs)}
    return _Exporter.of(passes, portable, precision, quantize).program(model, entries)


def export_entries(
    model: torch.nn.Module,
    entries: Mapping[str, Entry],
    *,
    passes: Passes | None = None,
    portable: bool = False,
    precision: str | torch.dtype | None = None,
    quantize: str | None = None,
) -> Program:
    """Captures several methods of `model`, by their names, over one set of weights and buffers.

    A call of the program runs the first. `program.entry(name)` gives the others.
    """
    if not entries or not all(name and isinstance(x, Entry) for name, x in entries.items()):
        raise TypeError("`entries` must have a fatwood.Entry for the name of each method.")
    return _Exporter.of(passes, portable, precision, quantize).program(model, entries)


def export_decoder(
    model: torch.nn.Module,
    max_length: int,
    *,
    encoder_input: torch.Tensor | None = None,
    passes: Passes | None = None,
    portable: bool = False,
    precision: str | torch.dtype | None = None,
    quantize: str | None = None,
) -> Program:
    """Captures a causal language model of Hugging Face's, with its key-value cache as state.

    A session takes new tokens as int64 [1, n], up to `max_length` in all, and returns the last
    one's logits as float32 [1, vocabulary]. For an encoder-decoder, `encoder_input` is an example
    of what the entry point "encode" takes. The other arguments are as for `export`.
    """
    from fatwood._decoding.decoder import Decoder

    exporter, given = _Exporter.of(passes, portable, precision, quantize), model
    config: Any = getattr(given, "config", None)
    if not hasattr(config, "get_text_config") or not hasattr(model, "generate"):
        raise TypeError(
            f"The model is a {type(model).__name__}. Give one of transformers' with a language "
            "model's head, as AutoModelForCausalLM loads it."
        )
    if config.is_encoder_decoder != (encoder_input is not None):
        raise ValueError("Give encoder_input for a model with an encoder, and for no other.")
    text = config.get_text_config(decoder=True)
    most = getattr(text, "max_target_positions", getattr(text, "max_position_embeddings", None))
    if isinstance(max_length, bool) or not isinstance(max_length, int) or max_length < 2:
        raise ValueError(f"max_length is {max_length!r}, and must be a whole number of at least 2.")
    if isinstance(most, int) and 0 < most < max_length:
        raise ValueError(f"max_length is {max_length}, and the model has only {most} positions.")

    decoder = Decoder(model, max_length, encoder_input, bool(quantize) and not exporter.precision)
    tokens = decoder.cache.held.new_zeros(1, 2)
    entries = {"decode": Entry(tokens, [{1: torch.export.Dim("tokens", min=1)}])}
    entries |= {} if encoder_input is None else {"encode": Entry(encoder_input)}
    stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    notes = {
        "max_length": max_length,
        "model": config.name_or_path,
        "stops": [stops] if isinstance(stops, int) else list(stops or ()),
    }
    return exporter.program(decoder, entries, decoder.weights(), {"decoder": notes})

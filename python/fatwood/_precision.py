"""The arguments `precision` and `quantize`, of `export` and of `generate_artifacts`."""

import torch

from fatwood._graph.values import torch_name

_PRECISIONS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": None, "None": None}


def narrow_type(precision: str | torch.dtype | None) -> torch.dtype | None:
    """The type for `torch.autocast`, if any."""
    if torch_name(precision) not in _PRECISIONS:
        raise ValueError(f"The precision is {precision!r}. Use 'bfloat16', 'float16' or None.")
    return _PRECISIONS[torch_name(precision)]


def bits_of(quantize: str | None) -> int | None:
    if quantize not in (None, "int8", "int4"):
        raise ValueError(f"quantize is {quantize!r}. Use 'int8', 'int4' or None.")
    return int(quantize[3:]) if quantize else None

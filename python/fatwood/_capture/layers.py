"""Torch functions that are traced as something else, since their own C++ cannot be traced."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decompositions


def _lstm(input: Any, hx: Any, params: Any, has_biases: bool, *settings: Any) -> Any:
    """Uses oneDNN's layer where eager torch does. Elsewhere it unrolls the sequence."""
    if isinstance(hx, torch.Tensor):  # A packed sequence.
        return NotImplemented
    torchs: Any = decompositions
    projects = hx[0].size(2) != hx[1].size(2)
    is_fused = input.is_cpu and input.dtype == torch.float32 and not projects
    is_fused = is_fused and torch.backends.mkldnn.enabled and not torch.is_autocast_enabled("cpu")
    layer = torchs.mkldnn_one_layer_lstm if is_fused else torchs.one_layer_lstm
    grouped = torchs.gather_params(params, has_biases, projects)
    states = list(zip(*hx, strict=True))
    output, last = torchs._rnn_helper(input, states, grouped, has_biases, *settings, layer)
    return output, *(torch.stack(each) for each in zip(*last, strict=True))


# Each takes its function's arguments, and may return NotImplemented to leave the call as it is.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {torch.lstm: _lstm}

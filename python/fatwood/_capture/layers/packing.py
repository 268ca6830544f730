"""Packed sequences. How many rows and steps one has is found as the program runs."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from fatwood import _C  # noqa: F401 - It defines the ops.
from fatwood._internals import eager
from fatwood._internals.tracing import FakeTensor

_torchs_check = torch.nn.RNNBase.check_forward_args


def _packing_shapes(lengths: Tensor, steps: Any, batch: Any) -> tuple[Tensor, Tensor]:
    rows, longest = (torch.library.get_ctx().new_dynamic_size(min=1) for _ in range(2))
    return lengths.new_empty(rows), lengths.new_empty(longest)


def _unpacking_shapes(batch_sizes: Tensor, rows: Any, batch: Any) -> tuple[Tensor, Tensor]:
    return batch_sizes.new_empty(rows), batch_sizes.new_empty(batch)


torch.library.register_fake("fatwood::packing", _packing_shapes)
torch.library.register_fake("fatwood::unpacking", _unpacking_shapes)


def batch_of(batch_sizes: Tensor, state: Tensor | None = None) -> Any:
    """How many sequences there are. The ops check it against the first of `batch_sizes`."""
    known = vars(batch_sizes) if isinstance(batch_sizes, FakeTensor) else {}
    if "fatwood_batch" not in known:
        known["fatwood_batch"] = batch_sizes[0].item() if state is None else state.size(1)
        eager.check(known["fatwood_batch"] > 0)
    return known["fatwood_batch"]


def check_forward_args(layer: Any, input: Tensor, hidden: Tensor, batch_sizes: Any) -> None:
    """Stands for RNNBase's, which takes int() of the first of `batch_sizes`."""
    if not isinstance(batch_sizes, FakeTensor):
        return _torchs_check(layer, input, hidden, batch_sizes)
    layer.check_input(input, batch_sizes)


def lengths_from(sizes: Sequence[Any]) -> Tensor:
    """A tensor of numbers that may be symbolic. torch.tensor would fix them."""
    return torch.stack(
        [n if isinstance(n, Tensor) else torch.full((), n, dtype=torch.int64) for n in sizes]
    )


def _as_tensor(data: Any, *args: Any, **kwargs: Any) -> Any:
    """Only for the lengths that torch packs by. A model may go on to read its own in Python."""
    if isinstance(data, list | tuple) and any(isinstance(n, torch.SymInt) for n in data):
        frames = traceback.walk_stack(None)
        if any(frame.f_code.co_filename == rnn.__file__ for frame, _ in frames):
            return lengths_from(data)
    return NotImplemented


def _pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    padded = input.transpose(0, 1) if batch_first else input
    steps, batch = padded.shape[:2]
    eager.check(lengths.size(0) == batch, lambda: "There must be one length for each sequence.")
    places, batch_sizes = torch.ops.fatwood.packing(lengths, steps, batch)
    eager.check(batch_sizes.size(0) <= steps)  # So `total_length=x.size(1)` is known to fit.
    vars(batch_sizes)["fatwood_batch"] = batch
    return padded.flatten(0, 1).index_select(0, places.to(input.device)), batch_sizes


def _pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: Any
) -> tuple[Tensor, Tensor]:
    batch = batch_of(batch_sizes)
    steps = total_length if total_length > 0 else batch_sizes.size(0)
    eager.check(steps >= batch_sizes.size(0), lambda: "A sequence is longer than total_length.")
    places, lengths = torch.ops.fatwood.unpacking(batch_sizes, data.size(0), batch)
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value)
    padded = padded.index_copy_(0, places.to(data.device), data).view(steps, batch, *data.shape[1:])
    return padded.transpose(0, 1) if batch_first else padded, lengths


def _pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Any:
    """Torch's fixes each length."""
    if not sequences or padding_side not in ("left", "right"):
        return NotImplemented
    first = sequences[0]
    longest: Any = 0
    for sequence in sequences:
        longest = torch.sym_max(longest, sequence.size(0))
    rows = []
    for sequence in sequences:
        gap = first.new_full((longest - sequence.size(0), *first.shape[1:]), padding_value)
        parts = [sequence.to(first.dtype).expand(-1, *first.shape[1:]), gap]
        rows.append(torch.cat(parts if padding_side == "right" else parts[::-1]))
    return torch.stack(rows, 0 if batch_first else 1)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    eager.pack_padded_sequence: _pack,
    eager.pad_packed_sequence: _pad,
    eager.pad_sequence: _pad_sequence,
    torch.as_tensor: _as_tensor,
}

"""What the core's kernels take, and the refusal of a program that needs more."""

import functools
import re
from collections.abc import Iterable

import torch

from fatwood import _C
from fatwood._capture.errors import NotPortableError

# By what the name of the op that is left holds. The first that matches is given.
_FIXES = {
    r"fatwood::ctc_loss": "Compute the CTC loss outside the program, with LossType.External.",
    r"fatwood::(un)?packing": "Give the recurrent layer a padded tensor, and no packed sequence.",
    r"\b(nms|non_max_suppression)\b": "Return all boxes, and choose among them outside the model.",
    r"convolution.* on float64": "Convert the model and its inputs to float32.",
    r"": "Write that part of the model with other ops, or move it outside the model.",
}


@functools.cache
def _kernels() -> dict[str, tuple[set[torch.dtype], int]]:
    return {
        op: ({getattr(torch, name) for name in types}, rank)
        for op, (_, types, rank) in _C.core_kernels().items()
    }


def takes(op: str, tensors: Iterable[torch.Tensor]) -> bool:
    if op not in _kernels():
        return False
    types, rank = _kernels()[op]
    return all(tensor.dtype in types and tensor.dim() <= rank for tensor in tensors)


def require_cpu(device: torch.device) -> None:
    if device.type != "cpu":
        raise NotPortableError(
            f"A portable program runs on the CPU, and this one would run on {device}. Move the "
            "model and its inputs to the CPU, or leave out portable=True."
        )


def require_portable(stored: _C.StoredProgram) -> None:
    if reason := stored.why_not_portable():
        fix = next(text for pattern, text in _FIXES.items() if re.search(pattern, reason))
        raise NotPortableError(
            f"Cannot make the model portable. {reason} {fix} Without portable=True, the program "
            "runs on torch's kernels."
        )

"""What this build holds, as told by the parts that have registered."""

from typing import Literal, TypedDict

import torch

from fatwood import _C

NotBuiltError = _C.NotBuiltError
FormatError = _C.FormatError


class BuildInfo(TypedDict):
    cuda: bool
    nccl: bool
    training: Literal["full", "apis", "off"]
    torch: str
    cuda_archs: list[str]


def has_training_apis() -> bool:
    return hasattr(torch.ops.fatwood, "adamw_step_")


def require_training_apis(use: str) -> None:
    if not has_training_apis():
        _C.not_built(use, "the training APIs", "training_apis")


def has_interop() -> bool:
    return hasattr(_C, "adamw_step_group")


def require_interop(use: str) -> None:
    if not has_interop():
        _C.not_built(use, "torch interop", "training")


def build_info() -> BuildInfo:
    """The switches of this build, the torch that it was compiled against, and its GPU targets."""
    return {
        "cuda": _C.has_cuda(),
        "nccl": _C.has_nccl(),
        "training": "full" if has_interop() else "apis" if has_training_apis() else "off",
        "torch": _C.torch_version,
        "cuda_archs": _C.cuda_archs(),
    }

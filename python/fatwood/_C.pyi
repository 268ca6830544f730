from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn

from torch import Tensor

torch_version: str

class NotBuiltError(RuntimeError): ...

def not_built(use: str, part: str, config: str, /) -> NoReturn: ...
def has_cuda() -> bool: ...
def cuda_archs() -> list[str]: ...
def has_nccl() -> bool: ...

class ProfilerMode:
    __members__: ClassVar[dict[str, ProfilerMode]]

class Span:
    def __init__(self, name: bytes, /) -> None: ...
    def end(self) -> None: ...

def start_profile(mode: ProfilerMode, /) -> None: ...
def stop_profile() -> tuple[list[tuple[str, int, int, int, float | None]], int]: ...

class Reduction:
    __members__: ClassVar[dict[str, Reduction]]

class Communicator:
    def all_reduce(self, tensor: Tensor, reduction: Reduction, /) -> None: ...

def nccl_unique_id() -> bytes: ...
def nccl_connect(id: bytes, rank: int, world_size: int, device: int, /) -> Communicator: ...

# Only with --config=training.
def adamw_step_group(
    params: list[Tensor],
    states: Mapping[Tensor, Any],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    amsgrad: bool,
    maximize: bool,
    /,
) -> None: ...

"""Crossing between numpy and torch."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

Array = npt.NDArray[Any]


def to_tensor(value: Any, name: str) -> torch.Tensor:
    """Shares the array's memory, unless torch cannot describe it."""
    if isinstance(value, torch.Tensor):
        return value
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(
            f"`{name}` must be a tensor or a numpy array, and is of type {type(value).__name__}."
        )
    array = np.asarray(value)
    try:
        if array.flags.writeable and array.flags.aligned:
            return torch.from_numpy(array)
    except (TypeError, ValueError):  # Negative strides, the other byte order, or no numbers.
        pass
    if array.dtype.kind not in "biufc":
        raise TypeError(f"`{name}` must hold numbers, and has the type {array.dtype}.")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def to_numpy(tensor: torch.Tensor) -> Array:
    """numpy has no bfloat16, so that becomes float32."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)

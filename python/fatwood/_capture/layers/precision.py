"""What autocast would have done to a function that it no longer sees."""

import torch


def lowered_type(tensor: torch.Tensor) -> torch.dtype | None:
    """The type of its products, if autocast applies to it."""
    device = tensor.device.type
    applies = tensor.is_floating_point() and tensor.dtype != torch.float64
    if applies and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return None


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """For a function that autocast runs in float32."""
    return tensor.float() if lowered_type(tensor) else tensor

"""A model's parameters and buffers, and the lending of stand-ins for them."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fatwood._capture.errors import CaptureError


@dataclass
class Weight:
    names: list[str]  # Several if it is tied.
    tensor: torch.Tensor
    role: str  # "parameter", "frozen" or "buffer".
    persistent: bool
    places: list[tuple[dict[str, Any], str]]  # The dicts in modules that hold it, with its keys.

    @property
    def name(self) -> str:
        return self.names[0]


def weights_of(model: torch.nn.Module) -> list[Weight]:
    """In the order of the model's state_dict."""
    found: dict[int, Weight] = {}
    for prefix, module in model.named_modules(remove_duplicate=False):
        holders: tuple[dict[str, Any], ...] = (module._parameters, module._buffers)
        for holder in holders:
            for key, tensor in holder.items():
                if tensor is None:
                    continue
                name = f"{prefix}.{key}" if prefix else key
                if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
                    raise CaptureError(f"`{name}` has no values yet. Initialise the model first.")
                role = "parameter" if tensor.requires_grad else "frozen"
                role = role if holder is module._parameters else "buffer"
                persistent = key not in module._non_persistent_buffers_set
                weight = found.setdefault(id(tensor), Weight([], tensor, role, persistent, []))
                weight.names.append(name)
                weight.places.append((holder, key))
    return list(found.values())


@contextlib.contextmanager
def preserved(model: torch.nn.Module) -> Iterator[None]:
    """Afterwards each module has its attributes back, its mode and its weights among them."""
    holders: list[dict[str, Any]] = [
        holder
        for module in model.modules()
        for holder in (vars(module), module._parameters, module._buffers)
    ]
    copies = [dict(holder) for holder in holders]
    try:
        yield
    finally:
        for holder, copy in zip(holders, copies, strict=True):
            for key in holder.keys() - copy.keys():
                del holder[key]
            holder.update(copy)


def plain_tensors(model: torch.nn.Module) -> Mapping[str, torch.Tensor]:
    """Attributes that are tensors, and neither parameters nor buffers."""
    return {
        f"{prefix}.{key}" if prefix else key: value
        for prefix, module in model.named_modules()
        for key, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    }

"""A model's parameters and buffers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fatwood._capture.errors import CaptureError
from fatwood._graph.graph import Role
from fatwood._internals import eager


@dataclass
class Weight:
    names: list[str]  # Several if it is tied.
    tensor: torch.Tensor
    role: Role  # "parameter", "frozen", "buffer" or "state".
    persistent: bool
    places: list[tuple[dict[str, Any], str]]  # The dicts in modules that hold it, with its keys.
    # The name of the weight whose class gives ops another meaning, if it is that or a part of it.
    subclassed: str = ""

    @property
    def name(self) -> str:
        return self.names[0]


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def overrides_ops(tensor: torch.Tensor) -> bool:
    """Whether its class has Python code that sees each op."""
    hooks = {"__torch_function__", "__torch_dispatch__"}
    own = (kind for kind in type(tensor).__mro__ if kind.__module__.partition(".")[0] != "torch")
    return any(hooks & vars(kind).keys() for kind in own) or eager.is_wrapper_subclass(tensor)


def _plain_parts(name: str, tensor: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """A subclass such as torchao's holds plain tensors, and those are what a program stores."""
    if eager.is_wrapper_subclass(tensor):
        for part in tensor.__tensor_flatten__()[0]:
            if isinstance(inner := getattr(tensor, part), torch.Tensor):
                yield from _plain_parts(f"{name}.{part}", inner)
    else:
        yield name, tensor


def weights_of(model: torch.nn.Module, may_be_meta: bool = False) -> list[Weight]:
    """In the order of the model's state_dict."""
    found: dict[int, Weight] = {}
    for prefix, module in model.named_modules(remove_duplicate=False):
        parameters = eager.parameters_of(module)
        for holder in (parameters, eager.buffers_of(module)):
            for key, tensor in holder.items():
                if tensor is None:
                    continue
                whole = f"{prefix}.{key}" if prefix else key
                if torch.nn.parameter.is_lazy(tensor) or (tensor.is_meta and not may_be_meta):
                    raise CaptureError(f"`{whole}` has no values yet. Initialise the model first.")
                role: Role = "parameter" if tensor.requires_grad else "frozen"
                role = role if holder is parameters else "buffer"
                persistent = eager.is_persistent(module, key)
                subclassed = whole if overrides_ops(tensor) else ""
                for name, part in _plain_parts(whole, tensor):
                    new = Weight([], part, role, persistent, [], subclassed)
                    weight = found.setdefault(id(part), new)
                    weight.names.append(name)
                    weight.places += [] if subclassed else [(holder, key)]
    return list(found.values())

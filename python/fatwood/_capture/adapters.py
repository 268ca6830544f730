"""Tells an adapter's weights from those of its base, which is the frozen model under it."""

import hashlib
from collections.abc import Iterable

import torch

from fatwood._capture.weights import Weight


def _adapter_parameters(model: torch.nn.Module) -> set[int]:
    """peft's layers name the attributes that hold theirs."""
    return {
        id(parameter)
        for module in model.modules()
        for name in getattr(module, "adapter_layer_names", ())
        if isinstance(holder := getattr(module, name, None), torch.nn.Module)
        for parameter in holder.parameters()
    }


def has_adapter(model: torch.nn.Module) -> bool:
    return bool(_adapter_parameters(model))


def freeze_base(model: torch.nn.Module, held: Iterable[Weight]) -> None:
    """For inference. An adapter that was loaded to be served asks for no gradients."""
    own = _adapter_parameters(model)
    for weight in held:
        if weight.role in ("parameter", "frozen"):
            is_own = id(weight.tensor) in own or (own and weight.role == "parameter")
            weight.role = "parameter" if is_own else "frozen"


def keep_out_of_base(model: torch.nn.Module, held: Iterable[Weight]) -> None:
    """For training. A checkpoint has the whole adapter, also the part that is not trained."""
    own = _adapter_parameters(model)
    for weight in held:
        if weight.role == "frozen" and id(weight.tensor) in own:
            weight.role = "buffer"


def base_of(model: torch.nn.Module, held: Iterable[Weight]) -> str:
    """A digest of what an adapter needs and its checkpoint lacks.

    That is the frozen weights' values, as float32, and the factors by which its layers scale it.
    """
    scales = [
        float(by_name[name])
        for module in model.modules()
        if isinstance(by_name := getattr(module, "scaling", None), dict)
        for name in getattr(module, "active_adapters", ())
        if name in by_name
    ]
    digest = hashlib.sha256(repr(scales).encode())
    for weight in held:
        if weight.role == "frozen":
            tensor = weight.tensor.detach().cpu()
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            digest.update(repr(tuple(tensor.shape)).encode())
            digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]

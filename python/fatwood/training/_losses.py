"""The kinds of loss, and the targets that each takes."""

import enum
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


class LossType(enum.Enum):
    """With `External`, a training step returns the model's outputs, and waits for `backward`."""

    MSELoss = 1
    CrossEntropyLoss = 2
    BCEWithLogitsLoss = 3
    L1Loss = 4
    External = 5


Loss = Callable[..., torch.Tensor]


def function_of(loss: Any) -> Loss | None:
    """None for the model's own loss, and for an external one."""
    if loss is None or loss is LossType.External:
        return None
    function: Any = getattr(nn, loss.name)() if isinstance(loss, LossType) else loss
    if not callable(function) or isinstance(function, type):
        raise TypeError(
            f"The loss is {loss!r}. Use a LossType, a function or module that returns a scalar, or "
            "None for a model that returns its own loss."
        )
    checked: Loss = function
    return checked


def is_torchs(loss: Loss) -> bool:
    """Torch's losses take one tensor from the model, and the user's take all that it returns."""
    owner = type(loss) if isinstance(loss, nn.Module) else loss
    return str(getattr(owner, "__module__", "")).startswith("torch.")


def takes_classes(loss: Loss) -> bool:
    functions = (nn.functional.cross_entropy, nn.functional.nll_loss)
    return isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or loss in functions


def target_names(loss: Loss, outputs: int, examples: int | None) -> list[str]:
    """The loss's parameters after those for the model's outputs, or onnxruntime's names."""
    if takes_classes(loss):
        return ["labels"]
    signature = inspect.signature(loss.forward if isinstance(loss, nn.Module) else loss)
    positional = [
        each
        for each in signature.parameters.values()
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ][outputs:]
    if examples is None:
        return [each.name for each in positional if each.default is each.empty]
    names = [each.name for each in positional]
    return [names[i] if i < len(names) else f"target_{i}" for i in range(examples)]

"""The wrapper that stands in for a model."""

import functools
import os
import types
from typing import TYPE_CHECKING, Any, Literal

import torch

from fatwood import _build
from fatwood._passes import Passes

if TYPE_CHECKING:
    from fatwood.training._wrapper.frames import Runner


class TorchModule(torch.nn.Module):
    """Runs a model's forward and backward passes on Fatwood's executor.

    The result is an instance of the model's class too, and shares all of the model's attributes:
    parameters, buffers, children and mode. Only its `forward` differs.

    Args:
        model: Calling it directly stays eager.
        on_failure: For what cannot be captured. "warn" runs that part eagerly, with one warning
            that gives the reason. "error" raises `fatwood.CaptureError`.
        save_to: A folder that gets each captured program, as a file and as text.
        passes: As for `fatwood.export`.
    """

    __slots__ = ("_fatwood_runner",)
    if TYPE_CHECKING:  # transformers evaluates a class's annotations.
        _fatwood_runner: Runner

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not TorchModule:  # The model's code makes one of its kind, as a slice does.
            return cls.__bases__[-1](*args, **kwargs)
        model = args[0] if args else kwargs.get("model")
        if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise TypeError(
                f"The model is a {type(model).__name__}, and must be a plain nn.Module."
            )
        kind: Any = type(_unwrapped(model))
        return object.__new__(_class_for(kind))

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        on_failure: Literal["warn", "error"] = "warn",
        save_to: str | os.PathLike[str] | None = None,
        passes: Passes | None = None,
    ) -> None:
        _build.require_interop("fatwood.training.TorchModule")
        from fatwood.training._wrapper import frames, policy  # Importing Dynamo takes a second.

        if "forward" in vars(model):
            raise TypeError(
                "The model's `forward` was replaced on the instance, and would hide the wrapper's. "
                "Wrap the model first."
            )
        options = policy.Options(on_failure, save_to, passes)
        object.__setattr__(self, "__dict__", vars(model))
        object.__setattr__(self, "_fatwood_runner", frames.Runner(_unwrapped(model), options))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy captures for itself."""
        runner = self._fatwood_runner
        return functools.partial(TorchModule, **vars(runner.options)), (runner.model,)


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    return model._fatwood_runner.model if isinstance(model, TorchModule) else model


@functools.lru_cache(maxsize=256)
def _class_for(kind: Any) -> Any:
    """Libraries read a model's class name, and the signature of its `forward`."""

    @functools.wraps(kind.forward)
    def forward(self: TorchModule, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # As part of a larger model.
            return kind.forward(self, *args, **kwargs)
        return self._fatwood_runner(args, kwargs)

    members = {"forward": forward, "__module__": kind.__module__}
    return types.new_class(kind.__name__, (TorchModule, kind), None, lambda x: x.update(members))

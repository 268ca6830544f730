"""What a capture depends on, apart from sizes. A call with another signature is captured anew."""

import contextlib
import enum
import itertools
import operator
from collections.abc import Hashable, Iterator
from typing import Any

import torch

from fatwood import _trees
from fatwood._capture import weights
from fatwood._capture.errors import CaptureError

_PLAIN = (type(None), bool, int, float, str)
_SETTINGS = (torch.dtype, torch.device, enum.Enum)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_LIBRARIES = ("torch", "transformers")


def of_arguments(value: Any, leaves: list[Any], depth: int = 0) -> Hashable:
    """Adds to `leaves` what `_trees.describe` takes for leaves, in its order."""
    if isinstance(value, torch.Tensor):
        leaves.append(value)
        if value.is_nested or value.layout != torch.strided:
            return value.layout
        # Tracing takes a varying size to be at least 2.
        small = tuple([size if size < 2 else 2 for size in value.shape])
        return type(value), value.dtype, value.device, value.requires_grad, small
    if isinstance(value, _PLAIN):
        return repr(value)
    items = _trees.children(value) if depth <= _trees.MAX_DEPTH else None
    if items is not None and all(isinstance(key, str | int) for key in items):
        return type(value), *[(k, of_arguments(x, leaves, depth + 1)) for k, x in items.items()]
    leaves.append(value)
    return value if isinstance(value, _SETTINGS) else id(type(value))


def check_argument(name: str, value: Any) -> None:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) and not isinstance(value, _SETTINGS):
        raise CaptureError(
            f"Cannot capture the model. Its input `{name}` is a {type(value).__name__}. Use plain "
            "tensors, numbers, strings and None, in tuples, lists, dicts and dataclasses."
        )


def of_autocast() -> tuple[tuple[str, torch.dtype], ...]:
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return tuple([(kind, torch.get_autocast_dtype(kind)) for kind in kinds])


@contextlib.contextmanager
def autocasting(settings: tuple[tuple[str, torch.dtype], ...]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind in {*dict(settings), *dict(of_autocast())}:
            dtype = dict(settings).get(kind)
            stack.enter_context(torch.autocast(kind, dtype, bool(dtype), cache_enabled=False))
        yield


def _is_of_library(owner: object) -> bool:
    return str(getattr(owner, "__module__", "")).partition(".")[0] in _LIBRARIES


def _summary(value: Any) -> Hashable:
    return repr(value) if isinstance(value, _PLAIN) else id(value)


class ModelState:
    """A model's modules and their attributes at one moment, to one level."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._modules = dict(model.named_modules())
        self._attributes = [dict(vars(each)) for each in self._modules.values()]
        # The root's own hooks and `forward` run outside the capture.
        children = list(self._modules.values())[1:]
        hooks = [vars(each)[kind] for each in children for kind in _HOOKS]
        self._holders: list[Any] = hooks + [
            holder
            for each in self._modules.values()
            for holder in (vars(each), each._modules, each._parameters, each._buffers)
        ]
        self._values = self._present_values()
        self.weights = weights.weights_of(model)
        self.tensors = [each.tensor for each in self.weights]
        self.key = frozenset(  # Which remembers its hash.
            [
                *(
                    (name, id(module), key, _summary(value))
                    for name, module in self._modules.items()
                    for key, value in vars(module).items()
                    if name or key != "forward"
                ),
                *((id(each), *each) for each in hooks if each),
                *((index, *each.names) for index, each in enumerate(self.weights)),
            ]
        )

    def _present_values(self) -> list[Any]:
        return list(itertools.chain.from_iterable(map(dict.values, self._holders)))

    def is_current(self) -> bool:
        values = self._present_values()
        return len(values) == len(self._values) and all(map(operator.is_, values, self._values))

    def restore(self) -> None:
        for module, attributes in zip(self._modules.values(), self._attributes, strict=True):
            vars(module).update(attributes)

    def check_hooks(self) -> None:
        """Those of torch and transformers only compute, as weight_norm's does."""
        for name, module in itertools.islice(self._modules.items(), 1, None):
            for hook in (hook for kind in _HOOKS for hook in vars(module)[kind].values()):
                if not _is_of_library(getattr(hook, "func", hook)):
                    raise CaptureError(
                        f"Cannot capture the model. `{name}` has a hook, which a program would not "
                        "call. Remove it, or put it on the wrapper."
                    )

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuses a forward pass that leaves something in an attribute, since a program cannot."""
        ours = [
            (name, vars(module), dict(vars(module)))
            for name, module in self._modules.items()
            if not (_is_of_library(type(module)) or module._forward_pre_hooks)
        ]
        containers = [
            (f"{name}.{key}", value, value.copy())
            for name, attributes, _ in ours
            for key, value in attributes.items()
            if type(value) in (list, dict) and key not in ("_parameters", "_buffers", "_modules")
        ]
        changed = []
        try:
            yield
        finally:
            for name, value, copy in containers:
                if _contents(value) != _contents(copy):
                    changed.append(name)
                    value.clear()
                    (value.extend if isinstance(value, list) else value.update)(copy)
        for name, now, before in ours:
            changed += [f"{name}.{key}" for key, _ in set(_contents(now)) - set(_contents(before))]
        if changed:
            raise CaptureError(
                f"Cannot capture the model. It changes its attribute `{changed[0].lstrip('.')}`, "
                "and a program changes only buffers. Return the value, or make it a buffer."
            )


def _contents(container: Any) -> list[tuple[Any, Hashable]]:
    return [(key, _summary(value)) for key, value in (_trees.children(container) or {}).items()]

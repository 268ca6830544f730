"""The copy of a model that capture runs, so that other threads can go on using the model itself.

No tensor's data is copied. Weights become their stand-ins, and other tensors are shared.
"""

import collections
import copy
import enum
import functools
import random
import types
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from fatwood._capture import errors
from fatwood._capture.errors import Frozen, is_library
from fatwood._internals import eager

PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
MAX_DEPTH = 100

_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)


def is_record(value: object) -> bool:
    """Whether its attributes are all that there is to it, as with a config."""
    kind = type(value)
    is_namespace = kind.__name__ in ("Namespace", "SimpleNamespace")
    is_special = isinstance(value, type | enum.Enum | torch.Tensor)
    return is_namespace or not (is_library(kind.__module__) or is_special)


def is_generated(module: torch.nn.Module) -> bool:
    """Whether it runs a graph, from Dynamo or from ONNX, and no code of the user's."""
    is_ours = type(module).__module__.startswith("fatwood.")
    return is_ours or isinstance(module, torch.fx.GraphModule)


def slots_of(value: object) -> Iterator[tuple[str, Any]]:
    for kind in type(value).__mro__:
        for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                yield name, getattr(value, name)


class _Exhausted:
    """Stands for an iterator, which could not be put back."""

    def __iter__(self) -> "_Exhausted":
        return self

    def __next__(self) -> Any:
        raise Frozen(
            "It takes the next item of an iterator, and a program would keep that one for good. "
            "Pass the item as an input."
        )


class Twin:
    """`stand_ins` and `shared` go by ids. The objects in `shared` are not copied."""

    def __init__(
        self, model: torch.nn.Module, stand_ins: Mapping[int, Any], shared: Collection[int]
    ) -> None:
        self._copies = dict(stand_ins)
        self._shared = shared
        self._depth = 0
        self.originals: dict[int, Any] = {}
        modules = {name: x for name, x in model.named_modules() if self._begin_module(x)}
        for name, module in modules.items():
            self._finish_module(module, name)
        self.model: torch.nn.Module = self.of(model)

    def of(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if type(value) in PLAIN or id(value) in self._shared or self._depth > MAX_DEPTH:
            return value
        self._depth += 1
        try:
            return self._copy(value)
        finally:
            self._depth -= 1

    def _keep(self, original: Any, made: Any) -> Any:
        self.originals[id(original)] = original
        self._copies[id(original)] = made
        return made

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, torch.nn.Module):
            if self._begin_module(value):
                self._finish_module(value, "")
            return self._copies.get(id(value), value)
        if kind in _MAPPINGS:
            made = self._keep(value, copy.copy(value))
            items = list(made.items())
            made.clear()
            for key, item in items:
                made[self.of(key)] = self.of(item)
            return made
        if kind in (list, set, collections.deque):
            made = self._keep(value, copy.copy(value))
            items = list(map(self.of, list(made)))
            made.clear()
            (made.update if kind is set else made.extend)(items)
            return made
        if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
            items = list(map(self.of, value))
            return value if _are_same(items, value) else tuple.__new__(kind, items)
        if eager.is_wrapper_subclass(value):
            return self._keep(value, self._wrap_again(value))
        if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
            return self._keep(value, copy.deepcopy(value))
        if isinstance(value, Iterator) and not is_record(value) and not hasattr(value, "write"):
            return _Exhausted()
        if kind is weakref.ref:
            return weakref.ref(self._copies[id(value())]) if id(value()) in self._copies else value
        if kind is types.MethodType:
            owner = self.of(value.__self__)
            return value if owner is value.__self__ else kind(self.of(value.__func__), owner)
        if kind is functools.partial:
            made = kind(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
            vars(made).update(vars(value))
            return self._keep(value, made)
        if kind is types.FunctionType:
            return self._copy_function(value)
        return self._copy_record(value) if is_record(value) else value

    def _copy_record(self, value: Any) -> Any:
        kind = type(value)
        attributes = dict(getattr(value, "__dict__", {})), dict(slots_of(value))
        if not any(attributes) or hasattr(kind, "__del__") or isinstance(value, dict | list):
            return value
        try:
            made = kind() if kind is types.SimpleNamespace else object.__new__(kind)
        except TypeError:  # Part of it is native.
            return value
        self._keep(value, made)
        for name, item in attributes[0].items():
            vars(made)[name] = self.of(item)
        for name, item in attributes[1].items():
            object.__setattr__(made, name, self.of(item))
        return made

    def _copy_function(self, function: Any) -> Any:
        """A hook or a lambda may reach the model through a variable."""
        scope, cells = function.__globals__, function.__closure__ or ()
        reached = {
            name: self._copies[id(scope[name])]
            for name in function.__code__.co_names
            if isinstance(scope.get(name), torch.nn.Module) and id(scope[name]) in self._copies
        }
        if not (cells or reached or function.__defaults__) or is_library(scope.get("__name__")):
            return function
        fresh = [cell for cell in cells if id(cell) not in self._copies]
        for cell in fresh:
            self._keep(cell, cell if id(cell) in self._shared else types.CellType())
        made: Any = types.FunctionType(
            function.__code__,
            {**scope, **reached} if reached else scope,
            function.__name__,
            closure=tuple(map(self.of, cells)),
        )
        self._keep(function, made)
        for cell in fresh:
            if cell != types.CellType():
                self.of(cell).cell_contents = self.of(cell.cell_contents)
        made.__defaults__ = self.of(function.__defaults__)
        made.__kwdefaults__ = self.of(function.__kwdefaults__)
        vars(made).update(vars(function))
        return made

    def _wrap_again(self, tensor: Any) -> Any:
        """A subclass of Tensor that holds plain ones, around their stand-ins."""
        names, context = tensor.__tensor_flatten__()
        inner = {name: self.of(getattr(tensor, name)) for name in names}
        made = type(tensor).__tensor_unflatten__(inner, context, tensor.shape, tensor.stride())
        setattr(made, eager.IS_PARAMETER, isinstance(tensor, torch.nn.Parameter))
        return made

    def _begin_module(self, module: torch.nn.Module) -> bool:
        if isinstance(module, torch.jit.ScriptModule):
            return False
        # A TorchModule is traced as the model that it wraps.
        wrapped = (x for x in type(module).__mro__ if not _is_wrapper(x))
        self._keep(module, object.__new__(next(wrapped)))
        return True

    def _finish_module(self, module: torch.nn.Module, name: str) -> None:
        made, is_shallow = self._copies[id(module)], is_generated(module)
        for key, value in list(vars(module).items()):
            is_shared = is_shallow and key not in eager.MODULE_DICTS
            vars(made)[key] = value if is_shared else self.of(value)
        if (original := eager.uncompiled(module)) is not None:
            vars(made)["forward"] = self.of(original)

        def call(*args: Any, **kwargs: Any) -> Any:
            with errors.in_module(name or errors.current_module()):
                return getattr(made, eager.MODULE_CALL)(*args, **kwargs)

        vars(made)[eager.COMPILED_CALL] = call


def _is_wrapper(kind: type) -> bool:
    return any(base.__module__.startswith("fatwood.training._wrapper") for base in kind.__mro__)


def _are_same(items: list[Any], others: tuple[Any, ...]) -> bool:
    return all(item is other for item, other in zip(items, others, strict=True))

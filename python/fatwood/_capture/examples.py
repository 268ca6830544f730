"""Reads the example inputs and `dynamic_shapes`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim

from fatwood import _trees


@dataclass(frozen=True)
class Size:
    """How one dimension may vary. It equals `scale` times the symbol `root`, plus `shift`."""

    root: str | None = None
    scale: int = 1
    shift: int = 0
    low: int = 0
    high: int | None = None
    required: bool = False  # It is an error if the model fixes it.
    expected: bool = False  # It is worth a warning.


@dataclass
class Input:
    name: str
    example: torch.Tensor
    sizes: dict[int, Size] = field(default_factory=dict)


def _size(spec: Any, given: int, where: str) -> Size | None:
    if spec is None or spec == Dim.STATIC:
        return None
    if isinstance(spec, int) or hasattr(spec, "value"):
        if getattr(spec, "value", spec) != given:
            raise ValueError(f"{where} is {given} in the example, and {spec} in dynamic_shapes.")
        return None
    if not isinstance(spec, Dim | type(Dim.AUTO)):
        raise TypeError(f"{where} is {spec!r} in dynamic_shapes. Use a torch.export.Dim or None.")
    dim: Any = spec
    low, high = int(dim.min or 0), dim.max if isinstance(dim.max, int) else None
    if given < low or (high is not None and given > high):
        raise ValueError(f"{where} is {given} in the example, outside its range in dynamic_shapes.")
    if not isinstance(spec, Dim):
        return Size(low=low, high=high, required=dim.type != Dim.AUTO.type)
    function = getattr(dim, "fn", int)
    scale, shift = int(function(1) - function(0)), int(function(0))
    root = getattr(dim, "root", dim).__name__
    return Size(root, scale, shift, low, high, required=True)


def _sizes(spec: Any, name: str, tensor: torch.Tensor) -> dict[int, Size]:
    specs = {} if spec is None else _trees.children(spec)
    if specs is None or not all(key in range(-tensor.dim(), tensor.dim()) for key in specs):
        raise ValueError(
            f"dynamic_shapes has {spec!r} for `{name}`, which has {tensor.dim()} dimensions. "
            "Give a dict from dimensions to torch.export.Dim, a tuple of them, or None."
        )
    sizes = {
        key % tensor.dim(): _size(each, tensor.shape[key], f"Dimension {key} of `{name}`")
        for key, each in specs.items()
    }
    return {key: size for key, size in sizes.items() if size}


def _name_arguments(
    function: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """In the order of the function's parameters."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"The example inputs do not fit {method}{signature}: {error}.") from None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind == inspect.Parameter.VAR_POSITIONAL:
            named.update({f"{name}_{i}": each for i, each in enumerate(value)})
        else:
            named.update(value if kind == inspect.Parameter.VAR_KEYWORD else {name: value})
    return named


class Examples:
    """With no `dynamic_shapes`, `first` says how dimension 0 of each tensor may vary.

    They are for the model itself, or for its `method`.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        dynamic_shapes: Any,
        first: Size | None = None,
        method: str = "",
    ) -> None:
        if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise TypeError(
                f"The model is a {type(model).__name__}, and must be a plain nn.Module."
            )
        if isinstance(args, Mapping):
            args, kwargs = (), {**args, **(kwargs or {})}
        args = tuple(args) if isinstance(args, tuple | list) else () if args is None else (args,)
        self.method, function = method, getattr(model, method or "forward", None)
        if not callable(function):
            raise ValueError(
                f"The model has no method `{method}`. Name each entry point after one."
            )
        function = function.forward if isinstance(function, torch.nn.Module) else function
        named = _name_arguments(function, method or "forward", args, kwargs or {})
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # ShapesCollection and AdditionalInputs.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
        self._positional = len(args)
        self._first = first if dynamic_shapes is None else None
        self._specs = self._name_specs(dynamic_shapes, function, args, kwargs or {}, list(named))
        self.inputs: list[Input] = []
        self.trees = {
            name: _trees.describe(value, self._add, (name,)) for name, value in named.items()
        }

    @staticmethod
    def _name_specs(
        specs: Any,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        names: list[str],
    ) -> dict[str, Any]:
        if isinstance(specs, tuple | list) and len(specs) == len(names):
            return dict(zip([*names[: len(args)], *kwargs], specs, strict=True))
        named = {} if specs is None else dict(specs) if isinstance(specs, Mapping) else None
        for name, parameter in inspect.signature(function).parameters.items():
            if named and name in named and parameter.kind == parameter.VAR_POSITIONAL:
                named.update({f"{name}_{i}": each for i, each in enumerate(named.pop(name) or ())})
        if named is None or not named.keys() <= set(names):
            raise ValueError(
                f"dynamic_shapes must be a dict with keys from {names}, or a tuple of as many "
                f"items, and is {specs!r}."
            )
        return named

    def _add(self, path: _trees.Path, value: Any) -> _trees.Tree:
        name = _trees.name_of(path)
        if not isinstance(value, torch.Tensor):
            raise TypeError(
                f"The example input `{name}` is of type {type(value).__name__}. Use tensors, "
                "numbers, strings and None, in tuples, lists, dicts and dataclasses."
            )
        spec: Any = self._specs.get(str(path[0]))
        for key in path[1:]:
            items = {key: None} if spec is None else _trees.children(spec) or {}
            if key not in items:
                raise ValueError(f"dynamic_shapes has nothing for `{name}`. Give None to fix it.")
            spec = items[key]
        sizes = {0: self._first} if self._first and value.dim() else _sizes(spec, name, value)
        self.inputs.append(Input(name, value, sizes))
        return {"tensor": len(self.inputs) - 1}

    def call(self, model: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        """Calls the model with other tensors in the examples' places."""
        values = [(name, _trees.build(tree, tensors)) for name, tree in self.trees.items()]
        args = [value for _, value in values[: self._positional]]
        function = model if self.method in ("", "forward") else getattr(model, self.method)
        return function(*args, **dict(values[self._positional :]))

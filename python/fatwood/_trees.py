"""Nested inputs and outputs as JSON, so that a program is called as its model was.

docs/formats.md lists the forms. Nothing here imports a module or runs a class's own code.
"""

import collections
import dataclasses
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

Tree = dict[str, Any]
Path = tuple[object, ...]

MAX_DEPTH = 32

_CONSTANTS = (type(None), bool, int, float, str)

# The classes that this process has described. Some, such as local ones, have no name to look up.
_described: dict[str, type] = {}


class Record(collections.OrderedDict[str, Any]):
    """Stands in for an output class whose module is not imported. Its keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def children(value: Any) -> dict[Any, Any] | None:
    """A container's items by key, field or position. None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(enumerate(value)) if isinstance(value, tuple | list) else None


def describe(value: Any, leaf: Callable[[Path, Any], Tree], path: Path = ()) -> Tree:
    """`leaf` describes whatever is neither a container nor a constant."""
    if isinstance(value, _CONSTANTS):
        return {"constant": json.dumps(value)}
    items = children(value)
    if items is None or not all(isinstance(key, str | int) for key in items):
        return leaf(path, value)
    if len(path) > MAX_DEPTH:
        raise ValueError(f"`{name_of(path)}` nests deeper than the limit of {MAX_DEPTH} levels.")
    form = "list" if isinstance(value, list) else "tuple" if isinstance(value, tuple) else "dict"
    tree = {form: [[key, describe(item, leaf, (*path, key))] for key, item in items.items()]}
    kind = type(value)
    if kind in (tuple, list, dict) or not _can_build(kind):
        return tree
    name = f"{kind.__module__}:{kind.__qualname__}"
    _described[name] = kind
    return {**tree, "class": name, "fields": list(getattr(kind, "__match_args__", ()))}


def _branches(tree: Tree) -> tuple[str, dict[Any, Tree]]:
    (form,) = tree.keys() & {"tuple", "list", "dict"}
    return form, dict(tree[form])


def _can_build(kind: object) -> bool:
    return isinstance(kind, type) and (
        issubclass(kind, dict)
        or dataclasses.is_dataclass(kind)
        or (issubclass(kind, tuple) and hasattr(kind, "__match_args__"))
    )


def _find_class(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: object = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return _described.get(name) or (found if _can_build(found) else None)


def _instance(tree: Tree, form: str, items: dict[Any, Any]) -> Any:
    kind = _find_class(tree["class"])
    if form == "tuple":
        kind = kind or collections.namedtuple("Record", tree["fields"], rename=True)
        is_torchs = kind.__module__ == "torch.return_types"
        return kind(items.values()) if is_torchs else tuple.__new__(kind, items.values())
    kind = kind or Record
    base: Any = next(b for b in (collections.OrderedDict, dict, object) if issubclass(kind, b))
    instance = base.__new__(kind)
    for key, item in items.items():
        if base is not object:
            base.__setitem__(instance, key, item)
        if dataclasses.is_dataclass(kind):
            object.__setattr__(instance, key, item)
    return instance


def build(tree: Tree, tensors: Sequence[torch.Tensor]) -> Any:
    if "tensor" in tree:
        return tensors[tree["tensor"]]
    if "number" in tree:
        return tensors[tree["number"]].item()
    if "constant" in tree:
        return json.loads(tree["constant"])
    form, branches = _branches(tree)
    items = {key: build(branch, tensors) for key, branch in branches.items()}
    if "class" in tree:
        return _instance(tree, form, items)
    return items if form == "dict" else (list if form == "list" else tuple)(items.values())


def match(tree: Tree, value: Any, path: Path) -> Iterator[torch.Tensor]:
    """The tensors in `value`, which must be shaped as the example that `tree` describes."""
    name, given = f"The input `{name_of(path)}`", type(value).__name__
    if "tensor" in tree:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{name} must be a tensor, and is of type {given}.")
        yield value
    elif "constant" in tree:
        if not isinstance(value, _CONSTANTS) or json.dumps(value) != tree["constant"]:
            shown = repr(value) if isinstance(value, _CONSTANTS) else f"of type {given}"
            raise ValueError(
                f"{name} was fixed as {json.loads(tree['constant'])!r} at the export, and is "
                f"{shown}. Export again, with a tensor for what varies."
            )
    else:
        form, branches = _branches(tree)
        items = children(value)
        if items is None or items.keys() != branches.keys():
            has = f"is of type {given}" if items is None else f"has {list(items)}"
            raise TypeError(f"{name} must be a {form} with the items {list(branches)}, and {has}.")
        for key, branch in branches.items():
            yield from match(branch, items[key], (*path, key))


def count_tensors(tree: Tree) -> int:
    if tree.keys() & {"tensor", "constant"}:
        return int("tensor" in tree)
    return sum(map(count_tensors, _branches(tree)[1].values()))


def bind(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """A call's arguments, in the order of `names`."""
    if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
        given = f"{len(args)} by position" + (f" and {list(kwargs)} by name" if kwargs else "")
        raise TypeError(f"The inputs are {list(names)}, and this call has {given}.")
    return [*args, *(kwargs[name] for name in names[len(args) :])]

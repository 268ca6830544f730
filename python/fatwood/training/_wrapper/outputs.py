"""What a model returned during a capture, to be made again around other tensors."""

import copy
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from fatwood import _trees
from fatwood._capture import inference, tracer
from fatwood._capture.errors import CaptureError

_CODE = (type, types.FunctionType, types.ModuleType)


def _traced_in(value: Any, name: str, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen or isinstance(value, _CODE):
        return
    seen.add(id(value))
    if isinstance(value, (torch.Tensor, *tracer.SYMBOLIC)):
        yield value
    elif isinstance(value, torch.nn.Module | types.GeneratorType):
        raise CaptureError(f"Its output `{name}` holds a {type(value).__name__}. Return tensors.")
    else:
        for each in (_trees.children(value) or getattr(value, "__dict__", {})).values():
            yield from _traced_in(each, name, seen)


class Outputs:
    """Objects other than containers, such as a cache or a distribution, are copied."""

    def __init__(self, returned: Any) -> None:
        self.tensors: list[torch.Tensor] = []
        self.names: list[str] = []
        self._is_in_object: list[bool] = []
        self._makers: list[Callable[[Sequence[torch.Tensor]], Any]] = []
        self._tree = _trees.describe(returned, self._add)

    def _add(self, path: _trees.Path, value: Any) -> _trees.Tree:
        name = inference.output_name(path)
        parts = list(_traced_in(value, name, set()))
        is_object = not any(each is value for each in parts)
        places = []
        for each in parts:
            places.append((id(each), len(self.tensors), isinstance(each, torch.Tensor)))
            self.tensors.append(inference.as_tensor(each))
            self.names.append(f"{name}.{len(places) - 1}" if is_object else name)
            self._is_in_object.append(is_object)

        def make(given: Sequence[torch.Tensor]) -> Any:
            found = {
                key: given[i] if is_tensor else given[i].item() for key, i, is_tensor in places
            }
            return copy.deepcopy(value, found) if is_object else found[id(value)]

        self._makers.append(make)
        return {"tensor": len(self._makers) - 1}

    def likely_roots(self) -> tuple[int, ...]:
        """The outputs that will probably get a gradient. A wrong guess costs one more capture."""
        able = [i for i, each in enumerate(self.tensors) if each.requires_grad]
        losses = [i for i in able if self.names[i] in ("loss", "output.0")]
        losses = [i for i in losses if self.tensors[i].dim() == 0]
        return tuple(losses or [i for i in able if not self._is_in_object[i]] or able)

    def build(self, tensors: Sequence[torch.Tensor]) -> Any:
        return _trees.build(self._tree, [make(tensors) for make in self._makers])

"""What a model declares about its inputs, and examples of them for a capture."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor

from fatwood.onnx import _tensors
from fatwood.onnx._errors import shown

_NO_NAMES = ("", "?", "-1", "None")


@dataclass(frozen=True)
class Axis:
    """A dimension that may vary. Its name is a hint: equal names need not mean equal sizes."""

    input: str
    index: int
    name: str | None


def tensors_in(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [tensors_in(item, name) for item in value]
    is_ready = value is None or isinstance(value, Tensor)
    return value if is_ready else _tensors.from_numpy(value, f"The input {shown(name)}")


def has_shape(info: onnx.ValueInfoProto) -> bool:
    """A sequence and an optional value have none either."""
    return bool(info.type.tensor_type.HasField("shape"))


def _declared(info: onnx.ValueInfoProto) -> list[int | None]:
    dims = info.type.tensor_type.shape.dim
    return [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims]


def _dtype(info: onnx.ValueInfoProto) -> torch.dtype:
    return _tensors.dtype_of(info.type.tensor_type.elem_type, f"The input {shown(info.name)}")


def blank(info: onnx.ValueInfoProto) -> Tensor:
    """A tensor of its type that takes no memory, with 2 for each size that varies."""
    shape = [2 if size is None else size for size in _declared(info)]
    _tensors.check_shape(shape, f"The input {shown(info.name)}")
    return torch.empty((), dtype=_dtype(info)).expand(shape)


def named(infos: Sequence[onnx.ValueInfoProto], examples: Any) -> dict[str, Any]:
    """From examples in order or by name."""
    names = [info.name for info in infos]
    if not isinstance(examples, Mapping):
        values = list(examples) if isinstance(examples, tuple | list) else [examples]
        examples = dict(zip(names, values, strict=True)) if len(values) == len(names) else None
    if examples is None or examples.keys() != set(names):
        raise TypeError(f"example_inputs must have one value for each of {names}.")
    return {name: tensors_in(examples[name], name) for name in names}


def check(infos: Sequence[onnx.ValueInfoProto], values: Mapping[str, Any]) -> None:
    for info in infos:
        value, sizes = values[info.name], _declared(info)
        if not info.type.tensor_type.elem_type:
            continue
        shape = ", ".join("?" if n is None else str(n) for n in sizes) if has_shape(info) else "..."
        text = f"The input {shown(info.name)} must be a tensor of {_dtype(info)}[{shape}], and is"
        if not isinstance(value, Tensor):
            raise TypeError(f"{text} a {type(value).__name__}.")
        text += f" {value.dtype}{list(value.shape)}."
        if value.dtype != _dtype(info):
            raise TypeError(text)
        fits = all(a in (None, b) for a, b in zip(sizes, value.shape, strict=False))
        if has_shape(info) and not (fits and len(sizes) == value.dim()):
            raise ValueError(text)


def axes_of(infos: Sequence[onnx.ValueInfoProto], values: Mapping[str, Any]) -> list[Axis]:
    axes = []
    for info in infos:
        rank = values[info.name].dim() if isinstance(values[info.name], Tensor) else 0
        if not has_shape(info):
            axes += [Axis(info.name, index, None) for index in range(rank)]
        for index, size in enumerate(_declared(info)[:rank]):
            name = info.type.tensor_type.shape.dim[index].dim_param
            if size is None:
                axes.append(
                    Axis(info.name, index, None if name in _NO_NAMES else shown(name)[1:-1])
                )
    return axes


def guess(axes: Sequence[Axis], batch: int, other: int) -> list[int]:
    """Decoders' masks have names such as "past_sequence_length + 1"."""
    batches = {axis.name for axis in axes if axis.index == 0}

    def size_of(term: str) -> int:
        return (
            int(term) if term.isdecimal() and len(term) < 7 else batch if term in batches else other
        )

    return [
        sum(map(size_of, re.split(r"\s*\+\s*", axis.name)))
        if axis.name
        else (other if axis.index else batch)
        for axis in axes
    ]


def resized(
    values: Mapping[str, Any], axes: Sequence[Axis], sizes: Sequence[int]
) -> dict[str, Any]:
    """With no data in the tensors that have those axes."""
    shapes = {axis.input: list(values[axis.input].shape) for axis in axes}
    for axis, size in zip(axes, sizes, strict=True):
        shapes[axis.input][axis.index] = size
    made = dict(values)
    for name, shape in shapes.items():
        _tensors.check_shape(shape, f"The input {shown(name)}")
        made[name] = torch.empty((), dtype=values[name].dtype).expand(shape)
    return made

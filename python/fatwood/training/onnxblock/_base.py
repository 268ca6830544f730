"""The model that blocks are adding to."""

import contextlib
import contextvars
import copy
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fatwood.onnx import _checks, _files, _order
from fatwood.onnx._errors import shown


class Base:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model

    @property
    def opset(self) -> int:
        return _checks.opsets_of(self.model.opset_import)[""]

    def names(self) -> set[str]:
        graph = self.model.graph
        return _order.given_to(graph).union(*(node.output for node in graph.node))

    def fresh(self, stem: str) -> str:
        taken = self.names()
        return next(name for i in itertools.count() if (name := f"{stem}.{i}") not in taken)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        """A node with one result, which it names."""
        for name in set(filter(None, inputs)) - self.names():
            raise ValueError(f"The model has no value named {shown(name)}, which {op} is given.")
        result = self.fresh(f"onnxblock/{op}")
        self.model.graph.node.append(helper.make_node(op, inputs, [result], result, **attributes))
        return result

    def constant(self, value: Any, stem: str = "onnxblock/constant", like: str = "") -> str:
        """In float32, or in the type of the value `like`."""
        code = like and self.info(like).type.tensor_type.elem_type
        dtype = helper.tensor_dtype_to_np_dtype(code or onnx.TensorProto.FLOAT)
        name = self.fresh(stem)
        self.model.graph.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def info(self, name: str) -> onnx.ValueInfoProto:
        """A copy of what is declared or can be inferred about a value."""
        graph = self.model.graph
        declared = [*graph.input, *graph.output, *graph.value_info]
        if all(each.name != name for each in declared):
            declared = list(onnx.shape_inference.infer_shapes(self.model).graph.value_info)
        info = onnx.ValueInfoProto(name=name)
        info.CopyFrom(next((each for each in declared if each.name == name), copy.copy(info)))
        return info

    def input_like(self, like: str, name: str) -> onnx.ValueInfoProto:
        info = self.info(like)
        if not info.type.tensor_type.HasField("shape"):
            raise ValueError(
                f"The shape of {shown(like)} is unknown, so {shown(name)} cannot be made like it. "
                "Declare that in the graph's outputs or value_info."
            )
        info.name = name
        self.model.graph.input.append(info)
        added: onnx.ValueInfoProto = self.model.graph.input[-1]
        return added


_current: contextvars.ContextVar[Base | None] = contextvars.ContextVar("base", default=None)


def current() -> Base:
    if not (found := _current.get()):
        raise RuntimeError("Call blocks inside `with onnxblock.base(model):` or `empty_base()`.")
    return found


@contextlib.contextmanager
def _building(model: onnx.ModelProto) -> Iterator[Base]:
    token = _current.set(Base(model))
    try:
        yield current()
    finally:
        _current.reset(token)


def base(
    model: onnx.ModelProto, model_path: str | os.PathLike[str] | None = None
) -> contextlib.AbstractContextManager[Base]:
    """Blocks that are called inside add to a copy of `model`. `model_path` is not needed."""
    return _building(copy.deepcopy(_files.read(model)))


def empty_base(opset_version: int | None = None) -> contextlib.AbstractContextManager[Base]:
    """The same with an empty model, as for an optimizer."""
    opset = helper.make_opsetid("", opset_version or _checks.newest_released())
    return _building(helper.make_model(onnx.GraphProto(name="graph"), opset_imports=[opset]))

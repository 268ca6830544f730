"""Block, and the blocks for arithmetic. Each takes and returns the names of values."""

import abc
from typing import Any

import numpy as np
import onnx

from fatwood.training.onnxblock._base import current

__all__ = [
    "Abs",
    "Add",
    "Block",
    "Cast",
    "Clip",
    "Constant",
    "Div",
    "InputLike",
    "Linear",
    "Log",
    "Mul",
    "Neg",
    "PassThrough",
    "Pow",
    "ReduceMean",
    "ReduceSum",
    "Sigmoid",
    "Sub",
]


class Block(abc.ABC):
    """Calling one runs `build`, which calls other blocks or adds nodes to `self.base.graph`."""

    base: onnx.ModelProto

    @abc.abstractmethod
    def build(self, *args: Any, **kwargs: Any) -> Any: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.base = current().model
        return self.build(*args, **kwargs)

    def infer_shapes_on_base(self) -> onnx.ModelProto:
        return onnx.shape_inference.infer_shapes(current().model)


class _Node(Block):
    """The op that its class is named after."""

    _op: str

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls._op = cls.__name__

    def build(self, *input_names: str) -> str:
        return current().add(self._op, *input_names, **vars(self).get("_attributes", {}))


class Abs(_Node): ...


class Add(_Node): ...


class Div(_Node): ...


class Log(_Node): ...


class Mul(_Node): ...


class Neg(_Node): ...


class Sigmoid(_Node): ...


class Sub(_Node): ...


class Cast(_Node):
    def __init__(self, to: int) -> None:
        self._attributes = {"to": to}


class ReduceMean(_Node):
    def __init__(self, keepdims: bool = True) -> None:
        self._attributes = {"keepdims": int(keepdims)}


class ReduceSum(_Node):
    def __init__(self, keepdims: bool = True) -> None:
        self._attributes = {"keepdims": int(keepdims)}


class Pow(Block):
    def __init__(self, exponent: float) -> None:
        self._exponent = exponent

    def build(self, pow_input_name: str) -> str:
        return current().add("Pow", pow_input_name, current().constant(self._exponent))


class Constant(Block):
    def __init__(self, value_float: float) -> None:
        self._value = value_float

    def build(self) -> str:
        return current().constant([self._value])


class Clip(Block):
    def __init__(self, clip_min: float | None = None, clip_max: float | None = None) -> None:
        self._limits = {"Max": clip_min, "Min": clip_max}

    def build(self, clip_input_name: str) -> str:
        model, name = current(), clip_input_name
        for op, limit in self._limits.items():
            if limit is not None:
                name = model.add(op, name, model.constant(limit, like=clip_input_name))
        return name


class PassThrough(Block):
    def build(self, *input_names: str) -> tuple[str, ...]:
        return input_names


class InputLike(Block):
    """Adds an input with the type and shape of the value `like`."""

    def __init__(self, like: str) -> None:
        self._like = like

    def build(self, input_name: str | None = None) -> str:
        return current().input_like(self._like, input_name or current().fresh("input")).name


class Linear(Block):
    """Its initializers are linear.weight.N and linear.bias.N, drawn from numpy's randn."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        alpha: float = 1.0,
        beta: float = 1.0,
    ) -> None:
        self._shapes = {"weight": [in_features, out_features]}
        self._shapes |= {"bias": [out_features]} if bias else {}
        self._factors = {"alpha": float(alpha), "beta": float(beta)}

    def build(self, linear_input_name: str) -> str:
        weights = [
            current().constant(np.random.standard_normal(shape), f"linear.{name}")
            for name, shape in self._shapes.items()
        ]
        return current().add("Gemm", linear_input_name, *weights, **self._factors)

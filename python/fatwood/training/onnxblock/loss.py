"""Losses. Each adds an input for its target, unless the model has a value of that name."""

from typing import Any

import onnx

from fatwood.training.onnxblock._base import current
from fatwood.training.onnxblock.blocks import Block

__all__ = ["BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss"]

_REDUCTIONS = {"mean": "ReduceMean", "sum": "ReduceSum", "none": ""}


class _Loss(Block):
    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in _REDUCTIONS:
            raise ValueError(f"The reduction is {reduction!r}. Use one of {list(_REDUCTIONS)}.")
        self._reduction = reduction

    def _reduce(self, name: str) -> str:
        op = _REDUCTIONS[self._reduction]
        return current().add(op, name, keepdims=0) if op else name

    @staticmethod
    def _target(like: str, name: str) -> str:
        return name if name in current().names() else current().input_like(like, name).name


class MSELoss(_Loss):
    def build(self, loss_input_name: str, target_name: str = "target") -> str:
        error = current().add("Sub", loss_input_name, self._target(loss_input_name, target_name))
        return self._reduce(current().add("Mul", error, error))


class L1Loss(_Loss):
    def build(self, loss_input_name: str, target_name: str = "target") -> str:
        error = current().add("Sub", loss_input_name, self._target(loss_input_name, target_name))
        return self._reduce(current().add("Abs", error))


class BCEWithLogitsLoss(_Loss):
    def __init__(self, weight: Any = None, reduction: str = "mean", pos_weight: Any = None) -> None:
        super().__init__(reduction)
        self._weight, self._pos_weight = weight, pos_weight

    def build(self, loss_input_name: str, target_name: str = "target") -> str:
        """Through Softplus, so that large logits stay finite."""
        model, x = current(), loss_input_name
        add, target = model.add, self._target(x, target_name)

        def weighted(name: str, weight: Any) -> str:
            return name if weight is None else add("Mul", name, model.constant(weight, like=x))

        missed = weighted(add("Mul", target, add("Softplus", add("Neg", x))), self._pos_weight)
        false = add("Mul", add("Sub", model.constant(1, like=x), target), add("Softplus", x))
        return self._reduce(weighted(add("Add", missed, false), self._weight))


class CrossEntropyLoss(_Loss):
    """Dimension 1 of the scores has the classes."""

    def __init__(
        self, weight: Any = None, reduction: str = "mean", ignore_index: int | None = None
    ) -> None:
        super().__init__(reduction)
        self._weight, self._ignore_index = weight, ignore_index

    def build(self, scores_input_name: str, labels_name: str = "labels") -> str:
        model, inputs = current(), [scores_input_name, labels_name]
        if model.opset < 12:
            raise ValueError(
                f"This block needs opset 12, and the model has {model.opset}. Export it with a "
                "later one, or use artifacts.LossType.CrossEntropyLoss."
            )
        if labels_name not in model.names():
            labels = model.input_like(scores_input_name, labels_name).type.tensor_type
            labels.elem_type = onnx.TensorProto.INT64
            del labels.shape.dim[1]
        if self._weight is not None:
            inputs.append(model.constant(self._weight, like=scores_input_name))
        return model.add(
            "SoftmaxCrossEntropyLoss",
            *inputs,
            reduction=self._reduction,
            ignore_index=self._ignore_index,
        )

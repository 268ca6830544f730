"""The blocks that give whole models."""

import copy
import json
from typing import Any

import onnx

from fatwood.onnx import _export
from fatwood.training import _recipe
from fatwood.training.onnxblock.blocks import Block

Parameters = tuple[list[onnx.TensorProto], list[onnx.TensorProto]]  # Trained, and frozen.


def with_plan(model: onnx.ModelProto, **plan: Any) -> onnx.ModelProto:
    """A copy, which api.Module or api.Optimizer can capture from its file."""
    model = copy.deepcopy(model)
    model.metadata_props.add(key=_export.PLAN, value=json.dumps(plan))
    return model


class _Whole(Block):
    _model: onnx.ModelProto | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs = super().__call__(*args, **kwargs)
        _export.set_outputs(self.base, [outputs] if isinstance(outputs, str) else outputs)
        self._model = copy.deepcopy(self.base)
        return outputs

    def _built(self) -> onnx.ModelProto:
        if self._model is None:
            raise RuntimeError("Call this block first, inside `with onnxblock.base(model):`.")
        return self._model


class ForwardBlock(_Whole):
    """What `build` returns becomes the model's outputs."""

    def to_model_proto(self) -> onnx.ModelProto:
        return self._built()


class TrainingBlock(_Whole):
    """`build` returns the loss, or the loss and further outputs."""

    def __init__(self) -> None:
        self._trains: dict[str, bool] = {}

    def requires_grad(self, argument_name: str, value: bool = True) -> None:
        """Has an initializer trained or frozen, or gives an input a gradient."""
        self._trains[argument_name] = bool(value)

    def parameters(self) -> Parameters:
        held = self._built().graph.initializer
        trained, frozen = (
            [x for x in held if self._trains.get(x.name) is v] for v in (True, False)
        )
        return trained, frozen

    def to_model_proto(self) -> tuple[onnx.ModelProto, onnx.ModelProto]:
        """The training model and the eval model. Gradients are derived when a Module loads them."""
        names = {
            "requires_grad": [name for name, trains in self._trains.items() if trains],
            "frozen": [each.name for each in self.parameters()[1]],
        }
        training = with_plan(self._built(), file=_recipe.TRAINING, **names)
        evaluation = with_plan(self._built(), file=_recipe.EVAL, **names)
        _export.set_eval_mode(evaluation.graph.node)
        return training, evaluation

"""Optimizers, for `generate_artifacts` or to be called inside `empty_base`."""

import dataclasses

import onnx

from fatwood._graph.values import torch_name
from fatwood.onnx import _tensors
from fatwood.training import _optimizers, _recipe
from fatwood.training.onnxblock._models import Parameters, with_plan
from fatwood.training.onnxblock.blocks import Block

__all__ = ["SGD", "AdamW", "ClipGradNorm"]


@dataclasses.dataclass(frozen=True)
class ClipGradNorm:
    """For an optimizer's `clip_grad`. It limits the total L2 norm of the gradients."""

    max_norm: float


def _limit(clip_grad: ClipGradNorm | None) -> float | None:
    if not isinstance(clip_grad, ClipGradNorm | None):
        raise TypeError(f"clip_grad is a {type(clip_grad).__name__}. Use ClipGradNorm or None.")
    return clip_grad.max_norm if clip_grad else None


class _Optimizer(Block):
    _settings: _optimizers.OrtAdamW | _optimizers.SGD
    _model: onnx.ModelProto | None = None

    def build(self, parameters: Parameters) -> str:
        self._model = with_plan(
            self.base,
            file=_recipe.OPTIMIZER,
            optimizer=type(self._settings).__name__,
            settings={
                name: value
                for name, value in dataclasses.asdict(self._settings).items()
                if name != "groups"
            },
            parameters=[
                (each.name, torch_name(_tensors.dtype_of(each.data_type)), list(each.dims))
                for each in parameters[0]
            ],
        )
        rate = onnx.helper.make_tensor_value_info("learning_rate", onnx.TensorProto.FLOAT, [1])
        self._model.graph.input.append(rate)
        self._model.graph.output.append(rate)
        return rate.name

    def to_model_proto(self) -> onnx.ModelProto:
        """It has the settings alone, for api.Optimizer."""
        if self._model is None:
            raise RuntimeError("Call this block first, inside `with onnxblock.empty_base():`.")
        return self._model


class AdamW(_Optimizer):
    """In onnxruntime's form, which adds `eps` before it corrects the bias, and decays last."""

    def __init__(
        self,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        clip_grad: ClipGradNorm | None = None,
    ) -> None:
        self._settings = _optimizers.OrtAdamW(
            bias_correction=bool(bias_correction),
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            max_grad_norm=_limit(clip_grad),
        )


class SGD(_Optimizer):
    def __init__(self, clip_grad: ClipGradNorm | None = None) -> None:
        self._settings = _optimizers.SGD(max_grad_norm=_limit(clip_grad))

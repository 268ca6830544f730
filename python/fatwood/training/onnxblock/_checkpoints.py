"""Between a model's initializers and a checkpoint."""

import os

import onnx

from fatwood import _build
from fatwood.onnx import _files, _tensors
from fatwood.training._checkpoint import CheckpointState, new_checkpoint
from fatwood.training.onnxblock._models import Parameters


def save_checkpoint(
    parameters: Parameters,
    path_to_checkpoint: str | os.PathLike[str],
    nominal_checkpoint: bool = False,
) -> None:
    """Takes a TrainingBlock's `parameters()`. `nominal_checkpoint` must be False."""
    _build.require_training_apis("save_checkpoint")
    if nominal_checkpoint:
        raise ValueError("Checkpoints have one format. Leave out nominal_checkpoint.")
    new_checkpoint(
        [
            (each.name, [], role, _tensors.from_proto(each))
            for role, group in zip(("parameter", "frozen"), parameters, strict=True)
            for each in group
        ]
    ).save(os.fsencode(path_to_checkpoint), False)


def load_checkpoint_to_model(
    path_to_checkpoint: str | os.PathLike[str], model: onnx.ModelProto
) -> None:
    """Replaces the initializers that the checkpoint has."""
    _files.set_weights(model, CheckpointState.load_checkpoint(path_to_checkpoint).state_dict())

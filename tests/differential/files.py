"""Takes a model through Fatwood's files, so that what runs is what was stored."""

import tempfile
from pathlib import Path

import fatwood
from fatwood.training import api, artifacts


def reloaded_program(model, inputs, dynamic_shapes, portable=False):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.fw")
        fatwood.export(model, inputs, dynamic_shapes, portable=portable).save(path)
        return fatwood.load(path)


def reloaded_training(model, inputs, dynamic_shapes, **options):
    """A module that trains, and its state."""
    with tempfile.TemporaryDirectory() as folder:
        artifacts.generate_artifacts(
            model,
            example_inputs=inputs,
            dynamic_shapes=dynamic_shapes,
            artifact_directory=folder,
            **options,
        )
        state = api.CheckpointState.load_checkpoint(Path(folder, "checkpoint"))
        return api.Module(Path(folder, "training_model.fw"), state), state

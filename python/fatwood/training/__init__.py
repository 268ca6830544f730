"""The training APIs. They need `--config=training_apis` or `--config=training`."""

import importlib
from typing import TYPE_CHECKING

from fatwood.training import api, artifacts
from fatwood.training._adamw import adamw_step
from fatwood.training._wrapper.module import TorchModule

__all__ = ["TorchModule", "adamw_step", "api", "artifacts"]

if TYPE_CHECKING:
    from fatwood.training import onnxblock as onnxblock
else:

    def __getattr__(name: str) -> object:
        """`onnxblock` is imported when it is first used, since it needs the package onnx."""
        if name != "onnxblock":
            raise AttributeError(f"module 'fatwood.training' has no attribute {name!r}")
        return importlib.import_module("fatwood.training.onnxblock")

"""Builds losses and optimizers around an ONNX model, as `onnxruntime.training.onnxblock` does."""

import fatwood.onnx  # noqa: F401 - it says how to install onnx.
from fatwood.training.onnxblock import blocks, loss, optim
from fatwood.training.onnxblock._base import base, empty_base
from fatwood.training.onnxblock._checkpoints import load_checkpoint_to_model, save_checkpoint
from fatwood.training.onnxblock._models import ForwardBlock, TrainingBlock
from fatwood.training.onnxblock.blocks import Block

__all__ = [
    "Block",
    "ForwardBlock",
    "TrainingBlock",
    "base",
    "blocks",
    "empty_base",
    "load_checkpoint_to_model",
    "loss",
    "optim",
    "save_checkpoint",
]

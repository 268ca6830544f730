"""ONNX's ops in torch. Importing a file registers its translations."""

from fatwood.onnx._ops import (
    control,
    convolution,
    elementwise,
    indexing,
    layers,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    shapes,
)
from fatwood.onnx._ops.registry import translation_of

__all__ = [
    "control",
    "convolution",
    "elementwise",
    "indexing",
    "layers",
    "quantization",
    "random",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "translation_of",
]

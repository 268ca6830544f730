"""ONNX's ops in torch. Importing a file registers its translations."""

from fatwood.onnx._ops import (
    control,
    convolution,
    detection,
    elementwise,
    fused,
    fused_attention,
    fused_quantization,
    indexing,
    layers,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    shapes,
    signals,
)
from fatwood.onnx._ops.registry import translation_of

__all__ = [
    "control",
    "convolution",
    "detection",
    "elementwise",
    "fused",
    "fused_attention",
    "fused_quantization",
    "indexing",
    "layers",
    "quantization",
    "random",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "signals",
    "translation_of",
]

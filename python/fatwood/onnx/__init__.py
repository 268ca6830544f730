"""ONNX models as programs. docs/onnx.md is the guide."""

import importlib.util

if not importlib.util.find_spec("onnx"):
    raise ModuleNotFoundError(
        "ONNX models need the package onnx. Run: pip install 'fatwood[onnx]'", name="onnx"
    )

from fatwood.onnx import backend
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._load import load
from fatwood.onnx._weights import UnknownWeightsError

__all__ = ["UnknownWeightsError", "UnsupportedError", "backend", "load"]

"""Fatwood's runtime. docs/runtime.md is the guide."""

import importlib
from typing import TYPE_CHECKING

from fatwood import comm, distributed, nccl, optim, profiler, serving, training
from fatwood._build import BuildInfo, FormatError, NotBuiltError, build_info
from fatwood._capture.errors import CaptureError
from fatwood._passes import Passes
from fatwood._program import Program, Session, export, load

__all__ = [
    "BuildInfo",
    "CaptureError",
    "FormatError",
    "NotBuiltError",
    "Passes",
    "Program",
    "Session",
    "build_info",
    "comm",
    "distributed",
    "export",
    "load",
    "nccl",
    "optim",
    "profiler",
    "serving",
    "training",
]

if TYPE_CHECKING:
    from fatwood import onnx as onnx
else:

    def __getattr__(name: str) -> object:
        """`fatwood.onnx` is imported when it is first used, since its package is optional."""
        if name != "onnx":
            raise AttributeError(f"module 'fatwood' has no attribute {name!r}")
        return importlib.import_module("fatwood.onnx")

"""Fatwood's runtime. docs/runtime.md is the guide."""

import importlib
from typing import TYPE_CHECKING

from fatwood import comm, distributed, nccl, optim, profiler, serving, training
from fatwood._build import BuildInfo, FormatError, NotBuiltError, build_info
from fatwood._capture.errors import CaptureError
from fatwood._export import Entry, export, export_decoder, export_entries
from fatwood._passes import Passes
from fatwood._program import Program, Session, load

__all__ = [
    "BuildInfo",
    "CaptureError",
    "Entry",
    "FormatError",
    "NotBuiltError",
    "Passes",
    "Program",
    "Session",
    "build_info",
    "comm",
    "distributed",
    "export",
    "export_decoder",
    "export_entries",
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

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
    from fatwood import cpp_extension as cpp_extension
    from fatwood import onnx as onnx
else:

    def __getattr__(name: str) -> object:
        """These are imported when they are first used. onnx's own package is optional."""
        if name not in ("cpp_extension", "onnx"):
            raise AttributeError(f"module 'fatwood' has no attribute {name!r}")
        return importlib.import_module(f"fatwood.{name}")

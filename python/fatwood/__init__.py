"""Fatwood's runtime. docs/runtime.md is the guide."""

from fatwood import nccl, optim, profiler, training
from fatwood._build import BuildInfo, FormatError, NotBuiltError, build_info
from fatwood._capture.errors import CaptureError
from fatwood._program import Program, export, load

__all__ = [
    "BuildInfo",
    "CaptureError",
    "FormatError",
    "NotBuiltError",
    "Program",
    "build_info",
    "export",
    "load",
    "nccl",
    "optim",
    "profiler",
    "training",
]

"""Fatwood's runtime. docs/runtime.md is the guide."""

from fatwood import nccl, optim, profiler, training
from fatwood._build import BuildInfo, FormatError, NotBuiltError, build_info
from fatwood._capture.errors import CaptureError
from fatwood._passes import Passes
from fatwood._program import Program, export, load

__all__ = [
    "BuildInfo",
    "CaptureError",
    "FormatError",
    "NotBuiltError",
    "Passes",
    "Program",
    "build_info",
    "export",
    "load",
    "nccl",
    "optim",
    "profiler",
    "training",
]

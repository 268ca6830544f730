"""Fatwood's runtime. docs/runtime.md is the guide."""

from fatwood import nccl, optim, profiler, training
from fatwood._build import BuildInfo, FormatError, NotBuiltError, build_info

__all__ = [
    "BuildInfo",
    "FormatError",
    "NotBuiltError",
    "build_info",
    "nccl",
    "optim",
    "profiler",
    "training",
]

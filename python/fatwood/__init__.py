"""Fatwood's runtime. docs/runtime.md is the guide."""

from fatwood import nccl, optim, profiler, training
from fatwood._build import BuildInfo, NotBuiltError, build_info

__all__ = ["BuildInfo", "NotBuiltError", "build_info", "nccl", "optim", "profiler", "training"]

"""Finds which of CUDA's libraries some code needs."""

import re
from collections.abc import Sequence

_ALWAYS_LINKED = re.compile(
    r"c10(?:_cuda)?|torch(?:_\w+)?|cudart(?:_static)?|cudadevrt|m|dl|rt|pthread|stdc\+\+|gomp"
    r"|python3.*"
)
# Label in @fatwood//libs: its name for the linker, and how its functions' names start. setup.py
# need not link them, since it leaves undefined symbols to the libraries that torch has loaded.
_LIBRARIES = {
    "cublas": ("cublas(?:Lt)?", "cublas"),
    "cudnn": ("cudnn", "cudnn"),
    "cufft": ("cufft", "cufft"),
    "curand": ("curand", "curand"),
    "cusolver": ("cusolver", "cusolver"),
    "cusparse": ("cusparse", "cusparse"),
    "nccl": ("nccl", "nccl"),
    "nvrtc": ("nvrtc", "nvrtc"),
    "nvtx": ("nvToolsExt", "nvtx"),
}


def split(names: Sequence[str], text: str) -> tuple[list[str], list[str]]:
    """Labels for those that are named or that `text` calls, and the names that the rules lack."""
    labels = []
    for label, (library, prefix) in _LIBRARIES.items():
        others = [name for name in names if not re.fullmatch(library, name)]
        if len(others) < len(names) or re.search(rf"\b{prefix}[A-Z]\w*\s*\(", text):
            labels.append(f"@fatwood//libs:{label}")
        names = others
    return labels, [name for name in dict.fromkeys(names) if not _ALWAYS_LINKED.fullmatch(name)]

"""Reads from an unpacked torch wheel what a build has to match, without importing it."""

import mmap
import re
from pathlib import Path

from tools.errors import UserError

# Libraries that rules link by name. A CPU-only torch has just the first four.
_LIBRARIES = {
    "c10": "torch/lib/libc10.so",
    "torch_cpu": "torch/lib/libtorch_cpu.so",
    "torch_python": "torch/lib/libtorch_python.so",
    "gomp": "torch/lib/libgomp*",
    "c10_cuda": "torch/lib/libc10_cuda.so",
    "torch_cuda": "torch/lib/libtorch_cuda.so",
    "cudart": "nvidia/*/lib/libcudart.so.*",
    "cublas": "nvidia/*/lib/libcublas.so.*",
    "cublas_lt": "nvidia/*/lib/libcublasLt.so.*",
    "nvrtc": "nvidia/*/lib/libnvrtc.so.*",
    "nccl": "nvidia/*/lib/libnccl.so.*",
}


def read(site_packages: Path) -> dict[str, object]:
    torch = site_packages / "torch"
    version_file = (torch / "version.py").read_text()
    cuda = re.search(r"^cuda\b.*= '([\d.]+)'", version_file, re.MULTILINE)
    cmake = (torch / "share/cmake/Torch/TorchConfig.cmake").read_text()
    archs = _search(torch / "lib/libtorch_python.so", rb"\0sm_\d+(?: (?:sm|compute)_\w+)+\0")
    return {
        "version": _required(r"__version__ = '([^']+)'", version_file, "version"),
        "cuda_version": cuda[1] if cuda else "",
        "cuda_archs": archs.strip(b"\0").decode(),
        "cxx_standard": int(_required(r"CXX_STANDARD (\d+)", cmake, "C++ standard")),
        "cxx11_abi": bool(_search(torch / "lib/libc10.so", rb"_ZN3c10\w*__cxx11")),
        "libraries": {
            name: str(path.relative_to(site_packages.parent))
            for name, pattern in _LIBRARIES.items()
            for path in sorted(site_packages.glob(pattern))[:1]
        },
    }


def _required(pattern: str, text: str, fact: str) -> str:
    if match := re.search(pattern, text):
        return match[1]
    raise UserError(f"the locked torch does not state its {fact}. Lock torch 2.11 or later.")


def _search(path: Path, pattern: bytes) -> bytes:
    with path.open("rb") as handle, mmap.mmap(handle.fileno(), 0, prot=mmap.PROT_READ) as data:
        match = re.search(pattern, data)
        return match[0] if match else b""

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
    "cudnn": "nvidia/*/lib/libcudnn.so.*",
    "cufft": "nvidia/*/lib/libcufft.so.*",
    "curand": "nvidia/*/lib/libcurand.so.*",
    "cusolver": "nvidia/*/lib/libcusolver.so.*",
    "cusparse": "nvidia/*/lib/libcusparse.so.*",
    "nvrtc": "nvidia/*/lib/libnvrtc.so.*",
    "nccl": "nvidia/*/lib/libnccl.so.*",
}


def cuda_version(torch: Path) -> str:
    """Such as 13.0, or empty for a CPU-only torch."""
    cuda = re.search(r"^cuda\b.*= '([\d.]+)'", (torch / "version.py").read_text(), re.MULTILINE)
    return cuda[1] if cuda else ""


def cxx_standard(torch: Path) -> int:
    cmake = (torch / "share/cmake/Torch/TorchConfig.cmake").read_text()
    return int(_required(r"(?:CXX_STANDARD |cxx_std_)(\d+)", cmake, "C++ standard"))


def read(torch: Path, repository: Path) -> dict[str, object]:
    """`repository` has the libraries, under `site-packages/` or else `cuda_home/`."""
    version_file = (torch / "version.py").read_text()
    archs = _search(torch / "lib/libtorch_python.so", rb"\0sm_\d+(?: (?:sm|compute)_\w+)+\0")
    return {
        "version": _required(r"__version__ = '([^']+)'", version_file, "version"),
        "cuda_version": cuda_version(torch),
        "cuda_archs": archs.strip(b"\0").decode(),
        "cxx_standard": cxx_standard(torch),
        "cxx11_abi": bool(_search(torch / "lib/libc10.so", rb"_ZN3c10\w*__cxx11")),
        "libraries": {
            name: str(path.relative_to(repository))
            for name, pattern in _LIBRARIES.items()
            for place in (f"cuda_home/lib*/{Path(pattern).name}", f"site-packages/{pattern}")
            for path in sorted(repository.glob(place))[:1]
        },
    }


def _required(pattern: str, text: str, fact: str) -> str:
    if match := re.search(pattern, text):
        return match[1]
    raise UserError(f"this torch does not state its {fact}. Use torch 2.11 or later.")


def _search(path: Path, pattern: bytes) -> bytes:
    with path.open("rb") as handle, mmap.mmap(handle.fileno(), 0, prot=mmap.PROT_READ) as data:
        match = re.search(pattern, data)
        return match[0] if match else b""

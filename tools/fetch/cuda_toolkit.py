"""Lays out CUDA's headers and its compiler, from packages or from an installed toolkit."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.errors import UserError
from tools.fetch import store

_PROGRAMS = ("crt", "cudafe++", "fatbinary", "nvcc", "nvcc.profile", "nvlink", "ptxas")


@dataclass(frozen=True)
class Parts:
    """Folders that together hold a toolkit."""

    roots: Sequence[Path]  # Each may have bin/, nvvm/ and lib/.
    includes: Sequence[Path]
    programs: Sequence[
        Path
    ] = ()  # Other roots for bin/ and nvvm/, if those are not this machine's.

    @classmethod
    def of_store(cls, trees: Sequence[Path]) -> "Parts":
        roots = [root for tree in trees for root in tree.glob("site-packages/nvidia/*")]
        return cls(roots, [tree / "include/cuda" for tree in trees])

    @classmethod
    def of_conda(cls, trees: Sequence[Path]) -> "Parts":
        """Programs are at the top of a package, and all else in its folder for the platform."""
        targets = [folder for tree in trees for folder in tree.glob("targets/*")]
        return cls(trees, []) + cls.of_roots(targets)

    @classmethod
    def of_roots(cls, roots: Sequence[Path]) -> "Parts":
        return cls(roots, [root / "include" for root in roots])

    def __add__(self, other: "Parts") -> "Parts":
        return Parts([*self.roots, *other.roots], [*self.includes, *other.includes])


def lay_out_headers(parts: Parts, include: Path) -> None:
    for folder in parts.includes:
        if folder.is_dir():
            store.link_resolved(folder, include)
    _unmark_deduction_guides(include / "cccl/cuda/std/string_view")


def _unmark_deduction_guides(header: Path) -> None:
    """CUDA 13.2 marks some as `__host__`, which is nvcc's default and an error in clang 22."""
    text = header.read_bytes() if header.is_file() else b""
    if (marked := b"\n_CCCL_HOST basic_string_view(") in text:
        header.unlink()  # It is a hard link to the package's own file.
        header.write_bytes(text.replace(marked, b"\nbasic_string_view("))


def lay_out_compiler(parts: Parts, toolkit: Path) -> list[int]:
    """Returns the architectures that it can compile for."""
    places = {f"bin/{name}": f"bin/{name}" for name in _PROGRAMS}
    places |= {f"nvvm/{name}": f"nvvm/{name}" for name in ("bin", "libdevice")}
    roots = parts.programs or parts.roots
    sources = {root / name: place for root in roots for name, place in places.items()}
    for lib in ("lib", "lib64"):
        sources |= {root / lib / "libcudadevrt.a": "lib/libcudadevrt.a" for root in parts.roots}
    # clang reads the toolkit's version from the first, and every fat binary includes the second.
    for name in ("cuda.h", "fatbinary_section.h"):
        sources |= {folder / name: f"include/{name}" for folder in parts.includes}
    for source, place in sources.items():
        if source.exists():
            store.link_resolved(source, toolkit / place)
    for needed in ("bin/nvcc", "nvvm/bin/cicc", "lib/libcudadevrt.a", "include/cuda.h"):
        if not (toolkit / needed).exists():
            raise UserError(f"the CUDA toolkit has no {needed}. Install all of its compiler.")
    codes = subprocess.check_output([toolkit / "bin/nvcc", "--list-gpu-code"], text=True, env={})
    return sorted(int(code.removeprefix("sm_")) for code in codes.split())

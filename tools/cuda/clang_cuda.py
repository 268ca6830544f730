"""Compiles CUDA with clang, which unlike nvcc can use precompiled headers."""

import subprocess
import sys
import zlib

from tools.compile import clang, depfile
from tools.compile.unit import Unit
from tools.cuda import images


def _compile(unit: Unit, mode: list[str]) -> bool:
    # Kernels with internal linkage are named after this, so every pass needs the same.
    identity = f"-cuid={zlib.crc32(unit.options.identity.encode()):08x}"
    mode = [identity, *mode, "-x", "cuda"]
    result, worth_retrying = clang.compile_unit(unit, mode)
    if worth_retrying and (retry := clang.attempt(unit, mode)).returncode == 0:
        clang.note_full_headers(unit)
        result = retry
    sys.stderr.write(result.stdout)
    if result.returncode == 0:
        unit.finish(depfile.read(unit.depfile))
    return result.returncode == 0


def compile_device(unit: Unit) -> bool:
    options = unit.options
    ptx = f"{unit.scratch}/device.ptx"
    if not _compile(unit, ["-S", "-o", ptx]):
        return False
    images.copy_reproducibly(ptx, options.output)
    return images.assemble(
        options, [f"-arch=sm_{options.arch}", "-m64", *(["-c"] if options.rdc else [])]
    )


def compile_host(unit: Unit) -> bool:
    options = unit.options
    if unit.scan.uses_openmp:
        unit.note("mentions OpenMP, which is off when clang compiles CUDA. nvcc turns it on.")
    fatbin = f"{unit.scratch}/device.fatbin"
    fatbinary = [f"{options.toolkit}/bin/fatbinary", "-64", f"--create={fatbin}"]
    fatbinary += ["--device-c"] if options.rdc else []
    # As nvcc does, for the driver's compiler of PTX.
    fatbinary += [f"--cmdline={' '.join(options.ptxas_flag)}"] if options.ptxas_flag else []
    if subprocess.call([*fatbinary, *images.fatbinary_flags(options.image)]):
        return False
    embed = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", fatbin]
    return _compile(unit, [*embed, "-c", "-o", options.output])

"""Compiles CUDA with nvcc, one architecture at a time.

nvcc is a driver that runs a fixed series of tools. It is asked for that series, and each action
runs its share of the steps.
"""

import argparse
import os
import re
import shlex
import shutil
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

from tools.compile import clang, depfile
from tools.compile.unit import Unit
from tools.cuda import images, pruning
from tools.errors import UserError

Step = list[str]


def plan(options: argparse.Namespace, scratch: str, arguments: Sequence[str]) -> list[Step]:
    """The commands that `nvcc ARGUMENTS` would run, with the target's flags for the host's."""
    host, host_flags = (
        (options.gcc, options.gcc_flag) if options.gcc else (options.compiler, options.flag)
    )
    os.environ["TMPDIR"] = scratch
    standard = [flag.replace("gnu++", "c++") for flag in host_flags if flag.startswith("-std=")]
    result = clang.run(
        [f"{options.toolkit}/bin/nvcc", "--dryrun", "--keep", f"--keep-dir={scratch}"]
        + [f"-ccbin={host}", *standard[-1:], *arguments]
    )
    if result.returncode:
        raise UserError(f"{options.label}: {result.stdout.strip()}")
    steps = []
    for line in result.stdout.splitlines():
        if not line.startswith("#$ ") or re.match(r"#\$ (\w+=|rm )", line):
            continue
        tool, *rest = shlex.split(line[3:])
        name = os.path.basename(tool)
        if name == "cicc":
            steps.append([f"{options.toolkit}/nvvm/bin/cicc", *rest])
        elif name in ("cudafe++", "ptxas", "fatbinary", "nvlink"):
            steps.append([f"{options.toolkit}/bin/{name}", *rest])
        else:
            steps.append([host, *host_flags, *rest])
    return steps


def run(steps: Sequence[Step]) -> clang.Result:
    """Runs the steps until one fails, and returns the last result with the output of all."""
    output = ""
    for step in steps:
        result = clang.run(step)
        result.stdout = output = output + result.stdout
        if result.returncode:
            break
    return result


class _Passes:
    """The steps of `nvcc -c` for one architecture, made to agree with those for the others."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        options = unit.options
        arguments = [f"-gencode=arch=compute_{options.arch},code=sm_{options.arch}"]
        if unit.scan.uses_openmp and "-fno-openmp" not in options.flag:
            arguments.append("-Xcompiler=-fopenmp")
        arguments += [*options.cuda_flag, *(["-rdc=true"] if options.rdc else [])]
        arguments += ["-c", options.source, "-o", options.output]
        steps = [self._settle(step) for step in plan(options, unit.scratch, arguments)]
        if len(steps) != 7:
            raise UserError(
                f"{options.label}: with {shlex.join(options.cuda_flag)}, nvcc does other work "
                "than one compile for one architecture. Name architectures in archs, not in flags."
            )
        self.host_preprocess, self.front_end, self.device_preprocess = steps[:3]
        self.cicc, self.ptxas, self.fatbinary, self.host_compile = steps[3:]

        # nvcc would derive this from the absolute path. Kernels with internal linkage are named
        # after it, so every pass needs the same.
        stem = re.sub(r"\W", "_", os.path.basename(options.source), flags=re.ASCII)
        digest = f"{zlib.crc32(options.identity.encode()):08x}"
        with open(operand(self.cicc, "--module_id_file_name"), "w") as handle:
            handle.write(f"_{digest}_{len(stem)}_{stem}_{digest}")

    def _settle(self, step: Step) -> Step:
        options = self._unit.options
        step = [word for word in step if word != "--gen_module_id_file"]
        for index, word in enumerate(step):
            if word.startswith("-D__CUDA_ARCH_LIST__="):
                step[index] = f"-D__CUDA_ARCH_LIST__={options.arch_list}"
            elif word == "--orig_src_path_name":
                step[index + 1] = options.source
        return step

    def run_from_source(self, preprocess: Step, *later: Step) -> clang.Result:
        unit = self._unit

        def attempt(lean: Sequence[str], prune: bool) -> clang.Result:
            compiler, *rest = preprocess
            flags = [*lean, *unit.options.include_flag, "-MD", "-MF", unit.depfile]
            if (result := run([[compiler, *flags, *rest]])).returncode:
                return result
            sys.stderr.write(result.stdout)
            if prune:
                path = Path(operand(preprocess, "-o"))
                text = path.read_text("utf-8", "surrogateescape")
                text = pruning.prune(text, f"{unit.options.torch_include}/torch")
                path.write_text(text, "utf-8", "surrogateescape")
            return run(later)

        lean, prune = unit.lean_flags(), unit.options.lean and preprocess is self.device_preprocess
        result = attempt(lean, prune)
        if (lean or prune) and result.returncode:
            result = attempt([], prune=False)
            if result.returncode == 0:
                clang.note_full_headers(unit)
        return result


def operand(step: Step, option: str) -> str:
    return step[step.index(option) + 1]


def _finish(unit: Unit, result: clang.Result) -> bool:
    sys.stderr.write(result.stdout)
    if result.returncode == 0:
        unit.finish(depfile.read(unit.depfile))
    return result.returncode == 0


def compile_device(unit: Unit) -> bool:
    options, passes = unit.options, _Passes(unit)
    if not _finish(unit, passes.run_from_source(passes.device_preprocess, passes.cicc)):
        return False
    shutil.copyfile(operand(passes.cicc, "--stub_file_name"), options.stub)
    ptx = operand(passes.cicc, "-o")
    images.copy_reproducibly(ptx, options.output)
    flags = [word for word in passes.ptxas[1:-2] if word != ptx]
    return images.assemble(options, flags)


def compile_host(unit: Unit) -> bool:
    options, passes = unit.options, _Passes(unit)
    shutil.copyfile(options.stub, operand(passes.cicc, "--stub_file_name"))
    fatbinary = [word for word in passes.fatbinary if not word.startswith("--image3=")]
    fatbinary += images.fatbinary_flags(options.image)
    # The text is preprocessed by now, so forced includes would be there twice.
    compiler, *flags = passes.host_compile
    host_compile = [compiler, *options.include_flag]
    host_compile += [
        word
        for word, before in zip(flags, ["", *flags], strict=False)
        if "-include" not in (word, before)
    ]
    later = (passes.front_end, fatbinary, host_compile)
    return _finish(unit, passes.run_from_source(passes.host_preprocess, *later))

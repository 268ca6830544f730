"""Compiles one C or C++ file."""

import sys
from collections.abc import Sequence

from tools.compile import clang, depfile, glue
from tools.compile.unit import Unit, parser, scratch_folder, takes_earlier_result


def _compile_plainly(unit: Unit, *extra: str) -> clang.Result:
    """Compiles as `setup.py` would: with gcc if there is one, and with no shortcut."""
    options = unit.options
    compiler, flags = (
        (options.gcc, options.gcc_flag) if options.gcc else (options.compiler, options.flag)
    )
    # It goes before the target's flags, so that their -fno-openmp wins.
    openmp = ["-fopenmp"] if unit.scan.uses_openmp else []
    files = ["-MD", "-MF", unit.depfile, "-c", options.source, "-o", options.output]
    return clang.run([compiler, *extra, *options.include_flag, *openmp, *flags, *files])


def _compile(unit: Unit) -> clang.Result:
    # clang's OpenMP code needs LLVM's runtime, which would start a second pool of threads.
    if unit.scan.uses_openmp:
        if unit.options.gcc:
            unit.note("is compiled with gcc, because it or one of its headers uses OpenMP.")
        lean = unit.lean_flags()
        result = _compile_plainly(unit, *lean)
        return _compile_plainly(unit) if lean and result.returncode else result

    shared = glue.useful(unit)
    mode = glue.front_end(unit) if shared else ["-c", "-o", unit.options.output]
    result, worth_retrying = clang.compile_unit(unit, mode)
    if shared and result.returncode == 0:
        sys.stderr.write(result.stdout)
        return glue.finish(unit, shared)
    if worth_retrying:
        retry = _compile_plainly(unit, "-Wfatal-errors")
        if retry.returncode == 0:
            how = "gcc" if unit.options.gcc else "torch's full headers"
            unit.note(f"was compiled with {how}, after this error: {clang.first_error(result)}")
            return retry
    return result


def main(argv: Sequence[str]) -> int:
    options = parser(__doc__).parse_args(argv)
    if takes_earlier_result(options):
        return 0
    with scratch_folder(options.output) as scratch:
        unit = Unit(options, scratch)
        result = _compile(unit)
        sys.stderr.write(result.stdout)
        if result.returncode == 0:
            unit.finish(depfile.read(unit.depfile))
    return 1 if result.returncode else 0

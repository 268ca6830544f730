"""Profiles a script or a module unchanged, or merges traces."""

import argparse
import atexit
import os
import runpy
import signal
import sys

from fatwood import _C
from fatwood.profiler import Profile, merge, profile

_DEFAULT_OUTPUT = "trace-rank{rank}.pftrace"


def _signal(name: str) -> int:
    try:
        return (
            int(name)
            if name.isdigit()
            else signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"]
        )
    except KeyError:
        raise argparse.ArgumentTypeError(f"{name!r} is no signal. Try USR1.") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m fatwood.profiler",
        usage="%(prog)s [options] (script.py | -m module) [its arguments]\n"
        "       %(prog)s -o OUTPUT --merge TRACE...",
        description=__doc__,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "-o",
        "--output",
        help="a Perfetto trace, or JSON by its suffix; it may hold {pid} and {rank} "
        f"(default: {_DEFAULT_OUTPUT})",
    )
    add("--mode", choices=list(_C.ProfilerMode.__members__), default="cpu")
    add("--capacity", type=int, default=_C.default_capacity, help="events kept for each thread")
    add("--shapes", action="store_true", help="record the shapes of each op's inputs")
    add("--signal", type=_signal, help="write the trace so far whenever this arrives")
    add("--rows", type=int, default=30, help="of the summary (default: %(default)s)")
    add(
        "--group-by",
        action="append",
        choices=["op", "shapes", "module", "source"],
        help="also summarise the nodes of programs by this; it may be repeated",
    )
    add("--merge", nargs="+", metavar="TRACE", help="put these on one timeline")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _run(command: list[str], is_module: bool) -> None:
    sys.argv = command
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    else:
        folder = os.path.dirname(os.path.realpath(command[0]))
        # In place of the working folder, which -m put there unless it was told not to.
        sys.path[: sys.path[0] == os.getcwd()] = [folder]
        runpy.run_path(command[0], run_name="__main__")


def _report(
    recording: Profile, pattern: str, rows: int, group_by: list[str] | None, pid: int
) -> None:
    # A child of a fork would overwrite its parent's trace.
    if os.getpid() != pid and "{pid}" not in pattern:
        return
    recording.stop()
    path = os.fsdecode(_C.path_for_process(os.fsencode(pattern)))
    print(recording.summary(max(rows, 0)), file=sys.stderr)
    if group_by:
        print(f"\n{recording.summary(max(rows, 0), group_by=group_by)}", file=sys.stderr)
    recording.export(path)
    print(f"fatwood: wrote a trace to {path}", file=sys.stderr)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    command = (options.module or []) + options.script
    # The script may change the working folder.
    output = os.path.abspath(options.output or _DEFAULT_OUTPUT)
    try:
        if options.merge:
            if not options.output:
                parser.error("--merge needs -o OUTPUT")
            return merge(options.merge, output)
        if not command:
            parser.error("name a script, or a module after -m")
        if not options.module:
            os.stat(command[0])
        recording = profile(
            options.mode,
            capacity=options.capacity,
            record_shapes=options.shapes,
            dump_path=output,
            dump_signal=options.signal,
        ).start()
    except (OSError, ValueError, RuntimeError) as error:
        parser.exit(2, f"fatwood.profiler: {error}\n")

    # At exit, so that the script's threads have ended and its traceback has been printed.
    atexit.register(_report, recording, output, options.rows, options.group_by, os.getpid())
    _run(command, bool(options.module))


if __name__ == "__main__":
    main()

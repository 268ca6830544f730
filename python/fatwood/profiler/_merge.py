import itertools
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fatwood import _C
from fatwood.profiler._profile import StrPath

_FIRST_SPARE_PID = 1 << 23  # Above every real one.


def _read_json(path: Path) -> tuple[int, int, list[dict[str, Any]]]:
    try:
        trace = json.loads(path.read_bytes())
        events = [event | {"pid": int(event["pid"])} for event in trace["traceEvents"]]
        sum(event.get("ts", 0) for event in events)  # Refuses a time that is no number.
        return int(trace["baseTimeNanoseconds"]), int(trace.get("overwritten", 0)), events
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise _C.FormatError(
            f"Cannot merge {path}: it is damaged, or is no trace that export() wrote ({error!r})."
        ) from None


def _merge_json(paths: list[Path], output: Path) -> None:
    traces = [_read_json(path) for path in paths]
    origin = min(base for base, _, _ in traces)
    taken: set[int] = set()
    spare = (pid for pid in itertools.count(_FIRST_SPARE_PID) if pid not in taken)
    for base, _, events in traces:
        pids = {}
        for pid in sorted({event["pid"] for event in events}):
            pids[pid] = next(spare) if pid in taken else pid
            taken.add(pids[pid])
        for event in events:
            event["pid"] = pids[event["pid"]]
            if "ts" in event:
                event["ts"] = round(event["ts"] + (base - origin) / 1000, 3)
    merged = {
        "displayTimeUnit": "ns",
        "baseTimeNanoseconds": origin,
        "overwritten": sum(overwritten for _, overwritten, _ in traces),
        "traceEvents": [event for _, _, events in traces for event in events],
    }
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".fatwood-") as folder:
        partial = Path(folder, output.name)
        partial.write_text(json.dumps(merged, separators=(",", ":")))
        partial.replace(output)


def merge(traces: Iterable[StrPath], output: StrPath) -> None:
    """Puts the traces of several processes on one timeline, by their machines' wall clocks.

    They and the output are all Perfetto traces, or all end in .json.
    """
    if isinstance(traces, str | os.PathLike):
        raise TypeError("merge() takes a list of paths, and was given one path.")
    paths, target = list({Path(path).resolve(): None for path in traces}), Path(output)
    if not paths:
        raise ValueError("There is no trace to merge. Name at least one.")
    is_json = target.suffix.lower() == ".json"
    for path in paths:
        if (path.suffix.lower() == ".json") != is_json:
            raise ValueError(
                f"Cannot merge {path.name} into {target.name}: one is JSON and the other is not. "
                "Give them all the same suffix."
            )
    if is_json:
        _merge_json(paths, target)
    else:
        _C.merge_perfetto([os.fsencode(path) for path in paths], os.fsencode(target))

"""Records named spans of time, on the host and on the GPU.

with fatwood.profiler.profile() as p:
    with fatwood.profiler.span("step"):
        ...
print(p.summary())
"""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from fatwood import _C

__all__ = ["Profile", "profile", "span"]


class _Record(NamedTuple):
    name: str
    thread: int
    start_ns: int
    duration_ns: int
    device_ms: float | None


class Profile:
    """The spans of one `profile()` block, which can be read once the block has ended."""

    def __init__(self) -> None:
        self._records: list[_Record] | None = None
        self._dropped = 0

    def _finished(self) -> list[_Record]:
        if self._records is None:
            raise RuntimeError("The profile has not ended. Read it after its `with` block.")
        return self._records

    def summary(self) -> str:
        """A table with a row for each name, the longest in total first."""
        by_name: dict[str, list[_Record]] = defaultdict(list)
        for record in self._finished():
            by_name[record.name].append(record)
        timed = any(record.device_ms is not None for record in self._finished())
        totals = {name: sum(r.duration_ns for r in spans) / 1e6 for name, spans in by_name.items()}

        rows = [["span", "calls", "total ms", "mean ms", *(["device ms"] if timed else [])]]
        for name in sorted(totals, key=lambda name: -totals[name]):
            spans = by_name[name]
            times = [totals[name], totals[name] / len(spans)]
            times += [sum(record.device_ms or 0 for record in spans)] if timed else []
            label = name if name.isprintable() else repr(name)
            rows.append([label, str(len(spans)), *(f"{time:.3f}" for time in times)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        if self._dropped:
            lines.append(f"{self._dropped} further spans were not recorded.")
        return "\n".join(lines)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes Chrome's JSON trace format, which Perfetto opens. The name must end in .json."""
        target = Path(path)
        if target.suffix.lower() != ".json":
            raise ValueError(
                f"Cannot write {target.name!r}: give the trace a name ending in .json."
            )
        events = [
            {
                "name": record.name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": record.thread,
                "ts": record.start_ns / 1e3,
                "dur": record.duration_ns / 1e3,
                "args": {} if record.device_ms is None else {"device_ms": record.device_ms},
            }
            for record in self._finished()
        ]
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            partial.write_text(json.dumps({"traceEvents": events, "dropped": self._dropped}))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def profile(mode: Literal["cpu", "cuda", "nvtx"] = "cpu") -> Iterator[Profile]:
    """Records the spans of all threads, up to a million, until the block ends.

    "cuda" also times each span on the current stream, and "nvtx" also opens an NVTX range for
    it. Both need `--config=cuda`.
    """
    modes = _C.ProfilerMode.__members__
    if mode not in modes:
        raise ValueError(f"mode is {mode!r}. It can be {', '.join(modes)}.")
    result = Profile()
    _C.start_profile(modes[mode])
    try:
        yield result
    finally:
        rows, result._dropped = _C.stop_profile()
        result._records = [_Record(*row) for row in rows]


@contextlib.contextmanager
def span(name: str) -> Iterator[None]:
    """Times a block or, as a decorator, each call. Outside a profile it records nothing."""
    if not isinstance(name, str):
        raise TypeError(f"A span's name must be a str, not {type(name).__name__}.")
    native = _C.Span(name.encode(errors="backslashreplace"))
    try:
        yield
    finally:
        native.end()

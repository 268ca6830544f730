import html
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, overload

from fatwood import _C

StrPath = str | os.PathLike[str]


class Totals(NamedTuple):
    """All the calls of one name. The percentiles are within a sixteenth, and the rest exact."""

    calls: int
    total_ns: int
    self_ns: int
    p50_ns: int
    p90_ns: int
    p99_ns: int
    max_ns: int
    device_ns: int | None


class NodeTotals(NamedTuple):
    """All the calls of one group of nodes."""

    calls: int
    total_ns: int
    self_ns: int
    max_ns: int
    device_ns: int | None


def _keys(group_by: str | Sequence[str]) -> list[str]:
    return [group_by] if isinstance(group_by, str) else list(group_by)


class _Summary(str):
    """Text that a notebook shows as a table, and a prompt without quotes."""

    cells: list[list[str]]
    notes: list[str]
    text_columns: int

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            texts = list(map(html.escape, cells))
            names, numbers = texts[: self.text_columns], texts[self.text_columns :]
            parts = [f'<{tag} style="text-align: left"><code>{x}</code></{tag}>' for x in names]
            parts += [f'<{tag} style="text-align: right">{number}</{tag}>' for number in numbers]
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(row(cells, "td") for cells in self.cells[1:])
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return (
            f"<table><thead>{row(self.cells[0], 'th')}</thead><tbody>{body}</tbody></table>{notes}"
        )


class _Results:
    def _read(self) -> _C.Snapshot:
        raise NotImplementedError

    def summary(self, limit: int | None = None, *, group_by: str | Sequence[str] = ()) -> str:
        """A table with a row for each name, or for the `limit` that took longest.

        With `group_by`, it has the nodes of programs alone, with a row for those that agree in
        "op", "shapes", "module" or "source", or in several of them.
        """
        if limit is not None and limit < 0:
            raise ValueError(f"limit is {limit}, and must be at least 0.")
        text, cells, notes = self._read().summary(limit, _keys(group_by))
        result = _Summary(text)
        result.cells, result.notes = cells, notes
        result.text_columns = len(_keys(group_by)) or 1
        return result

    @overload
    def totals(self) -> dict[str, Totals]: ...
    @overload
    def totals(self, *, group_by: str) -> dict[str, NodeTotals]: ...
    @overload
    def totals(
        self, *, group_by: list[str] | tuple[str, ...]
    ) -> dict[tuple[str, ...], NodeTotals]: ...
    def totals(self, *, group_by: str | Sequence[str] = ()) -> Mapping[Any, Totals | NodeTotals]:
        """The summary's numbers, in its order. For a list of keys, each label is a tuple."""
        if not (keys := _keys(group_by)):
            return {row[0]: Totals(*row[1:]) for row in self._read().rows()}
        is_single = isinstance(group_by, str)
        return {
            row[0][0] if is_single else row[0]: NodeTotals(*row[1:])
            for row in self._read().groups(keys)
        }

    @property
    def overwritten(self) -> int:
        """How many events are in the totals, and no longer in the trace."""
        return self._read().overwritten()

    def export(self, path: StrPath) -> None:
        """Writes a Perfetto trace, or Chrome's JSON if the name ends in .json."""
        self._read().write(os.fsencode(path))


class Snapshot(_Results):
    """What a profile held at one moment."""

    def __init__(self, native: _C.Snapshot) -> None:
        self._native = native

    def _read(self) -> _C.Snapshot:
        return self._native


class Profile(_Results):
    """What `profile()` returns. It can be read while it runs, and afterwards."""

    def __init__(self, options: tuple[_C.ProfilerMode, int, bool, bool, bytes, int]) -> None:
        self._options = options
        self._native: _C.Recording | None = None

    def start(self) -> "Profile":
        """Records until `stop`, or until nothing refers to this profile."""
        if self._native is not None:
            raise RuntimeError("This profile has been started already. Call profile() for another.")
        self._native = _C.Recording(*self._options)
        return self

    def stop(self) -> None:
        self._started().stop()

    def snapshot(self) -> Snapshot:
        return Snapshot(self._read())

    def __enter__(self) -> "Profile":
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The dump comes first, because stopping waits for a device that may hang.
        if error is not None and not isinstance(error, SystemExit | GeneratorExit):
            self._started().dump()
        self.stop()

    def _started(self) -> _C.Recording:
        if self._native is None:
            raise RuntimeError("The profile has not started. Use it in `with`, or call start().")
        return self._native

    def _read(self) -> _C.Snapshot:
        return self._started().snapshot()


def profile(
    mode: Literal["cpu", "cuda", "nvtx"] = "cpu",
    *,
    capacity: int = _C.default_capacity,
    record_ops: bool = True,
    record_shapes: bool = False,
    dump_path: StrPath | None = None,
    dump_signal: int | None = None,
) -> Profile:
    """Records the ops, spans and marks of all threads, in a `with` block or from `start()`.

    Args:
      mode: "cuda" also times them on the current stream, and "nvtx" also shows them to Nsight.
        Both need `--config=cuda`.
      capacity: How many of its latest events each thread keeps, at 40 bytes each.
      record_ops: Whether to record torch's ops, or only Fatwood's spans and marks.
      record_shapes: Whether the trace has the shapes of each op's inputs. A node always has its.
      dump_path: Gets a trace if an exception leaves the block. It may hold {pid} and {rank}.
      dump_signal: Writes `dump_path` whenever it arrives, even while the program hangs.
    """
    modes = _C.ProfilerMode.__members__
    if mode not in modes:
        raise ValueError(f"mode is {mode!r}. It can be {', '.join(modes)}.")
    # The native check names the range.
    capacity = min(max(operator.index(capacity), 0), 2**63)
    path = b"" if dump_path is None else os.fsencode(os.path.abspath(dump_path))
    return Profile((modes[mode], capacity, record_ops, record_shapes, path, dump_signal or 0))

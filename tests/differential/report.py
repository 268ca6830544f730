"""Counts results, and groups refusals by their cause, as Markdown."""

import collections
import re
import textwrap
from typing import NamedTuple

from tests.differential.outcomes import Outcome, Result


class Row(NamedTuple):
    subject: str
    column: str
    result: Result

    def __str__(self):
        result = self.result
        head = f"{result.outcome.name}: {self.subject}; {self.column}; {result.call}"
        return f"{head}; {result.inputs}\n{textwrap.indent(result.message.strip(), '    ')}"


def rows_of(finished):
    """From pairs of a check and its results."""
    for check, results in finished:
        yield from (Row(check.subject, check.column, result) for result in results)


def _counts(outcomes):
    counted = collections.Counter(outcomes)
    return [counted[outcome] for outcome in Outcome]


def _remarks(rows):
    found = (row.result.message for row in rows if row.result.outcome is Outcome.right)
    return collections.Counter(filter(None, found))


def line(subject, rows):
    counts = zip(Outcome, _counts(row.result.outcome for row in rows), strict=True)
    cells = "  ".join(f"{outcome.name} {count:<3}" for outcome, count in counts)
    return f"{subject:<44} {cells} {'; '.join(_remarks(rows))}".rstrip()


def _table(header, lines):
    lines = [header, ["---"] * len(header), *lines]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def cause(result):
    """A refusal's first sentence, without what is particular to one model or one call."""
    if result.call != "capture":
        is_fixed = "The input `" in result.message
        return f"{'Capture fixed a size or tied two' if is_fixed else 'A guard'}: {result.call}"
    if "The core has no kernel" in result.message:
        return "The core has no kernel for one of its ops"
    reason = re.sub(r"\ACannot capture (the model\. |.*\n    .*\n)", "", result.message)
    sentence = re.split(r"\.\s|\n", reason)[0].rstrip(".")
    sentence = re.sub(r"`[^`]*`|\b(aten|prims?)(\.|::)[\w.]+|\b[su]?\d+\b", "…", sentence)
    return textwrap.shorten(sentence, 140, placeholder=" …").replace("|", "\\|")


def _refusals(rows, subjects):
    causes = collections.defaultdict(dict)
    for subject, column, result in rows:
        if result.outcome is Outcome.refused:
            causes[cause(result)].setdefault(subject, set()).add(column.partition(",")[0])
    lines = []
    for text, refused in sorted(causes.items(), key=lambda item: (-len(item[1]), item[0])):
        names = (
            f"`{name}`"
            + ("" if parts & {"forward", "export"} else f" ({', '.join(sorted(parts))})")
            for name, parts in sorted(refused.items())
        )
        lines.append([text, len(refused), ", ".join(names)])
    return _table(["Refused because", subjects.capitalize(), "Which"], lines) if lines else ""


def _counted(rows, columns, subjects):
    worst = {}
    for row in rows:
        worst[row.subject] = max(worst.get(row.subject, Outcome.right), row.result.outcome)
    lines = [
        [column.capitalize(), *_counts(row.result.outcome for row in rows if row.column == column)]
        for column in columns
    ]
    lines.append(["**All calls**", *_counts(row.result.outcome for row in rows)])
    lines.append([f"**{len(worst)} {subjects}**, by their worst call", *_counts(worst.values())])
    remarks = "".join(f"- {text}: {count}\n" for text, count in sorted(_remarks(rows).items()))
    return [
        _table(["Calls", *(outcome.name.capitalize() for outcome in Outcome)], lines),
        remarks and f"Among the right calls:\n\n{remarks}",
    ]


def summary(rows, columns, subjects):
    return "\n".join(filter(None, [*_counted(rows, columns, subjects), _refusals(rows, subjects)]))


def portable_summary(rows, columns, subjects):
    """One is portable if each of its captures succeeds, and no call is wrong or crashes."""
    names = {row.subject for row in rows}
    failed = {
        row.subject
        for row in rows
        if row.result.call == "capture" or row.result.outcome >= Outcome.wrong
    }
    count = len(names - failed)
    share = f"**{count} of {len(names)} {subjects} are portable ({count / len(names):.0%}).**\n"
    parts = [share, *_counted(rows, columns, subjects), _refusals(rows, subjects)]
    return "\n".join(filter(None, parts))


def rewrite(page, subjects, text):
    """Replaces what lies between the page's two marks for `subjects`."""
    start, end = f"<!-- {subjects}: generated -->\n", f"<!-- {subjects}: end -->\n"
    before, rest = page.read_text().split(start)
    page.write_text(before + start + text + end + rest.split(end)[1])

"""Draws rows of spans as an SVG."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Span(NamedTuple):
    event: Mapping[str, Any]  # From a trace.
    kind: str
    text: str = ""


def draw(rows: Sequence[tuple[str, Sequence[Span]]], colours: Mapping[str, str]) -> str:
    """Each row has a title, and each kind of span a colour."""
    events = [span.event for _, spans in rows for span in spans]
    start = min(event["ts"] for event in events)
    length = max(event["ts"] + event["dur"] for event in events) - start
    left, width, pitch = 80, 700, 34
    bottom = 10 + pitch * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="790" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="780" y="{bottom + 14}" text-anchor="end">{length / 1e3:.0f} ms</text>',
    ]
    for index, (title, spans) in enumerate(rows):
        top = 10 + pitch * index
        parts.append(f'<text x="8" y="{top + 19}">{title}</text>')
        for event, kind, text in spans:
            x, size = left + (event["ts"] - start) * width / length, event["dur"] * width / length
            parts.append(
                f'<rect x="{x:.1f}" y="{top}" width="{size:.1f}" height="28" '
                f'fill="{colours[kind]}" stroke="white"/>'
            )
            if text:
                middle = f'x="{x + size / 2:.1f}" y="{top + 19}" text-anchor="middle"'
                parts.append(f"<text {middle}>{text}</text>")
    for i, (name, colour) in enumerate(colours.items()):
        x = left + 125 * i
        parts.append(f'<rect x="{x}" y="{bottom + 3}" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 18}" y="{bottom + 14}">{name}</text>')
    return "\n".join([*parts, "</svg>"])

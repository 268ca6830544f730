"""Presents the results as a Markdown table and as a chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from benchmarks.measure import Cost, total

GOALS = {
    "CPU, precompiled headers cached": 13,
    "CPU, nothing cached": 4,
    "Edit one .cpp": 12,
    "CUDA, nvcc, nothing cached": 4.5,
    "load_inline, a second small kernel": 10,
}


@dataclass(frozen=True)
class Row:
    case: str
    peer: Sequence[Cost]  # For each project.
    ours: Sequence[Cost]

    @property
    def ratio(self) -> float:
        return total(self.peer).seconds / total(self.ours).seconds


def table(rows: Sequence[Row], projects: Sequence[str]) -> str:
    heads = [
        "Case",
        "setup.py",
        "Fatwood",
        "Times faster",
        "Goal",
        *projects,
        "Peak MB, setup.py",
        "Fatwood",
    ]
    lines = [heads, ["---", *["---:"] * (len(heads) - 1)]]
    blank = [""] * len(projects)
    for row in rows:
        sums = [total(row.peer), total(row.ours)]
        ratios = [
            peer.seconds / ours.seconds for peer, ours in zip(row.peer, row.ours, strict=True)
        ]
        lines.append(
            [row.case, *(f"{cost.seconds:.1f} s" for cost in sums), f"**{row.ratio:.1f}**"]
            + [str(GOALS.get(row.case, ""))]
            + ([f"{ratio:.1f}" for ratio in ratios] if len(ratios) == len(projects) else blank)
            + [f"{cost.peak_mb:.0f}" for cost in sums]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(rows: Sequence[Row]) -> str:
    """An SVG with a bar for each case, and a line where setup.py is."""
    left, width, pitch = 350, 330, 30
    scale = width / max(row.ratio for row in rows)
    bottom = 40 + pitch * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="22" font-weight="bold">Times faster than setup.py with ninja</text>',
    ]
    for index, row in enumerate(rows):
        top, length = 40 + pitch * index, row.ratio * scale
        parts += [
            f'<text x="{left - 10}" y="{top + 15}" text-anchor="end">{escape(row.case)}</text>',
            f'<rect x="{left}" y="{top}" width="{length:.0f}" height="20" fill="#c8641e"/>',
            f'<text x="{left + length + 6:.0f}" y="{top + 15}">{row.ratio:.1f}</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.0f} 34V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.0f}" y="{bottom + 16}" text-anchor="middle">setup.py</text>',
        "</svg>",
    ]
    return "\n".join(parts) + "\n"

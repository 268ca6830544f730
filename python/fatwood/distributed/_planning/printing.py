"""The parts of a printed plan."""

from collections.abc import Mapping, Sequence

from fatwood.distributed._layout import Placement
from fatwood.distributed._planning.homes import Home


def in_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def in_bytes(size: float) -> str:
    power = sum(size >= 1000**each for each in (1, 2, 3, 4))
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def rows_for(homes: Mapping[str, Home], placement: Placement) -> list[tuple[str, ...]]:
    """Each weight's layout, and that of the optimizer's state if it differs."""
    rows: list[tuple[str, ...]] = []
    for name, home in homes.items():
        axes = len(placement.shape)
        weight, state = (home.tiling(x[:axes], placement) for x in (home.weight, home.state))
        apart = f"optimizer {state}" if state != weight else ""
        rows.append((name, str(list(weight.shape)), str(weight), apart))
    return rows

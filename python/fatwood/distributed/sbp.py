"""How a global tensor lies along one axis of its placement: split, broadcast or a partial sum."""

import operator
from dataclasses import dataclass

__all__ = ["Sbp", "broadcast", "partial_sum", "split"]


@dataclass(frozen=True, repr=False)
class Sbp:
    """One of `split(dim)`, `broadcast` and `partial_sum`."""

    kind: str
    dim: int | None = None

    def __repr__(self) -> str:
        return self.kind if self.dim is None else f"{self.kind}({self.dim})"


def split(dim: int) -> Sbp:
    """Each rank has a run of that dimension. 5 rows on 4 ranks are 2, 1, 1 and 1."""
    return Sbp("split", operator.index(dim))


# Each rank has the whole.
broadcast = Sbp("broadcast")

# Each rank has a tensor of the whole's shape, and the whole is their sum.
partial_sum = Sbp("partial_sum")

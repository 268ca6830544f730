"""What a value is, if the batch is thought of as split into pieces that run alone.

It is the same in every piece (None), split as the batch is (Rows), or neither (Mixed).
"""

import enum
from dataclasses import dataclass

from fatwood._graph import Node
from fatwood._rows.flow import described

ANY = 0  # The `outer` of a value that does not vary along its dimension.


@dataclass(frozen=True)
class Rows:
    """Dimension `dim` has the factors `outer`, the batch size, and the rest, in that order."""

    dim: int
    outer: int = 1
    numbered_by: Node | None = None  # Its elements depend on their rows' numbers, from this node.


class Cause(enum.Enum):
    """Each completes a sentence about a node."""

    ADDS = "adds up the rows of the batch"
    AVERAGES = "takes a mean over the batch"
    BENDS = "is not linear in a gradient that is a sum over the batch"
    COMBINES = "works across the rows of the batch"
    DRAWS = "draws one random number for the whole batch"
    INTERLEAVES = "lines up each row of the batch with other rows"
    NORMALISES = "normalises over the batch"
    NUMBER = "uses the batch size as a number"
    POSITION = "gives each row its position in the batch"
    READS = "takes a number from the batch's values"
    RESIZES = "makes a tensor that does not have one part for each row of the batch"
    SCATTERS = "adds the rows of the batch into one tensor"
    SPREADS = "gives each row something that was summed over the batch"
    UNKNOWN = "has no rule that shows it to keep the rows of a batch apart"


@dataclass(frozen=True)
class Mixed:
    node: Node
    cause: Cause

    def __str__(self) -> str:
        return f"{described(self.node)} {self.cause.value}"


State = Rows | Mixed | None

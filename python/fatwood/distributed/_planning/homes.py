"""Where a weight lies between steps."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Layout, Placement
from fatwood.distributed._planning.factors import Factored, Tiling, finer

WEIGHT, STATE, SUM = range(3)  # The places of a home's codes in an option.


class Home(NamedTuple):
    """In the finer shape. All but `weight` matter only if it is trained."""

    factored: Factored
    weight: Codes
    state: Codes  # Of its moments, and of the gradient that the optimizer takes.
    sum: Codes  # Of its gradient, while micro-batches add to it.

    def tiling(self, codes: Codes, placement: Placement) -> Tiling:
        """The placement may have an axis more, for the stages that each have a copy."""
        codes = (BROADCAST,) * (len(placement.shape) - len(codes)) + codes
        return Tiling(self.factored, Layout(finer(self.factored), placement, codes))


def _is_within(state: Codes, weight: Codes) -> bool:
    """Whether each rank's piece of the first is a box of its piece of the second."""
    return all(
        code == weight[axis] or (weight[axis] == BROADCAST and code not in weight[axis + 1 :])
        for axis, code in enumerate(state)
    )


def for_training(layouts: Sequence[Codes], has_replicas: bool) -> Iterator[tuple[Codes, ...]]:
    """Replicas add up their gradients for each micro-batch, or keep their own until the last."""
    for weight, state in itertools.product(layouts, repeat=2):
        if _is_within(state, weight):
            yield weight, state, state
            if has_replicas:
                yield weight, state, (PARTIAL, *state[1:])

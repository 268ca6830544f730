"""Draws tokens from a decoder."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence

import torch


def choose(logits: torch.Tensor, temperature: float, top_p: float, draws: torch.Generator) -> int:
    """From the fewest likeliest tokens whose chances add up to `top_p`."""
    if temperature == 0:
        return int(logits.argmax())
    chances, tokens = ((logits.double() - logits.max()) / temperature).softmax(0), None
    if top_p < 1:
        # No rarer token can be among them, and sorting them all would take as long as a step.
        (tokens,) = (chances >= (1 - top_p) / len(chances)).nonzero(as_tuple=True)
        chances, order = chances[tokens].sort(descending=True, stable=True)
        chances, tokens = chances[chances.cumsum(0) - chances < top_p], tokens[order]
    totals = chances.cumsum(0)
    point = torch.rand((), dtype=torch.float64, generator=draws) * totals[-1]
    index = min(int(torch.searchsorted(totals, point, right=True)), len(totals) - 1)
    return index if tokens is None else int(tokens[index])


def tokens_after(
    session: Callable[[torch.Tensor], torch.Tensor],
    prompt: Sequence[int],
    count: int,
    stops: Collection[int],
    temperature: float,
    top_p: float,
    seed: int | None,
) -> Iterator[int]:
    if not (0 <= temperature < math.inf and 0 < top_p <= 1):
        raise ValueError(
            f"The temperature is {temperature} and top-p is {top_p}. The first must be at least 0, "
            "and the second above 0 and at most 1."
        )
    draws = torch.Generator()
    draws.seed() if seed is None else draws.manual_seed(seed % 2**64)
    for _ in range(count):
        token = choose(session(torch.tensor([prompt]))[0].cpu(), temperature, top_p, draws)
        if token in stops:
            return
        yield token
        prompt = [token]

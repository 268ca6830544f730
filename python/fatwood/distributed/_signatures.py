"""The SBP signatures of a call: the layouts of its operands and results in which ranks can run it.

On a 2-D placement, a signature is one for each axis.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Shape
from fatwood.distributed._patterns import Label, Pattern


class Split(NamedTuple):
    """One way to split a label."""

    label: Label
    size: int
    dims: Mapping[int, int]  # By tensor.
    must_divide: bool = False  # Uneven pieces would not be balanced in every tensor.


class Signature(NamedTuple):
    codes: tuple[Codes, ...]  # By tensor.
    share: float  # Of the work, on the busiest rank.


def leading_splits(pattern: Pattern) -> Iterator[Split]:
    """Those in which each rank has one run of each dimension, as global tensors do."""
    for label, size, places in pattern.labels:
        if all(outer == 1 for *_, outer in places):
            is_part = any(pattern.shapes[tensor][dim] != size for tensor, dim, _ in places)
            yield Split(label, size, {tensor: dim for tensor, dim, _ in places}, is_part)


def _codes_for(pattern: Pattern, split: Split) -> Codes:
    tensors = range(len(pattern.shapes))
    sums = [
        tensor
        for tensor in tensors[pattern.operands :]
        if tensor not in split.dims and (tensor, split.label) not in pattern.independent
    ]
    partial = {*sums, *pattern.added} if sums else set()
    return tuple(split.dims.get(i, PARTIAL if i in partial else BROADCAST) for i in tensors)


def on_one_axis(pattern: Pattern, splits: Iterable[Split]) -> list[tuple[Codes, Split | None]]:
    """Each has a code for each tensor. The first is that with all broadcast."""
    tensors, count = range(len(pattern.shapes)), pattern.operands
    unsplit = [(BROADCAST,) * len(tensors)]
    for linear in pattern.linear:
        unsplit.append(tuple(PARTIAL if i in linear or i >= count else BROADCAST for i in tensors))
    if pattern.shape_only:
        unsplit.append(tuple(PARTIAL if i < count else BROADCAST for i in tensors))
    return [(each, None) for each in unsplit] + [(_codes_for(pattern, s), s) for s in splits]


def signatures(
    pattern: Pattern, splits: Iterable[Split], mesh: Shape, may_be_empty: bool
) -> Iterator[Signature]:
    single = on_one_axis(pattern, splits)
    choices = [single if count > 1 or may_be_empty else single[:1] for count in mesh]
    for chosen in itertools.product(*choices):
        share = 1.0
        for split in {id(split): split for _, split in chosen if split}.values():
            ranks = math.prod(n for n, (_, each) in zip(mesh, chosen, strict=True) if each is split)
            if (split.must_divide and split.size % ranks) or (
                ranks > split.size and not may_be_empty
            ):
                break
            share *= -(-split.size // ranks) / split.size
        else:
            yield Signature(tuple(zip(*(codes for codes, _ in chosen), strict=True)), share)

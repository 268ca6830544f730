"""What an op takes, and what it does besides giving results."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fatwood import _C
from fatwood._internals import eager

GUARD = "guard"  # The op of a node that ends the run unless its one operand is true.
CHECK_STRIDES = "fatwood::check_strides"


@dataclass(frozen=True)
class Operator:
    defaults: Mapping[str, Any]  # Has every argument, in order.
    written: tuple[str, ...] = ()  # The arguments that it may change.
    viewed: tuple[str, ...] = ()  # Those whose memory its results may share.
    is_random: bool = False
    numeric: frozenset[str] = frozenset()  # Those that it computes with: no sizes or places.


@functools.lru_cache(maxsize=1024)
def operator_named(name: str) -> Operator:
    """The facts are the runtime's own. It raises FormatError for an op that no program may hold."""
    if name == GUARD:
        return Operator({"condition": None})
    written, viewed, is_random = _C.op_facts(name)
    arguments = eager.schema_named(*name.partition(".")[::2]).arguments
    return Operator(
        {argument.name: argument.default_value for argument in arguments},
        tuple(arguments[index].name for index in written),
        tuple(arguments[index].name for index in viewed),
        is_random,
        frozenset(argument.name for argument in arguments if "int" not in str(argument.type)),
    )


def overload_named(name: str) -> Any:
    """Torch's own object, which calls it."""
    library, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, library), base), overload or "default")

"""Torch's definitions of ops in simpler ones, and what they ask about sizes."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import _decomp, _refs

from fatwood._internals import names_in

TABLE: dict[Any, Callable[..., Any]] = _decomp.decomposition_table
FOLDERS = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (_decomp, _refs))
# These ask about sizes only to broadcast or to reshape, which the ops do again whenever they run.
ASK_TO_FIT_SHAPES = names_in(_refs, "_broadcast_shapes", "should_expand")

assert_true = torch._assert_async


def is_composite(op: torch._ops.OpOverload) -> bool:
    """Whether torch itself runs it as other ops, as it does `linear`."""
    return bool(op._can_decompose())

"""Torch's definitions of ops in simpler ones, and what they ask about sizes."""

import inspect
import os
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import _decomp, _refs
from torch.fx.experimental import sym_node

from fatwood._internals import names_in

TABLE: dict[Any, Callable[..., Any]] = _decomp.decomposition_table
_FOLDERS = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (_decomp, _refs))
# These ask about sizes only to broadcast or to reshape, which the ops do again whenever they run.
_ASK_TO_FIT_SHAPES = names_in(_refs, "_broadcast_shapes", "should_expand")

assert_true = torch._assert_async


def chooses_ops(asker: FrameType) -> bool:
    """Whether it is a decomposition that asks about a size to choose between its branches."""
    code = asker.f_code
    if not code.co_filename.startswith(_FOLDERS) or code.co_name in _ASK_TO_FIT_SHAPES:
        return False
    # Only C++ calls a SymNode directly, as it does for `contiguous`.
    callee = next(
        frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if frame.f_back is asker
    )
    return callee.f_code.co_filename != sym_node.__file__


def is_composite(op: torch._ops.OpOverload) -> bool:
    """Whether torch itself runs it as other ops, as it does `linear`."""
    has, keys = torch._C._dispatch_has_kernel_for_dispatch_key, torch._C.DispatchKey
    return has(op.name(), keys.CompositeImplicitAutograd) and not has(op.name(), keys.CPU)

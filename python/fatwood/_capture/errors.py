"""Finds the user's line behind an op, a guard or a failure."""

import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

import torch

_TORCH = os.path.dirname(torch.__file__) + os.sep
_FATWOOD = os.path.dirname(os.path.dirname(__file__)) + os.sep

Place = tuple[str, int]


class CaptureError(RuntimeError):
    """A model does something that a program cannot hold."""


def is_model_code(frame: FrameType) -> bool:
    """Whether it is the user's, or one of torch's layers."""
    path = frame.f_code.co_filename
    return path.startswith(_TORCH + "nn" + os.sep) or not path.startswith((_TORCH, _FATWOOD))


def _choose(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """The innermost line of the user's, or else of torch's layers. `frames` go outwards."""
    layer = None
    for frame, line in frames:
        path = frame.f_code.co_filename
        if path.startswith(_FATWOOD) and frame.f_code.co_name == "run_traced":
            break
        if not path.startswith((_TORCH, _FATWOOD, "<frozen", "<__")) and not path.endswith(
            (f"{os.sep}contextlib.py", f"{os.sep}functools.py")
        ):
            return path, line
        if frame.f_code.co_name == "forward":
            layer = layer or (path, line)
    return layer


def current_source() -> str:
    """Such as "model.py:17". A file keeps no folder of the machine that made it."""
    place = _choose(traceback.walk_stack(sys._getframe()))
    return f"{os.path.basename(place[0])}:{place[1]}" if place else ""


def located(reason: str, error: BaseException) -> CaptureError:
    place = _choose(reversed(list(traceback.walk_tb(error.__traceback__))))
    if not place:
        return CaptureError(f"Cannot capture the model. {reason}")
    code = linecache.getline(*place).strip()
    return CaptureError(f"Cannot capture {place[0]}:{place[1]}\n    {code}\n{reason}")

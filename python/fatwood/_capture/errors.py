"""Finds the user's line behind an op, a guard or a failure."""

import contextlib
import contextvars
import functools
import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

import torch

_TORCH = os.path.dirname(torch.__file__) + os.sep
_FATWOOD = os.path.dirname(os.path.dirname(__file__)) + os.sep

_STANDARD = os.path.dirname(os.path.realpath(os.__file__))
_LIBRARIES = {"fatwood", "google", "mpmath", "numpy", "onnx", "sympy", "torch"}
_TRANSLATIONS = os.path.join(_FATWOOD, "onnx", "")
_LAYERS = (
    _TRANSLATIONS,
    *(_TORCH + name + os.sep for name in ("ao", "distributions", "masked", "nn", "signal")),
    _TORCH + "functional.py",
)

Place = tuple[str, int]

_part = contextvars.ContextVar("part", default="")
_module = contextvars.ContextVar("module", default="")


class CaptureError(RuntimeError):
    """A model does something that a program cannot hold."""


class ModelRaisedError(CaptureError):
    """The model raised an error of its own, as it would in eager torch."""

    summary = ""


class NotPortableError(CaptureError):
    """A model needs more than the core's kernels."""


class Retrace(BaseException):
    """Something was learnt that a trace must know from its start. No model can catch this."""


class Frozen(BaseException):
    """Ends a trace with a CaptureError. A model that caught that would go on with a wrong path."""


def is_translating() -> bool:
    """Whether a graph is being walked, and no Python of a model's runs."""
    return bool(_part.get())


@functools.lru_cache(maxsize=4096)
def is_library(module_name: str | None) -> bool:
    """Whether a module is Python's, torch's or ours, and so keeps no state of a model's."""
    top = str(module_name).partition(".")[0]
    path = getattr(sys.modules.get(top), "__file__", None) or _STANDARD
    return top in _LIBRARIES or (
        top in sys.stdlib_module_names and os.path.realpath(path).startswith(_STANDARD)
    )


def is_model_code(frame: FrameType) -> bool:
    """Whether it is the user's, torch's public Python, or the translation of an ONNX op."""
    path = frame.f_code.co_filename
    return path.startswith(_LAYERS) or not path.startswith((_TORCH, _FATWOOD))


@contextlib.contextmanager
def in_module(name: str) -> Iterator[None]:
    token = _module.set(name)
    try:
        yield
    finally:
        _module.reset(token)


def current_module() -> str:
    """Such as "encoder.layers.0". It is empty for the model itself."""
    return _module.get()


@contextlib.contextmanager
def within(part: str, module: str = "") -> Iterator[None]:
    """For a model that is no Python code: the outermost `part` takes the place of a line."""
    token = _part.set(_part.get() or part)
    try:
        with in_module(module or _module.get()):
            yield
    except Exception as error:
        vars(error).setdefault("fatwood_parts", []).append(part)
        raise
    finally:
        _part.reset(token)


def _choose(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """The innermost line of the user's, or else of torch's layers. `frames` go outwards."""
    layer = None
    for frame, line in frames:
        path = frame.f_code.co_filename
        if path.startswith(_FATWOOD) and frame.f_code.co_name == "run_traced":
            break
        if not (is_library(frame.f_globals.get("__name__")) or path.startswith("<__")):
            return path, line
        if frame.f_code.co_name == "forward":
            layer = layer or (path, line)
    return layer


def current_source() -> str:
    """Such as "model.py:17". A file keeps no folder of the machine that made it."""
    if part := _part.get():
        return part
    place = _choose(traceback.walk_stack(sys._getframe()))
    return f"{os.path.basename(place[0])}:{place[1]}" if place else ""


def at(place: Place | None, reason: str, kind: type[CaptureError] = CaptureError) -> CaptureError:
    if not place:
        return kind(f"Cannot capture the model. {reason}")
    code = linecache.getline(*place).strip()
    return kind(f"Cannot capture {place[0]}:{place[1]}\n    {code}\n{reason}")


def located(reason: str | None, error: BaseException) -> CaptureError:
    """With no `reason`, the error is the model's own."""
    kind = type(error) if isinstance(error, CaptureError) else CaptureError
    summary = f"{type(error).__name__}: {error}".partition("\nException raised from")[0]
    kind, reason = (ModelRaisedError, summary) if reason is None else (kind, reason)
    if parts := vars(error).get("fatwood_parts"):
        made = kind(f"Cannot capture the node {' in '.join(parts)}. {reason}")
    elif reason.startswith("Cannot capture"):
        made = kind(reason)
    else:
        made = at(_choose(reversed(list(traceback.walk_tb(error.__traceback__)))), reason, kind)
    if isinstance(made, ModelRaisedError):
        made.summary = summary[:200]
    return made

"""Random numbers that Python draws. A program cannot draw them again, so they decide nothing."""

import contextlib
import operator
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from fatwood._capture import patches
from fatwood._capture.errors import Frozen, is_library

_FROM_0_TO_1 = ("rand", "random", "random_sample", "ranf", "sample", "uniform")
_ON_THE_WAY = ("contextlib", "torch.cuda", "torch.cuda.random", "torch.random")
_SEEDING = ("fork_rng", "manual_seed", "manual_seed_all", "seed", "set_rng_state")


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise Frozen(
        "It draws from Python's or numpy's generator, and a program would keep that draw for "
        "good. Draw a tensor with torch, or pass the number as an input. For layer drop, set the "
        "rate to 0, or use fatwood.training.TorchModule."
    )


def outcome(test: Callable[[Any, Any], Any], low: float, high: float, bound: Any) -> bool | None:
    """Of comparing a draw between `low` and `high` with `bound`, if it is always the same."""
    if isinstance(bound, int | float) and not low < bound < high:
        return bool(test((low + high) / 2, bound))
    return None


class _Draw:
    """It can only be compared with a rate that settles the matter, such as 0."""

    def __init__(self, low: float = 0.0, high: float = 1.0) -> None:
        self._low, self._high = low, high

    def _compare(self, test: Callable[[Any, Any], Any], bound: Any) -> bool:
        found = outcome(test, self._low, self._high, bound)
        return _refuse() if found is None else found

    def __lt__(self, bound: Any) -> bool:
        return self._compare(operator.lt, bound)

    def __gt__(self, bound: Any) -> bool:
        return self._compare(operator.gt, bound)

    __le__, __ge__ = __lt__, __gt__
    __bool__ = __float__ = __int__ = __index__ = __array__ = __round__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _refuse
    __truediv__ = __rtruediv__ = __torch_function__ = __getitem__ = _refuse


def check_call(frame: FrameType) -> None:
    """Refuses a call that seeds torch's generator, or that asks the system for entropy."""
    code, module = frame.f_code, frame.f_globals.get("__name__")
    if module in ("torch.random", "torch.cuda.random") and code.co_name in _SEEDING:
        # Activation checkpointing restores it. The tracer refuses any draw that it would repeat.
        callers = (caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame))
        if next(x for x in callers if x not in _ON_THE_WAY) != "torch.utils.checkpoint":
            refuse_seeding()
    if module == "random":
        local = frame.f_locals
        is_unseeded = code.co_name == "seed" and local.get("a") is None
        if is_unseeded or isinstance(local.get("self"), random.SystemRandom):
            caller: Any = frame
            while caller.f_globals.get("__name__") in ("random", "secrets"):
                caller = caller.f_back
            if not is_library(caller.f_globals.get("__name__")):
                _refuse()


def refuse_seeding() -> NoReturn:
    raise Frozen(
        "It seeds or restores torch's generator, and a program only draws from it. Seed before "
        "the call, keep fixed noise in a buffer, or use fatwood.training.TorchModule."
    )


class Generators:
    """Stands for the functions of `random` and `numpy.random`.

    A model that seeds one draws the same at every call, and gets a generator of its own.
    """

    def __init__(self) -> None:
        self._seeded: dict[Any, Any] = {}
        self._places = [
            (module, name, function)
            for module in (random, np.random)
            for name, function in vars(module).items()
            if name == "seed" or isinstance(getattr(function, "__self__", None), _own(module))
        ]
        # By the ids of the originals.
        self.stand_ins = {
            id(function): patches.for_this_thread(function, self._stand_in(module, name, function))
            for module, name, function in self._places
        }

    def _stand_in(self, module: Any, name: str, original: Any) -> Callable[..., Any]:
        def draw(*args: Any, **kwargs: Any) -> Any:
            if is_library(sys._getframe(2).f_globals.get("__name__")):
                return original(*args, **kwargs)
            if name == "seed" and (seed := next(iter([*args, *kwargs.values()]), None)) is not None:
                self._seeded[module] = _own(module)(seed)
                return None
            if module in self._seeded and name != "seed":
                return getattr(self._seeded[module], name)(*args, **kwargs)
            is_plain = all(isinstance(x, int | float) for x in args) and not kwargs
            if name in _FROM_0_TO_1 and is_plain and len(args) in (0, 2 * (name == "uniform")):
                return _Draw(*sorted(args))
            _refuse()

        return draw

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        self._seeded.clear()
        with contextlib.ExitStack() as stack:
            for module, name, function in self._places:
                stack.enter_context(patches.assigned(module, name, self.stand_ins[id(function)]))
            yield


def _own(module: Any) -> Any:
    return random.Random if module is random else np.random.RandomState

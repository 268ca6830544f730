"""Finds what a forward pass changes in Python: attributes, items, globals and closures."""

import collections
import contextlib
import dis
import functools
import gc
import os
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fatwood._capture import draws, errors, twin
from fatwood._capture.errors import CaptureError, Retrace, is_library
from fatwood._capture.modes import is_traced
from fatwood._capture.symbolic import SYMBOLIC, expression
from fatwood._internals import eager
from fatwood._internals.eager import tree_leaves, tree_map_only

MAX_OBJECTS = 1_000_000
_MAX_ARRAY_BYTES = 1 << 20
_CLOCKS = {"monotonic", "now", "perf_counter", "time", "time_ns", "urandom", "uuid4"}
_APPENDS = {"add", "append", "extend"}
_NOT_SIMPLE = ("CALL", "JUMP", "POP_JUMP", "YIELD")
_CACHED = type(functools.lru_cache(len))
_MISSING = object()


def _contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict | types.MappingProxyType):
        return dict(dict.items(holder) if isinstance(holder, dict) else holder)
    if isinstance(holder, list | tuple | set | collections.deque):
        return dict(enumerate(holder))
    if isinstance(holder, types.CellType):
        return {} if holder == types.CellType() else {0: holder.cell_contents}
    if isinstance(holder, (np.ndarray, *twin.GENERATORS)):
        return {0: pickle.dumps(holder)}
    return dict(twin.slots_of(holder))


def _put(holder: Any, contents: dict[Any, Any], keys: set[Any]) -> None:
    """Gives those keys of the holder their values in `contents`."""
    if isinstance(holder, list | set | collections.deque):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(contents.values())
    elif isinstance(holder, types.CellType) and contents:
        holder.cell_contents = contents[0]
    elif isinstance(holder, dict | type):
        for key in keys:
            if isinstance(holder, type):
                setattr(holder, key, contents[key]) if key in contents else delattr(holder, key)
            elif key in contents:
                holder[key] = contents[key]
            else:
                holder.pop(key, None)
    elif twin.is_record(holder):
        for key in keys & contents.keys():
            object.__setattr__(holder, key, contents[key])


def _summary(value: Any, depth: int = 0) -> Any:
    """Equal for values that a later call could not tell apart, tensors' data aside."""
    if isinstance(value, torch.Tensor):
        return torch.Tensor, value.dtype, tuple(map(expression, value.shape))
    if isinstance(value, (*twin.PLAIN, *SYMBOLIC, np.generic)):
        return repr(value)
    if depth < 4 and isinstance(value, dict | list | tuple | collections.deque):
        return [(key, _summary(item, depth + 1)) for key, item in _contents(value).items()]
    if depth < 4 and twin.is_record(value):
        return type(value), _summary(getattr(value, "__dict__", {}), depth + 1)
    return type(value)


def _holds_traced(value: Any, depth: int = 0) -> bool:
    if isinstance(value, torch.Tensor):
        return is_traced(value)
    parts = value if isinstance(value, list | tuple) else ()
    if depth < 4 and (isinstance(value, dict) or twin.is_record(value)):
        parts = list(
            (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
        )
    return isinstance(value, SYMBOLIC) or any(_holds_traced(part, depth + 1) for part in parts)


@dataclass
class _Watched:
    holder: Any
    path: tuple[str, ...]  # The names that lead to it.
    is_scope: bool  # Its keys are names too.
    is_outside: bool  # It is not the twin's own.
    before: dict[Any, Any]
    only: set[str] | None = None  # The keys that matter, if not all do.

    def now(self) -> dict[Any, Any]:
        found = _contents(vars(self.holder) if isinstance(self.holder, type) else self.holder)
        return found if self.only is None else {k: found[k] for k in self.only if k in found}

    def changed_keys(self) -> set[Any]:
        now = self.now()
        pairs = ((k, self.before.get(k, _MISSING), now.get(k, _MISSING)) for k in self.before | now)
        return {
            key
            for key, old, new in pairs
            if old is not new and not (type(old) is type(new) in twin.PLAIN and old == new)
        }


Path = tuple[str, ...]


class Watch:
    """Watches the twin, and whatever the model's code reaches outside it.

    An object that both the twin and that code reach must be one object. Its id is added to
    `shared`, and the trace starts again.
    """

    def __init__(self, copy: twin.Twin, generators: draws.Generators, shared: set[int]) -> None:
        self._twin, self._generators, self._shared = copy, generators, shared
        self._watched: dict[int, _Watched] = {}
        self._seen: dict[int, Any] = {}
        self._codes: dict[types.CodeType, bool] = {}  # Whether each is the model's.
        self._caches: list[Any] = []
        self._swapped: list[tuple[dict[str, Any], str, Any]] = []
        self._kinds: list[type] = []
        self._conflicts: set[int] = set()

    def add(self, value: Any, name: str = "") -> None:
        """Something of the twin's."""
        self._walk(value, (name,) if name else (), False)
        while self._kinds:
            self._walk(self._kinds.pop(), (), True)
        self._check_conflicts()

    def _check_conflicts(self) -> None:
        if self._conflicts - self._shared:
            self._shared |= self._conflicts
            raise Retrace

    def _note(self, holder: Any, path: Path, is_outside: bool, is_scope: bool = False) -> None:
        watched = _Watched(holder, path, is_scope, is_outside, {})
        watched.before = watched.now()
        self._watched[id(holder)] = watched
        for key, item in watched.before.items():
            is_hidden = key in eager.MODULE_DICTS
            if is_hidden and isinstance(item, dict):
                self._note(item, path, is_outside, True)
            elif not (is_scope and key.startswith("__") and key != "__call__"):
                self._walk(item, (*path, key) if is_scope else path, is_outside)

    def _walk(self, value: Any, path: Path, is_outside: bool) -> None:
        if type(value) in twin.PLAIN or id(value) in self._seen or isinstance(value, torch.Tensor):
            return
        if len(path) > twin.MAX_DEPTH or len(self._seen) > MAX_OBJECTS:
            return
        self._seen[id(value)] = value
        is_outside |= id(value) in self._shared
        if isinstance(value, torch.nn.Module):
            if not (twin.is_generated(value) or isinstance(value, torch.jit.ScriptModule)):
                conflicts = set(self._conflicts)
                self._kinds.append(type(value))
                self._note(vars(value), path, is_outside, True)
                if is_outside:  # The model itself has, of course, what was copied from it.
                    self._conflicts = conflicts
            return
        if is_outside and id(value) in self._twin.originals and not callable(value):
            self._conflicts.add(id(value))
        self._walk_parts(value, path, is_outside)

    def _walk_parts(self, value: Any, path: Path, is_outside: bool) -> None:
        if isinstance(value, type):
            for kind in value.__mro__:
                if not is_library(kind.__module__) and id(kind) not in self._watched:
                    self._note(kind, (kind.__name__,), True, True)
        elif isinstance(value, types.FunctionType):
            if not is_library(value.__globals__.get("__name__")):
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                for name, cell in cells:
                    self._walk(cell, (name,), is_outside)
                self._walk((value.__defaults__, value.__kwdefaults__), path, is_outside)
                self._note(vars(value), path, is_outside, True)
        elif isinstance(value, functools.partial):
            self._walk((value.func, value.args, value.keywords), path, is_outside)
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._walk((value.__func__, getattr(value, "__self__", None)), path, is_outside)
        elif isinstance(value, _CACHED):
            self._caches.append(value)
        elif isinstance(value, dict | list | tuple | set | collections.deque | types.CellType):
            self._note(value, path, is_outside)
        elif isinstance(value, np.ndarray):
            if value.nbytes <= _MAX_ARRAY_BYTES and not value.dtype.hasobject:
                self._note(value, path, True)
        elif isinstance(value, twin.GENERATORS):
            if not isinstance(value, random.SystemRandom):
                self._note(value, path, is_outside)
        elif isinstance(value, types.BuiltinMethodType):
            self._walk(value.__self__, path, True)
        elif twin.is_record(value) and not isinstance(value, types.ModuleType):
            self._kinds.append(type(value))
            self._note(value, path, is_outside, True)
            if isinstance(getattr(value, "__dict__", None), dict):
                self._note(vars(value), path, is_outside, True)

    def _add_names(self, scope: dict[str, Any], names: tuple[str, ...], path: Path) -> None:
        """The variables of a Python module that some code mentions."""
        watched = self._watched.setdefault(id(scope), _Watched(scope, path, True, True, {}, set()))
        if watched.only is None:
            return
        for name in set(names) - watched.only:
            watched.only.add(name)
            if name not in scope:
                continue
            if id(scope[name]) in self._generators.stand_ins:  # from random import random
                self._swapped.append((scope, name, scope[name]))
                scope[name] = self._generators.stand_ins[id(scope[name])]
            watched.before[name] = scope[name]
            self._walk(scope[name], (*path, name), True)

    def _on_call(self, frame: types.FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if code not in self._codes:
            is_generated = code.co_filename.startswith(("<eval_with_key", "<frozen"))
            is_import = code.co_name == "<module>"
            is_models = not is_library(frame.f_globals.get("__name__"))
            self._codes[code] = is_models and not (is_generated or is_import)
            if self._codes[code]:
                self._add_code(code, frame.f_globals)
        if code.co_name == eager.MODULE_CALL:
            self._check_mode(frame.f_locals.get("self"))
        elif code.co_filename.endswith("random.py"):
            draws.check_call(frame)

    def _add_code(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        names = code.co_names
        self._add_names(scope, names, ())
        for name in names:
            value = scope.get(name)
            if isinstance(value, types.ModuleType) and not is_library(value.__name__):
                self._add_names(vars(value), names, (name,))
            elif isinstance(value, Iterator) and "next" in names and not twin.is_record(value):
                raise self.refusal([(name,)])
        if {"manual_seed", "set_state"} & {*names} and any("default_generator" in x for x in names):
            draws.refuse_seeding()
        self.add(None)

    def _check_mode(self, module: Any) -> None:
        if id(module) in self._twin.originals and module.training != self._twin.of(module).training:
            raise CaptureError(
                f"It reaches its own {type(module).__name__} through a global variable, where "
                "capture cannot switch between train and eval mode. Reach it through `self`."
            )

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            with self._generators.in_place():
                yield
        finally:
            sys.settrace(before)

    def is_only_written(self, path: Path) -> bool:
        """Whether the code that ran only adds to it, as to a log or a count of calls."""
        name = path[-1] if path else ""
        lines = self._mentions(name)
        for line in lines.values():
            stores = [x.argval for x in line if x.opname.startswith("STORE")]
            loads = [i for i, x in enumerate(line) if x.argval == name and "LOAD" in x.opname]
            is_simple = len(loads) < 2 and not any(x.opname.startswith(_NOT_SIMPLE) for x in line)
            if not (stores == [name] and is_simple) and not all(
                i + 1 < len(line) and str(line[i + 1].argval) in _APPENDS for i in loads
            ):
                return False
        return bool(lines)

    def _mentions(self, name: str) -> dict[errors.Place, list[dis.Instruction]]:
        """The instructions of each line that has the name."""
        found: dict[errors.Place, list[dis.Instruction]] = {}
        for code, is_models in self._codes.items():
            is_layer = f"{os.sep}torch{os.sep}nn{os.sep}" in code.co_filename
            if (is_models or is_layer) and name in (
                *code.co_names,
                *code.co_freevars,
                *code.co_consts,
            ):
                lines = {i: n for a, b, n in code.co_lines() for i in range(a, b, 2) if n}
                for step in dis.get_instructions(code):
                    place = code.co_filename, lines.get(step.offset, code.co_firstlineno)
                    found.setdefault(place, []).append(step)
        return {at: line for at, line in found.items() if any(x.argval == name for x in line)}

    def changes(self) -> dict[Path, Any]:
        """What each changed thing holds now, as far as a later call could notice."""
        found: dict[Path, Any] = {}
        for watched in self._watched.values():
            now, keys = watched.now(), watched.changed_keys()
            if watched.is_scope:
                found |= {(*watched.path, key): _summary(now.get(key)) for key in keys}
            elif keys:
                found.setdefault(watched.path, []).append(_summary(now))
        return found

    def moves(self, forward: "Watch") -> list[Path]:
        """What a backward pass has given another value, if it or `forward` reads that."""
        self._codes |= forward._codes
        moved = {
            (*watched.path, key) if watched.is_scope else watched.path
            for watched in self._watched.values()
            for key in watched.changed_keys()
            if _summary(watched.before.get(key)) != _summary(watched.now().get(key))
        }
        return [path for path in self.changes() if path in moved and not self.is_only_written(path)]

    def clocks(self) -> list[Path]:
        """The functions that it may have called, and that differ from call to call."""
        names = {
            name for code, is_models in self._codes.items() if is_models for name in code.co_names
        }
        return [(name,) for name in sorted(names & _CLOCKS)]

    def replace_tensors(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """In what has changed. From now on, that is watched to any depth too."""
        for watched in list(self._watched.values()):
            if keys := watched.changed_keys():
                now = watched.now()
                for key in keys & now.keys():
                    now[key] = _replaced(now[key], function)
                    path = (*watched.path, key) if watched.is_scope else watched.path
                    self._walk(now[key], path, watched.is_outside)
                _put(watched.holder, now, keys)

    def refusal(self, suspects: list[Path]) -> CaptureError:
        path = next((x for x in suspects if x and self._mentions(x[-1])), suspects[0])
        mentions = self._mentions(path[-1]) if path else {}
        stores = (
            place
            for place, line in mentions.items()
            if any(x.opname.startswith("STORE") and x.argval == path[-1] for x in line)
        )
        return errors.at(
            next(stores, next(iter(mentions), None)),
            f"`{'.'.join(path)}` changes from call to call, and a program keeps only parameters "
            "and buffers between calls. Make it one with register_buffer, pass it as an input, or "
            "use fatwood.training.TorchModule.",
        )

    def close(self) -> None:
        """Leaves no tensor of the trace where the user's code would find it."""
        changed = [(x, x.changed_keys()) for x in self._watched.values() if x.is_outside]
        if any(_holds_traced(x.now().get(key)) for x, keys in changed for key in keys):
            for watched, keys in changed:
                if keys:
                    _put(watched.holder, watched.before, keys)
        for scope, name, original in self._swapped:
            scope[name] = original
        for cache in self._caches:
            if _holds_traced(gc.get_referents(cache)):
                cache.cache_clear()


def _replaced(value: Any, function: Callable[[torch.Tensor], torch.Tensor], depth: int = 0) -> Any:
    for leaf in tree_leaves(value) if depth < 4 else ():
        if twin.is_record(leaf) and not isinstance(leaf, torch.nn.Module) and _holds_traced(leaf):
            vars(leaf).update(_replaced(vars(leaf), function, depth + 1))
    has_tensors = any(map(torch.is_tensor, tree_leaves(value)))
    return tree_map_only(torch.Tensor, function, value) if has_tensors else value

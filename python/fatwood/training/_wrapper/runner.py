"""Chooses a program for each call of a wrapped model, and applies the policy when there is none."""

import functools
import itertools
import os
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fatwood._capture.errors import CaptureError
from fatwood._passes import Passes
from fatwood.training._wrapper import signature
from fatwood.training._wrapper.capture import Captured, Request, capture
from fatwood.training._wrapper.step import Step

MAX_CAPTURES = 32

_saved_programs = itertools.count()


@dataclass(frozen=True)
class Options:
    on_failure: str = "warn"
    save_to: str | os.PathLike[str] | None = None
    passes: Passes | None = None

    def __post_init__(self) -> None:
        if self.on_failure not in ("warn", "error"):
            raise ValueError(f"on_failure is {self.on_failure!r}. Use 'warn' or 'error'.")


@dataclass
class _Family:
    """The programs for one signature. A size becomes symbolic once it has been seen to vary."""

    state: signature.ModelState  # It keeps alive the objects that the signature names by id.
    shapes: list[torch.Size]
    varying: set[tuple[int, int]] = field(default_factory=set)
    programs: list[Captured] = field(default_factory=list)
    roots: tuple[int, ...] | None = None  # Those of the last backward pass.
    failure: str = ""


class Runner:
    def __init__(self, model: torch.nn.Module, options: Options) -> None:
        self.model, self.options = model, options
        self._state: signature.ModelState | None = None
        self._families: dict[Hashable, _Family] = {}
        self._untraceable: set[type] = set()
        self._captures = 0
        self._has_warned = False

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling():  # Another tracer is at work, and needs to see the ops.
            return self._eagerly(args, kwargs)
        if any(map(torch.nn.parameter.is_lazy, () if self._state else self.model.parameters())):
            return self._eagerly(args, kwargs)  # This call gives the parameters their shapes.
        family = None
        try:
            request, family = self._classify(args, kwargs)
            given = request.state.tensors + [x for x in request.leaves if isinstance(x, Tensor)]
            captured = self._program(request, family, given, family.roots)
        except CaptureError as error:
            if self.options.on_failure == "error":
                raise
            reason = str(error)
        else:
            if not (request.records_gradients and captured.roots):
                return captured.outputs.build(captured.stages.forward(given)[0])
            for_roots = functools.partial(self._program, request, family, given)
            return captured.outputs.build(Step(captured, given, for_roots).forward())

        result = self._eagerly(args, kwargs)  # First, since the fault may be the model's own.
        if family and not family.programs:
            family.failure = reason
        if not self._has_warned:
            self._has_warned = True
            name = type(self.model).__name__
            warnings.warn(f"Fatwood runs this call of {name} eagerly. {reason}", stacklevel=5)
        return result

    def _eagerly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return type(self.model).forward(self.model, *args, **kwargs)

    def _classify(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Request, _Family]:
        state = self._state
        if not (state and state.is_current()):
            state = self._state = signature.ModelState(self.model)
        leaves: list[Any] = []
        arguments = signature.of_arguments([args, kwargs], leaves)
        autocast, records = signature.of_autocast(), torch.is_grad_enabled()
        trained = bytes([each.requires_grad for each in state.tensors])
        key = (state.key, arguments, autocast, records, trained)
        family = self._families.get(key)
        if not family:
            self._check_count()
            shapes = [x.shape for x in leaves if isinstance(x, Tensor) and not x.is_nested]
            family = self._families[key] = _Family(state, shapes)
        return Request(self.model, state, args, kwargs, leaves, autocast, records), family

    def _check_count(self) -> None:
        if self._captures >= MAX_CAPTURES:
            raise CaptureError(
                f"The model has been captured {MAX_CAPTURES} times, which is the limit. A number "
                "among its inputs or attributes keeps changing, or a size that it fixes with len() "
                "or int(). Make the number a tensor, or use the tensor's `shape`."
            )

    def _program(
        self, request: Request, family: _Family, given: list[Tensor], roots: tuple[int, ...] | None
    ) -> Captured:
        for each in family.programs:
            if roots in (None, each.roots) and not each.is_stale() and each.stages.accepts(given):
                family.roots = roots
                return each
        if family.failure:
            raise CaptureError(family.failure)
        if roots in (None, family.roots):  # A backward pass cannot turn to eager torch.
            self._check_count()
        self._captures += 1
        inputs = given[len(request.state.tensors) :]
        for index, (first, tensor) in enumerate(zip(family.shapes, inputs, strict=False)):
            family.varying |= {(index, i) for i, n in enumerate(first) if n != tensor.size(i)}
        made = capture(request, family.varying, roots, self._untraceable, self.options.passes)
        # Each program has an arena, so those go that the new one makes needless.
        family.programs = [made] + [
            each for each in family.programs if not (each.is_stale() or each.varying < made.varying)
        ]
        family.roots = roots
        self._save(made, request.state)
        return made

    def _save(self, captured: Captured, state: signature.ModelState) -> None:
        if self.options.save_to is not None:
            folder = Path(self.options.save_to)
            folder.mkdir(parents=True, exist_ok=True)
            name = f"{type(self.model).__name__}-{os.getpid()}-{next(_saved_programs)}"
            captured.to_save(state).save(os.fsencode(folder / f"{name}.fw"))
            (folder / f"{name}.txt").write_text(captured.stored.show(), encoding="utf-8")

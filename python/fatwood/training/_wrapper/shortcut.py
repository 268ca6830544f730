"""The usual call: it is like the last one, and at most one of its outputs gets a gradient.

Python costs a small model as much as its kernels do. So here autograd's node is C++, and calls
Python only for a backward pass that the program's own run cannot serve.
"""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor

from fatwood import _C
from fatwood._internals.eager import has_saving_hooks, ops_are_observed
from fatwood.training._wrapper.capture import Call, Captured
from fatwood.training._wrapper.replay import Replay
from fatwood.training._wrapper.settings import Settings
from fatwood.training._wrapper.step import Step


def suits(captured: Captured) -> bool:
    lineage = captured.lineage
    if not lineage.groups:
        return True
    first, *others = lineage.differentiable
    is_simple = len(lineage.groups) == 1 and not (others or lineage.upstream[first])
    return is_simple and len(captured.parts) == 1 and captured.roots == (first,)


class Shortcut:
    """It holds nothing of the call that it was made from but the types, settings and numbers."""

    def __init__(
        self,
        call: Call,
        captured: Captured,
        numbers: Hashable,
        requires_grad: list[bool],
    ) -> None:
        self.captured = captured
        self._operands, self._settings, self._numbers = call.operands, call.settings, numbers
        self._records = call.settings.records_gradients and bool(captured.lineage.groups)
        self._loses_state = self._records and (captured.is_random or bool(captured.changed))
        count = len(requires_grad)
        self._needed = [i - count for i in captured.read if i >= count]
        self._native = _C.Shortcut(
            captured.stages,
            requires_grad,
            captured.roots[0] if self._records else None,
            captured.lineage.groups[0] if self._records else [],
            captured.differentiated,
            captured.read,
        )

    def __call__(self, args: Sequence[Any]) -> list[Tensor] | None:
        """None, if the call is not like its own."""
        given, numbers = self._operands.given(args)
        if numbers != self._numbers or Settings.now() != self._settings or has_saving_hooks():
            return None
        rest = _Rest(self, args, given)
        if self._loses_state:
            rest.replay = rest.new_replay()
        outputs = self._native.forward(given, rest)
        if outputs and self._needed:
            rest.needed = {i: weakref.ref(outputs[i]) for i in self._needed}
        return outputs


class _Rest:
    """What autograd's node asks Python for."""

    __slots__ = ("_args", "_given", "_shortcut", "needed", "replay")

    def __init__(self, shortcut: Shortcut, args: Sequence[Any], given: list[Tensor]) -> None:
        self._shortcut, self._args, self._given = shortcut, args, given
        self.needed: dict[int, weakref.ref[Tensor]] = {}
        self.replay: Replay | None = None

    ops_are_observed = staticmethod(ops_are_observed)

    def new_replay(self, versions: list[int] | None = None) -> Replay:
        shortcut = self._shortcut
        call = Call(shortcut._operands, self._args, shortcut._settings)
        return Replay(call, shortcut.captured, self._given, False, versions)

    def gradients(self, seed: Tensor, versions: list[int]) -> list[Tensor | None]:
        """`versions` are those that the inputs had in the forward pass."""
        captured, replay = self._shortcut.captured, self.replay or self.new_replay(versions)
        step = Step(replay, captured.lineage, lambda *_: None if ops_are_observed() else captured)
        return step.gradients_again(captured.roots[0], seed, self.needed)

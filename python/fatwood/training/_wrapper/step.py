"""A program's run in torch's autograd graph.

Autograd must see the same dependencies as when eager: hooks run only where a gradient arrives, and
an output that feeds another gets a gradient from it. So each output has a node, which only notes
its seed, and each group of inputs has a node, of which the first to run starts the backward pass.
Autograd runs later nodes first, so by then it has all the seeds. A large pass comes in parts, and
each node runs it only as far as its own gradients.
"""

import collections
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fatwood import _C
from fatwood._internals.eager import (
    after_backward_pass,
    backward_pass_id,
    has_saving_hooks,
    keeps_graph,
)
from fatwood.training._wrapper.capture import Captured
from fatwood.training._wrapper.lineage import Lineage
from fatwood.training._wrapper.replay import EagerRun, Replay

# The program whose backward pass takes the gradients of these outputs, if there can be one.
ForRoots = Callable[[Replay, tuple[int, ...]], Captured | None]


class _Waiting:
    """A run that has not had its backward pass."""

    def __init__(self, captured: Captured, run: _C.Run, ends: Sequence[Tensor]) -> None:
        self._captured, self._run = captured, [run]
        self._read = [ends[i] for i in captured.read]
        self._versions = _C.versions_of(self._read)

    def take(self, captured: Captured | None) -> _C.Run | None:
        run, read = self._run.pop() if self._run else None, self._read
        self._read = []
        if run is None or captured is not self._captured:
            return None
        if _C.versions_of(read) != self._versions:
            raise RuntimeError(
                "A tensor that the backward pass needs has been modified by an inplace operation. "
                "Change a copy of it, or change it after the backward pass."
            )
        return run


@dataclass
class _Pass:
    """One backward pass through a step."""

    seeds: dict[int, Tensor] = field(default_factory=dict)  # Those not yet used, by output.
    cuts: set[int] = field(default_factory=set)  # Outputs whose seeds hold all their gradient.
    found: dict[int, Tensor] = field(default_factory=dict)  # By input.
    eager: EagerRun | None = None
    # The parts of a program's pass that have yet to run, each with the inputs that it is for.
    parts: collections.deque[tuple[Callable[[], Sequence[Tensor]], Sequence[int]]] = field(
        default_factory=collections.deque
    )

    def add(self, indices: Sequence[int], gradients: Sequence[Tensor | None]) -> None:
        for index, gradient in zip(indices, gradients, strict=True):
            if gradient is not None:
                earlier = self.found.get(index)
                self.found[index] = gradient if earlier is None else earlier + gradient

    def take(self, wanted: Sequence[int]) -> list[Tensor | None]:
        own = set(wanted)
        while not all(own.isdisjoint(indices) for _, indices in self.parts):
            run, indices = self.parts.popleft()
            self.add(indices, run())
        return [self.found.pop(index, None) for index in wanted]


class Step:
    """A forward pass that waits for its backward pass.

    A backward pass uses up the run, and takes gradients for certain outputs. For a second one, or
    for other outputs, the forward pass runs again from what it saw the first time.
    """

    def __init__(self, replay: Replay, lineage: Lineage, for_roots: ForRoots) -> None:
        self._lineage, self._for_roots = lineage, for_roots
        self._replay: Replay | None = replay
        self._passes: dict[int, _Pass] = {}
        self._unspent = set(range(len(self._lineage.groups)))
        self._waiting: _Waiting | None = None
        self._needed: dict[int, weakref.ref[Tensor]] = {}  # Outputs on which gradients depend.

    def forward(
        self, captured: Captured, view_at: Callable[[int, list[Tensor]], Tensor]
    ) -> list[Tensor]:
        """`view_at` makes an output that the program does not return from those that it does."""
        given, lineage = self._kept().given, self._lineage
        outputs, run = captured.stages.forward(given)
        self._waiting = _Waiting(captured, run, [*given, *[x.detach() for x in outputs]])
        read = [i - len(given) for i in captured.read if i >= len(given)]
        self._needed = {i: weakref.ref(outputs[i]) for i in read}
        saved: list[Tensor] = []
        if has_saving_hooks():
            # A checkpoint drops what is saved and makes it again. The run shares this one's fate.
            saved = [torch.empty(0, device="cpu")]
            vars(saved[0].untyped_storage())["waiting"], self._waiting = self._waiting, None

        first, *others = lineage.differentiable
        if len(lineage.groups) == 1 and not (others or lineage.upstream[first]):
            inputs = [given[i] for i in lineage.groups[0]]
            _Inputs.apply((self, 0, saved, first, outputs[first]), *inputs)
            return outputs
        tokens = [
            _Inputs.apply(
                (self, number, saved, None, outputs[first].new_empty(0)), *[given[i] for i in group]
            )
            for number, group in enumerate(lineage.groups)
        ]
        for index in lineage.differentiable:
            upstream = [
                outputs[i] if i < len(outputs) else view_at(i, outputs)
                for i in lineage.upstream[index]
            ]
            self._needed.update(
                zip(lineage.upstream[index], map(weakref.ref, upstream), strict=True)
            )
            links = [tokens[number] for number in lineage.links[index]]
            _Output.apply((self, index, outputs[index]), *upstream, *links)
        return outputs

    def _kept(self, group: int | None = None) -> Replay:
        if not self._replay or not (group is None or group in self._unspent):
            raise RuntimeError(
                "Trying to backward through the graph a second time. Give the first backward pass "
                "through this call of the model retain_graph=True."
            )
        return self._replay

    def _current(self) -> _Pass:
        task = backward_pass_id()
        if task not in self._passes:
            self._passes[task] = _Pass()
            after_backward_pass(functools.partial(self._passes.pop, task))
        return self._passes[task]

    def _eager(self, current: _Pass) -> EagerRun:
        current.eager = current.eager or self._kept().eagerly()
        return current.eager

    def note_seed(self, index: int, seed: Tensor) -> dict[int, Tensor | None]:
        """Gives the gradients for those upstream outputs where something looks, by their place."""
        current, upstream = self._current(), self._lineage.upstream[index]
        current.seeds[index] = seed
        watched = _C.watched_edges(len(upstream)) if upstream else []
        if not watched:
            return {}
        eager, cuts = self._eager(current), [upstream[place] for place in watched]
        current.cuts.update(cuts)
        found = eager.gradients({index: seed}, cuts, [eager.outputs[i] for i in cuts])
        return dict(zip(watched, self._checked(found), strict=True))

    def _checked(self, gradients: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        alive = (reference() for reference in self._needed.values())
        outputs = [x for x in alive if x is not None and x.requires_grad]
        if not (outputs and torch.is_grad_enabled()):
            return gradients
        return [
            _Differentiable.apply([x.detach()], *outputs, x)
            if x is not None and x.requires_grad
            else x
            for x in gradients
        ]

    def gradients(self, ctx: Any, seed: Tensor | None) -> list[Tensor | None]:
        """For the inputs of a node."""
        group, replay = ctx.group, self._kept(ctx.group)
        if ctx.output is None:
            current = self._current()
        else:
            current = _Pass({} if seed is None else {ctx.output: seed})
        if current.seeds:
            saved = [vars(x.untyped_storage()).get("waiting") for x in ctx.saved_tensors]
            self._use_seeds(replay, current, saved[0] if saved else self._waiting)
        if not keeps_graph():
            self._unspent.remove(group)
            if not self._unspent:
                self._replay = self._waiting = current.eager = None
        return current.take(self._lineage.groups[group])

    def gradients_again(
        self, output: int, seed: Tensor, needed: dict[int, weakref.ref[Tensor]]
    ) -> list[Tensor | None]:
        """For a shortcut's node, which has the only output that gets a gradient."""
        current, self._needed = _Pass({output: seed}), needed
        self._use_seeds(self._kept(), current, None)
        return current.take(self._lineage.groups[0])

    def _use_seeds(self, replay: Replay, current: _Pass, waiting: _Waiting | None) -> None:
        seeds, current.seeds = dict(sorted(current.seeds.items())), {}
        needs_torch = current.cuts or torch.is_grad_enabled()
        captured = None if needs_torch else self._for_roots(replay, tuple(seeds))
        # After create_graph=True, a plain backward pass usually follows.
        run = waiting.take(captured) if waiting and not torch.is_grad_enabled() else None
        if captured:
            run = run or replay.natively(captured)
            next_part = functools.partial(run.backward, list(seeds.values()))
            current.parts.extend((next_part, indices) for indices in captured.parts)
        else:
            eager, indices = self._eager(current), [i for g in self._lineage.groups for i in g]
            found = eager.gradients(seeds, current.cuts, [eager.inputs[i] for i in indices])
            current.add(indices, self._checked(found))


class _Inputs(torch.autograd.Function):
    """Its result is a token for the outputs' nodes, or else the only output."""

    @staticmethod
    def forward(ctx: Any, about: Any, *inputs: Tensor) -> Any:
        ctx.step, ctx.group, saved, ctx.output, result = about
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        return None, *ctx.step.gradients(ctx, seeds[0])


class _Output(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, about: Any, *sources: Tensor) -> Any:
        ctx.step, ctx.output, result = about
        ctx.count = len(sources)
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        found = {} if seeds[0] is None else ctx.step.note_seed(ctx.output, seeds[0])
        return None, *map(found.get, range(ctx.count))


class _Differentiable(torch.autograd.Function):
    """A gradient from create_graph=True. Its history has copies of the outputs, and not those."""

    @staticmethod
    def forward(ctx: Any, result: list[Tensor], *outputs_and_gradient: Tensor) -> Any:
        ctx.count = len(outputs_and_gradient) - 1
        ctx.set_materialize_grads(False)
        return result[0]

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        if _C.watched_edges(ctx.count):
            raise RuntimeError(
                "A hook, retain_grad or autograd.grad asks for a second derivative at an output of "
                "a wrapped model, and those reach only its inputs and weights. Call the model "
                "itself for that, and not its wrapper."
            )
        return *[None] * (ctx.count + 1), seeds[0]

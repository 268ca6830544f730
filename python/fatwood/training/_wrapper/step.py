"""A program's run as one node of torch's autograd graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood import _C
from fatwood._capture import tracer
from fatwood.training._wrapper.capture import Captured, forked_generators


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    return [0 if each.is_inference() else each._version for each in tensors]


class Step:
    """A forward pass that waits for its backward pass.

    A backward pass uses up the run, and takes gradients for certain outputs. For a second one, or
    for other outputs, the forward pass runs again from what it saw the first time.
    """

    def __init__(
        self,
        captured: Captured,
        given: list[Tensor],
        for_roots: Callable[[tuple[int, ...]], Captured],
    ) -> None:
        self._captured, self._given, self._for_roots = captured, given, for_roots
        self._before = {i: given[i].detach().clone() for i in captured.changed}
        self._versions = _versions(given)
        self._generator = self._generator_state() if captured.is_random else None
        self._run: _C.Run | None = None

    def _generator_state(self) -> Tensor:
        device = self._captured.device
        return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()

    def forward(self) -> Sequence[Tensor]:
        outputs, self._run = self._captured.stages.forward(self._given)
        result: Sequence[Tensor] = _Node.apply(self, outputs, *self._given)
        return result

    def note_in(self, ctx: Any, outputs: Sequence[Tensor]) -> None:
        """Autograd then refuses a backward pass over a tensor that has changed, as when eager."""
        tensors = [*self._given, *outputs]
        ctx.save_for_backward(*[tensors[i] for i in self._captured.saved])
        ctx.mark_non_differentiable(*[outputs[i] for i in self._captured.fixed_outputs])
        ctx.set_materialize_grads(False)

    def _run_again(self, captured: Captured) -> _C.Run:
        pairs = enumerate(zip(_versions(self._given), self._versions, strict=True))
        if any(now != then and i not in self._before for i, (now, then) in pairs):
            raise RuntimeError(
                "This backward pass has to run the forward pass again, and an input or a weight "
                "has been changed in place since. Change it after the backward pass."
            )
        given = [
            self._before[i].clone() if i in self._before else x for i, x in enumerate(self._given)
        ]
        with forked_generators(captured.device):
            if self._generator is not None and captured.device.type == "cuda":
                torch.cuda.set_rng_state(self._generator, captured.device)
            elif self._generator is not None:
                torch.set_rng_state(self._generator)
            return captured.stages.forward(given)[1]

    def backward(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "A program has no second derivative, which create_graph=True asks for. Call the "
                "model itself for that, and not its wrapper."
            )
        if not self._given:
            raise RuntimeError(
                "This is a second backward pass through one call of the model. Give the first one "
                "retain_graph=True."
            )
        seeds = {i: each for i, each in enumerate(gradients) if each is not None}
        results: list[Tensor | None] = [None] * len(self._given)
        run, self._run, captured = self._run, None, self._captured
        if seeds:
            if tuple(seeds) != captured.roots:
                run, captured = None, self._for_roots(tuple(seeds))
            found = (run or self._run_again(captured)).backward(list(seeds.values()))
            for index, gradient in zip(captured.differentiated, found, strict=True):
                results[index] = gradient
        if not tracer.keeps_graph():
            vars(self).update(_given=[], _before={}, _for_roots=None)
        return results


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, outputs: list[Tensor], *given: Tensor) -> Any:
        ctx.step = step
        step.note_in(ctx, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        ctx.saved_tensors  # noqa: B018 - reading them checks their versions.
        return None, None, *ctx.step.backward(gradients)

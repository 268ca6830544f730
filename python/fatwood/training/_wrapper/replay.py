"""A forward pass that has run, kept so that it can run again with the same results."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood import _C
from fatwood._internals.eager import has_saving_hooks
from fatwood.training._wrapper.capture import Call, Captured
from fatwood.training._wrapper.masks import FromKeys


def _replace_gradient(tensor: Tensor, gradient: Tensor | None) -> Any:
    """Autograd calls a node's hook after it has handed `tensor`'s gradient to whoever asked."""
    number, node = tensor.output_nr, torch.autograd.graph.get_gradient_edge(tensor).node
    return node.register_prehook(lambda old: (*old[:number], gradient, *old[number + 1 :]))


class Replay:
    """It is made before the forward pass, and keeps what that will change.

    If it `is_likely` to be needed, it also keeps the inputs that the caller is free to change.
    Where the pass changes nothing, it may be made later, with the `versions` that the inputs had.
    """

    def __init__(
        self,
        call: Call,
        captured: Captured,
        given: list[Tensor],
        is_likely: bool,
        versions: list[int] | None = None,
    ) -> None:
        self.call, self.given, self._device = call, given, captured.device
        self._has_keys = captured.has_keys
        kept = set(captured.changed)
        if is_likely:
            kept.update(i for i, x in enumerate(given) if not isinstance(x, torch.nn.Parameter))
        self._before = {i: given[i].detach().clone() for i in kept}
        self._versions = _C.versions_of(given) if versions is None else versions
        self._generators = self._generator_states() if captured.is_random else None

    def _generator_states(self) -> list[Tensor]:
        on_device = [torch.cuda.get_rng_state(self._device)] if self._device.type == "cuda" else []
        return [torch.get_rng_state(), *on_device]

    def _set_generators(self, states: list[Tensor]) -> None:
        torch.set_rng_state(states[0])
        for state in states[1:]:
            torch.cuda.set_rng_state(state, self._device)

    @contextlib.contextmanager
    def _as_before(self) -> Iterator[None]:
        pairs = enumerate(zip(_C.versions_of(self.given), self._versions, strict=True))
        if any(now != then and i not in self._before for i, (now, then) in pairs):
            raise RuntimeError(
                "This backward pass has to run the forward pass again, and an input or a weight "
                "has been modified by an inplace operation since. Change it afterwards."
            )
        with contextlib.ExitStack() as stack:
            if self._generators:
                stack.callback(self._set_generators, self._generator_states())
                self._set_generators(self._generators)
            yield

    def natively(self, captured: Captured) -> _C.Run:
        given = [
            self._before[i].clone() if i in self._before else x for i, x in enumerate(self.given)
        ]
        with self._as_before():
            return captured.stages.forward(given)[1]

    def eagerly(self) -> "EagerRun":
        operands = self.call.operands
        # An enclosing checkpoint would count what this saves as its own.
        own_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
        hooks = own_hooks if has_saving_hooks() else contextlib.nullcontext()
        masks = FromKeys() if self._has_keys else contextlib.nullcontext()  # type: ignore[no-untyped-call]
        with self._as_before(), self.call.settings.applied(), hooks, masks:
            given = [x.clone() if i in self._before else x for i, x in enumerate(self.given)]
            for index, before in self._before.items():
                given[index].data.copy_(before)
            # Each gets its own share, also when one input is computed from another.
            given = [x.view_as(x) if x.requires_grad else x for x in given]
            return EagerRun(given, operands.block(operands.arguments(self.call.args, given)))


class EagerRun:
    """For what no program gives: second derivatives, and the gradients between outputs."""

    def __init__(self, inputs: list[Tensor], outputs: list[Any]) -> None:
        self.inputs, self.outputs = inputs, outputs

    def gradients(
        self, seeds: Mapping[int, Tensor], cuts: Collection[int], wanted: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        """Nothing flows through the outputs in `cuts`, but for their own seeds."""
        with contextlib.ExitStack() as stack:
            for index in cuts:
                stack.enter_context(_replace_gradient(self.outputs[index], seeds.get(index)))
            return torch.autograd.grad(
                [self.outputs[i] for i in seeds],
                wanted,
                list(seeds.values()),
                retain_graph=True,
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )

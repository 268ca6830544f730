"""Traces the native ops that torch differentiates as the program runs (csrc/operators/tape.h)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood import _C  # noqa: F401 - It defines the ops.
from fatwood._capture.errors import CaptureError
from fatwood._internals import eager
from fatwood._internals.eager import tree_leaves, tree_map_only

Function = Callable[..., Sequence[Tensor]]


def _tensors_in(arguments: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]


class Taped:
    """`shapes` gives empty results. `unrolled` computes them with torch's ops, at fixed sizes."""

    def __init__(self, name: str, shapes: Function, unrolled: Function | None = None) -> None:
        self.name, self.unrolled = name, unrolled
        self.forward = getattr(torch.ops.fatwood, name).default
        self.backward = getattr(torch.ops.fatwood, f"{name}_backward").default

        def forward(*arguments: Any) -> tuple[Tensor, ...]:
            return *shapes(*arguments[:-1]), arguments[0].new_empty(0, dtype=torch.uint8)

        def backward(gradients: Any, tape: Tensor, *arguments: Any) -> list[Tensor]:
            pairs = zip(_tensors_in(arguments), arguments[-1], strict=True)
            return [tensor.new_empty(tensor.shape) for tensor, is_wanted in pairs if is_wanted]

        torch.library.register_fake(self.forward, forward)
        torch.library.register_fake(self.backward, backward)

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        tensors = _tensors_in(arguments)
        if self.unrolled and eager.in_functorch_transform():
            return self.unrolled(*arguments)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            results: Sequence[Tensor] = _Call.apply(self, arguments, *tensors)
            return results
        return list(self.forward(*arguments, [])[:-1])


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, op: Taped, arguments: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        *results, tape = op.forward(*arguments, list(context.needs_input_grad[2:]))
        context.op, context.arguments = op, arguments
        context.save_for_backward(tape, *tensors)
        context.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        op, flags = context.op, context.needs_input_grad[2:]
        tape, *tensors = context.saved_tensors
        if torch.is_grad_enabled():
            found = iter(_differentiable_gradients(op, context.arguments, tensors, seeds))
        else:
            found = iter(op.backward(seeds, tape, *_with(context.arguments, tensors), flags))
        return None, None, *(next(found) if is_wanted else None for is_wanted in flags)


def _with(arguments: Any, tensors: Sequence[Tensor]) -> Any:
    replacements = iter(tensors)
    return tree_map_only(Tensor, lambda _: next(replacements), arguments)


def _differentiable_gradients(
    op: Taped, arguments: Any, tensors: Sequence[Tensor], seeds: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    """For a model that takes gradients with create_graph, as a gradient penalty does."""
    if not op.unrolled:
        raise CaptureError(f"It takes the gradient of {op.name} with create_graph. Leave that off.")
    own = [tensor.view_as(tensor) for tensor in tensors]  # One tensor may be two arguments.
    pairs = zip(op.unrolled(*_with(arguments, own)), seeds, strict=True)
    roots, given = zip(*((root, seed) for root, seed in pairs if seed is not None), strict=True)
    leaves = [tensor for tensor in own if tensor.requires_grad]
    return torch.autograd.grad(roots, leaves, given, create_graph=True, allow_unused=True)

"""Has eager torch draw the masks that a program would, for a forward pass that runs twice."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fatwood._capture.recorder import named_arguments
from fatwood._graph import masks
from fatwood._internals import eager
from fatwood._passes import Passes
from fatwood.training._wrapper import nodes
from fatwood.training._wrapper.blocks import Block

_MAY_DRAW = re.compile("attention|bernoulli|dropout|gru|lstm|rnn")  # In a node's name.
_CODE = str(masks.code_for(torch.bool))


def _draw_into(target: Tensor, chance: float) -> Tensor:
    (mask,) = torch.ops.fatwood.fused([masks.new_key().expand(target.shape)], [chance], _CODE)
    return target.copy_(mask)


class FromKeys(eager.TorchDispatchMode):
    """It replaces the ops that `_passes/dropout.py` does."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, aten = kwargs or {}, torch.ops.aten
        if func not in (aten.bernoulli_.float, aten.bernoulli.p, aten.native_dropout.default):
            return func(*args, **kwargs)
        given, first = named_arguments(func, args, kwargs), args[0]
        chance = given.get("p", 0.5)
        if not (first.is_cpu and 0 <= chance <= 1 and given.get("generator") is None):
            return func(*args, **kwargs)
        if func is aten.bernoulli_.float:
            return _draw_into(first, chance)
        if func is aten.bernoulli.p:
            return _draw_into(torch.empty_like(first), chance)
        if given["train"] is False or not first.is_floating_point():
            return func(*args, **kwargs)
        mask = _draw_into(torch.empty_like(first, dtype=torch.bool), 1 - chance)
        return aten.native_dropout_backward(
            first, mask, 1 / (1 - chance) if chance < 1 else 0
        ), mask


def _evaluate_with_keys(node: Node, value_of: Callable[[Node], Any]) -> Any:
    if node.op == "call_module" or not _MAY_DRAW.search(nodes.name_of(node)):
        return nodes.evaluate(node, value_of)
    with FromKeys():  # type: ignore[no-untyped-call]
        return nodes.evaluate(node, value_of)


def evaluator_for(block: Block, passes: Passes | None) -> Callable[..., Any]:
    """For a block that runs eagerly. A checkpoint's other pass over it may have been a program."""
    examples = map(nodes.example_of, filter(nodes.is_tensor, block.inputs))
    has_keys = (passes or Passes()).fuse_dropout and all(tensor.is_cpu for tensor in examples)
    return _evaluate_with_keys if has_keys else nodes.evaluate

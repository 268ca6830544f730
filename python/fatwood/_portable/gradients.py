"""Backward ops that have no decomposition. Autograd derives each from its forward op's."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood._internals.eager import tree_leaves, tree_map_only
from fatwood._portable.definitions import definition_of

_ATTENTION = "aten::_scaled_dot_product_flash_attention_for_cpu"


def _derived(
    op: str,
    seeds: Sequence[Tensor | None],
    arguments: Sequence[Any],
    wanted: Sequence[bool],
    **options: Any,
) -> Any:
    """`wanted` tells which of the first tensors among `arguments` get a gradient.

    This traces the forward op again. The passes drop what the gradients do not need of that.
    """
    flags, leaves = iter(wanted), []

    def detached(tensor: Tensor) -> Tensor:
        if not next(flags, False):
            return tensor.detach()
        leaves.append(tensor.detach().requires_grad_())
        return leaves[-1]

    if not (definition := definition_of(op)):
        return NotImplemented
    with torch.overrides.enable_reentrant_dispatch(), torch.enable_grad():
        results = definition(*tree_map_only(Tensor, detached, tuple(arguments)), **options)
        if results is NotImplemented:
            return results
        pairs = zip(tree_leaves(results), seeds, strict=False)
        used = [(x, seed.to(x.dtype)) for x, seed in pairs if seed is not None and x.requires_grad]
        roots, given = zip(*used, strict=True)
        return torch.autograd.grad(roots, leaves, given, materialize_grads=True)


def _of_first(op: str, seed: Tensor, *arguments: Any) -> Any:
    return _derived(op, [seed], arguments, [True])[0]


def _of_attention(
    seed: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any
) -> Any:
    """For float64. `rest` has the two results before the settings."""
    return _derived(_ATTENTION, [seed], [query, key, value, *rest[2:]], [True] * 3, **options)


def _of_weight_norm(seed: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    return _derived("aten::_weight_norm_interface", [seed], [v, g, dim], [True, True])


def _of_distances(seed: Tensor, x1: Tensor, x2: Tensor, p: float, distances: Tensor) -> Any:
    return _of_first("aten::_cdist_forward", seed, x1, x2, p)


def _of_grouped_product(x: Tensor, weight: Tensor, offsets: Tensor, seed: Tensor) -> Any:
    return _derived("aten::_grouped_mm", [seed], [x, weight, offsets], [True, True])


def _of_taped(op: str, seeds: Sequence[Tensor | None], tape: Tensor, *arguments: Any) -> Any:
    return _derived(op, seeds, arguments[:-1], arguments[-1])


DEFINITIONS: dict[str, Callable[..., Any]] = {
    f"{_ATTENTION}_backward": _of_attention,
    "aten::_cdist_backward": _of_distances,
    "aten::_weight_norm_interface_backward": _of_weight_norm,
    "aten::hardshrink_backward": functools.partial(_of_first, "aten::hardshrink"),
    "aten::multi_margin_loss_backward": functools.partial(_of_first, "aten::multi_margin_loss"),
    "fatwood::onnx_recurrent_backward": functools.partial(_of_taped, "fatwood::onnx_recurrent"),
    "fatwood::recurrent_backward": functools.partial(_of_taped, "fatwood::recurrent"),
    "transformers::grouped_mm_fallback_backward": _of_grouped_product,
}

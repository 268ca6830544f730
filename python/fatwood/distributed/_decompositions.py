"""Ops that cannot be split as they are, written in ops that can.

A mean over pieces is not a sum of their means, so each becomes a sum and a division. Batch norm
thereby uses the statistics of the whole batch, as it does in one process.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fatwood._internals import eager

aten: Any = torch.ops.aten
MEAN, SUM = 1, 2  # The `reduction` of a loss.

# Takes the op and its arguments by name. It returns NotImplemented to leave the op as it is.
Decomposition = Callable[[Any, dict[str, Any]], Any]


def _mean(_: Any, given: dict[str, Any]) -> Tensor:
    x: Tensor = given["self"]
    dims = given.get("dim") or range(x.dim())
    dtype = given["dtype"] or x.dtype
    total = x.sum(list(dims), given.get("keepdim", False), dtype=_precise(dtype))
    return (total / (math.prod(x.shape[dim] for dim in dims) if x.dim() else 1)).to(dtype)


def _precise(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _summed(op: Any, given: dict[str, Any]) -> Any:
    """A sum of 16-bit losses would overflow where their mean does not."""
    wide = {k: x.to(_precise(x.dtype)) for k, x in given.items() if isinstance(x, Tensor)}
    return op(*(given | wide | {"reduction": SUM}).values())


def _nll_loss(op: Any, given: dict[str, Any]) -> Any:
    if given["reduction"] != MEAN:
        return NotImplemented
    (total, weight), dtype = _summed(op, given), given["self"].dtype
    return (total / weight).to(dtype), weight.to(dtype)


def _loss(op: Any, given: dict[str, Any]) -> Any:
    if given["reduction"] != MEAN:
        return NotImplemented
    count = math.prod(torch.broadcast_shapes(given["self"].shape, given["target"].shape))
    return (_summed(op, given) / count).to(torch.result_type(given["self"], given["target"]))


def _channels(x: Tensor) -> tuple[list[int], list[int], int]:
    """The other dimensions, the shape of a value for each channel, and the elements in one."""
    others = [0, *range(2, x.dim())]
    return others, [-1] + [1] * (x.dim() - 2), math.prod(x.shape[dim] for dim in others)


def _either(given: dict[str, Any], native: str, cudnn: str) -> Any:
    return given[native if native in given else cudnn]


def _batch_norm(op: Any, given: dict[str, Any]) -> Any:
    x = given["input"].to(_precise(given["input"].dtype))
    others, shape, count = _channels(x)
    running = given["running_mean"], given["running_var"]
    mean = x.sum(others) / count if given["training"] else running[0]
    centred = x - mean.reshape(shape)
    variance = (centred * centred).sum(others) / count if given["training"] else running[1]
    if given["training"] and running[0] is not None:
        momentum = _either(given, "momentum", "exponential_average_factor")
        unbiased = variance * (count / torch.sym_max(count - 1, 1))
        for old, new in zip(running, (mean, unbiased), strict=True):
            old.copy_(old * (1 - momentum) + new * momentum)
    inverse = torch.rsqrt(variance + _either(given, "eps", "epsilon"))
    y = centred * (inverse if given["weight"] is None else inverse * given["weight"]).reshape(shape)
    y = y if given["bias"] is None else y + given["bias"].reshape(shape)
    reserve = [mean.new_empty(0, dtype=torch.uint8)] * (
        len(eager.schema_of(op).returns) - 3
    )  # cuDNN's.
    return y.to(given["input"].dtype), mean.clone(), inverse, *reserve


def _batch_norm_backward(_: Any, given: dict[str, Any]) -> Any:
    dtype, weight = given["input"].dtype, given["weight"]
    x = given["input"].to(_precise(dtype))
    gradient = _either(given, "grad_out", "grad_output").to(x.dtype)
    others, shape, count = _channels(x)
    if is_training := given.get("train", True):
        mean, inverse = given["save_mean"], _either(given, "save_invstd", "save_var")
    else:
        mean, inverse = given["running_mean"], torch.rsqrt(given["running_var"] + given["eps"])
    normal = (x - mean.reshape(shape)) * inverse.reshape(shape)
    of_weight, of_bias = (gradient * normal).sum(others), gradient.sum(others)
    if is_training:
        gradient = gradient - (of_bias / count).reshape(shape)
        gradient = gradient - normal * (of_weight / count).reshape(shape)
    of_input = gradient * (inverse if weight is None else inverse * weight).reshape(shape)
    kept = dtype if weight is None else weight.dtype
    found = of_input.to(dtype), of_weight.to(kept), of_bias.to(kept)
    mask = given.get("output_mask", [True] * 3)
    return tuple(each if wanted else None for each, wanted in zip(found, mask, strict=True))


def _new(op: Any, given: dict[str, Any]) -> Any:
    """Only its operand's type matters. A result of that shape is likely to be used with it."""
    like, fill = given["self"], eager.schema_of(op).name.split("_")[1]
    values = [given["fill_value"]] if fill == "full" else []
    options = {"dtype": given["dtype"] or like.dtype, "device": given["device"] or like.device}
    if list(given["size"]) == list(like.shape):
        dense = torch.contiguous_format
        return getattr(torch, f"{fill}_like")(like, *values, **options, memory_format=dense)
    return getattr(torch, fill)(given["size"], *values, **options)


DECOMPOSITIONS: dict[str, Decomposition] = {
    f"aten::{name}": function
    for names, function in (
        ("mean", _mean),
        ("nll_loss_forward nll_loss2d_forward", _nll_loss),
        ("binary_cross_entropy binary_cross_entropy_backward", _loss),
        ("binary_cross_entropy_with_logits huber_loss huber_loss_backward", _loss),
        ("mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward", _loss),
        ("native_batch_norm cudnn_batch_norm", _batch_norm),
        ("native_batch_norm_backward cudnn_batch_norm_backward", _batch_norm_backward),
        ("new_empty new_empty_strided new_full new_ones new_zeros", _new),
    )
    for name in names.split()
}


def named_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of them, in the schema's order."""
    defaults = {each.name: each.default_value for each in eager.schema_of(op).arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def decomposed(op: Any, arguments: dict[str, Any]) -> Any:
    """The op's results, or NotImplemented."""
    function = DECOMPOSITIONS.get(eager.schema_of(op).name)
    return NotImplemented if function is None or "out" in arguments else function(op, arguments)


def composed(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The same for an op that torch writes in others, which inference mode leaves whole.

    `op.decompose` would prefer the compiler's versions, which turn upsampling into indexing.
    """
    return eager.call_composite(op, args, kwargs)

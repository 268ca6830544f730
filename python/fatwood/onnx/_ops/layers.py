"""Matrix products, normalisations and losses."""

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx import _tensors
from fatwood.onnx._ops.reductions import log_softmax
from fatwood.onnx._ops.registry import Call, choose, op, positive
from fatwood.onnx._values import has_shape

op("Det")(lambda x: torch.linalg.det(x))
op("MatMul")(lambda a, b: a @ b)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    a, b = a.mT if transA else a, b.mT if transB else b
    if c is not None and a.is_floating_point() and a.dim() == b.dim() == 2:
        return torch.addmm(c, a, b, beta=beta, alpha=alpha)
    y = a @ b if alpha == 1 else (a @ b) * alpha
    return (y if c is None else y + (c if beta == 1 else c * beta)).to(a.dtype)


@op("Einsum")
def _einsum(*xs: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *xs).to(xs[0].dtype)


@op("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    call: Call,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    trains = training_mode if call.opset >= 14 else any(call.outputs[1:])
    scale, bias = scale.to(x.dtype), bias.to(x.dtype)
    if not trains or call.training is False:
        centre, spread = (each.detach().to(x.dtype) for each in (mean, variance))
        y = functional.batch_norm(x, centre, spread, scale, bias, eps=epsilon)
        return y, mean, variance, mean, variance

    # Unlike torch's, ONNX's running variance is that of the population.
    seen = torch.var_mean(x.detach(), [0, *range(2, x.dim())], correction=0)[::-1]
    updated = []
    for old, new in zip((mean, variance), seen, strict=True):
        updated.append(old.detach() * momentum + new.to(old.dtype) * (1 - momentum))
        if call.training and id(old) in call.weights and not old.requires_grad:
            old.detach().copy_(updated[-1])
    y = torch.native_batch_norm(x, scale, bias, None, None, True, 0, epsilon)[0]
    return y, *updated, *seen


@op("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return torch.group_norm(x, x.size(1), scale, bias, epsilon)


@op("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    call: Call,
    stash_type: int = 1,
) -> Tensor:
    if call.opset < 21:  # They have one element for each group.
        scale, bias = (each.repeat_interleave(x.size(1) // num_groups) for each in (scale, bias))
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


@op("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    """onnxruntime's optimizer also writes it in opsets that do not have it."""
    shape = x.shape[positive(axis, x.dim()) :]
    if all(w is None or has_shape(w, *shape) for w in (scale, bias)):
        y, *statistics = torch.native_layer_norm(x, shape, scale, bias, epsilon)
    else:
        y, *statistics = torch.native_layer_norm(x, shape, None, None, epsilon)
        y = y * scale if bias is None else y * scale + bias
    return y, *(each.to(_tensors.dtype_of(stash_type)) for each in statistics)


@op("LpNormalization")
def _lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    norm = torch.linalg.vector_norm(x, p, axis, True)
    return x / torch.where(norm == 0, 1, norm)


@op("LRN")
def _lrn(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = functional.pad((wide * wide).movedim(1, -1), ((size - 1) // 2, size // 2))
    means = squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)
    return (wide / (means * alpha + bias).pow(beta)).to(x.dtype)


@op("NegativeLogLikelihoodLoss")
def _nll_loss(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Tensor:
    choose("reduction", reduction, dict.fromkeys(["none", "sum", "mean"]))
    # torch's default, so that the labels of Hugging Face's collators work as they do there.
    ignored = -100 if ignore_index is None else ignore_index
    rows = x.movedim(1, -1).reshape(labels.numel(), x.size(1))
    loss = functional.nll_loss(
        rows, labels.long().reshape(-1), weights, ignore_index=ignored, reduction=reduction
    )
    return loss.reshape(labels.shape) if reduction == "none" else loss


@op("SoftmaxCrossEntropyLoss")
def _cross_entropy(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> tuple[Tensor, Tensor]:
    logs = log_softmax(x, 1)
    return _nll_loss(logs, labels, weights, reduction=reduction, ignore_index=ignore_index), logs

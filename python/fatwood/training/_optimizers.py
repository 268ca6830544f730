"""Optimizers' settings, and their programs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fatwood import _C
from fatwood._capture.graph import Graph, Json, reference, torch_name

Tensors = list[Json]


def _check(settings: "AdamW | SGD", **rates: float) -> None:
    clip = settings.max_grad_norm
    for name, value in {"lr": settings.lr, "weight_decay": settings.weight_decay, **rates}.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} is {value}, and must be finite and at least 0.")
    if clip is not None and not 0 < clip < math.inf:
        raise ValueError(f"max_grad_norm is {clip}, and must be finite and above 0, or None.")


@dataclass(frozen=True, kw_only=True)
class AdamW:
    """`torch.optim.AdamW`, with onnxruntime's defaults. `max_grad_norm` clips the total L2 norm."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-6
    weight_decay: float = 0.0
    max_grad_norm: float | None = None

    def __post_init__(self) -> None:
        _check(self, eps=self.eps)
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas is {self.betas}, and must be two numbers from 0 to below 1.")


@dataclass(frozen=True, kw_only=True)
class OrtAdamW(AdamW):
    """onnxruntime's form, which adds `eps` before it corrects the bias, and decays last."""

    bias_correction: bool = True


@dataclass(frozen=True, kw_only=True)
class SGD:
    """`torch.optim.SGD`. `max_grad_norm` clips the total L2 norm."""

    lr: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    max_grad_norm: float | None = None

    def __post_init__(self) -> None:
        _check(self, momentum=self.momentum)
        if self.nesterov and not self.momentum:
            raise ValueError("Nesterov's method needs a momentum above 0.")


class _Writer:
    def __init__(self, parameters: Mapping[str, torch.Tensor]) -> None:
        self.graph = Graph("optimizer")
        self.like = parameters
        self.parameters = self.weights("parameter", "")
        self.graph.begin_stage("norm")
        self.gradients = [
            reference(self.graph.add_input(name, self.graph.value(each.dtype, each.shape)))
            for name, each in parameters.items()
        ]

    def weights(self, role: str, prefix: str) -> Tensors:
        add = self.graph.add_weight
        return [reference(add(prefix + name, role, each)) for name, each in self.like.items()]

    def as_real(self, tensor: Json, like: torch.Tensor) -> Json:
        if not like.is_complex():
            return tensor
        parts = self.graph.value(like.dtype.to_real(), (*like.shape, 2))
        self.graph.add_node("aten::view_as_real", tensor, results=[parts])
        return reference(parts)

    def norm(self) -> Callable[[float], None]:
        """Makes the norm an output. The result clips by it, as `clip_grad_norm_` does."""
        types = [each.dtype.to_real() for each in self.like.values()]
        widest = types[0]
        for each in types:
            widest = torch.promote_types(widest, each)

        def call(op: str, *args: object, shape: tuple[int, ...] = ()) -> Json:
            result = self.graph.value(widest, shape)
            self.graph.add_node(op, *args, results=[result])
            return reference(result)

        norms = [self.graph.value(each, ()) for each in types]
        self.graph.add_node("aten::_foreach_norm.Scalar", self.gradients, 2, results=[norms])
        stacked = call("aten::stack", list(map(reference, norms)), shape=(len(norms),))
        total = call("aten::linalg_vector_norm", stacked, 2)
        self.graph.add_output("norm", total)

        def clip(limit: float) -> None:
            inverse = call("aten::reciprocal", call("aten::add.Tensor", total, 1e-6))
            factor = call("aten::clamp_max", call("aten::mul.Tensor", inverse, limit), 1.0)
            self.graph.add_node("aten::_foreach_mul_.Tensor", self.gradients, factor)

        return clip


def _rates(settings: AdamW) -> dict[str, object]:
    """The arguments with which torch's form of the step computes that of `settings`."""
    eps, decay = float(settings.eps), float(settings.weight_decay)
    if not isinstance(settings, OrtAdamW):
        return {"lr": {"size": "lr"}, "eps": eps, "weight_decay": decay}
    first, second = (["+", 1, ["*", -1, ["pow", float(beta), "step"]]] for beta in settings.betas)
    factor: object = ["+", 1, ["*", -decay, "lr"]]
    if not settings.bias_correction:
        factor = ["/", ["*", factor, first], ["sqrt", second]]
    return {
        "lr": {"size": ["*", "lr", factor]},
        "eps": {"size": ["/", eps, ["sqrt", second]]},
        "weight_decay": {"size": ["/", decay, factor]},
    }


def _adamw(writer: _Writer, settings: AdamW) -> None:
    rates: dict[str, Any] = _rates(settings)
    writer.graph.add_node(
        "fatwood::adamw_step_",
        writer.parameters,
        writer.gradients,
        writer.weights("moment", "exp_avg/"),
        writer.weights("moment", "exp_avg_sq/"),
        [],
        [{"size": "step"}] * len(writer.parameters),
        beta1=float(settings.betas[0]),
        beta2=float(settings.betas[1]),
        **rates,
    )


def _sgd(writer: _Writer, settings: SGD) -> None:
    """One fused op for each parameter x0, with its momentum as x1 and its gradient last."""
    columns = [writer.parameters]
    if settings.momentum:
        columns.append(writer.weights("moment", "momentum_buffer/"))
    lines: list[str] = []
    scalars: list[object] = []

    def add(a: str, b: str, factor: object) -> str:
        lines.append(f"add({a}, {b}, c{len(scalars)})")
        scalars.append(factor)
        return f"v{len(lines) - 1}"

    step, results = f"x{len(columns)}", []
    if settings.weight_decay:
        step = add(step, "x0", float(settings.weight_decay))
    if settings.momentum:
        lines.append(
            f"mul(x1, c{len(scalars)})"
        )  # Apart from the sum, so it is rounded as torch's.
        scalars.append(float(settings.momentum))
        results.append(add(f"v{len(lines) - 1}", step, 1))
        step = add(step, results[0], float(settings.momentum)) if settings.nesterov else results[0]
    results.insert(0, add("x0", step, {"size": ["*", -1, "lr"]}))

    for like, *tensors in zip(writer.like.values(), *columns, writer.gradients, strict=True):
        *targets, gradient = (writer.as_real(each, like) for each in tensors)
        kind = torch_name(like.dtype.to_real())
        code = "; ".join([*lines, *(f"{kind}({each})" for each in results)])
        prefix = "double: " if kind == "float64" else ""
        writer.graph.add_node("fatwood::fused_", targets, [gradient], scalars, prefix + code)


def program_for(
    settings: AdamW | SGD, parameters: Mapping[str, torch.Tensor], scales_loss: bool
) -> _C.StoredProgram:
    writer = _Writer(parameters)
    graph = writer.graph
    graph.json["settings"] = {"learning_rate": float(settings.lr), "scales_loss": scales_loss}
    clip = writer.norm() if scales_loss or settings.max_grad_norm else None
    graph.begin_stage("update")
    for name in ("lr", "step"):
        graph.add_input(name, {"symbol": name})
    if clip and settings.max_grad_norm:
        clip(float(settings.max_grad_norm))
    if isinstance(settings, AdamW):
        _adamw(writer, settings)
    else:
        _sgd(writer, settings)
    return graph.assemble(None)

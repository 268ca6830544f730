"""Optimizers' settings, and their programs."""

import collections
import fnmatch
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch

from fatwood import _C
from fatwood._graph import Builder, Computed, Given, Value, file
from fatwood._graph.code import (
    FUSED_IN_PLACE,
    INPUT,
    SCALAR,
    STATEMENT,
    Code,
    Register,
    Statement,
    Store,
)
from fatwood._graph.expressions import Expression
from fatwood._graph.graph import Role
from fatwood._portable import core


def _check_rates(**rates: float | None) -> None:
    for name, value in rates.items():
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{name} is {value}, and must be finite and at least 0.")


@dataclass(frozen=True)
class Group:
    """Some parameters with a rate or a decay of their own. The first group that takes one has it.

    `parameters` has patterns for their names, such as "*.bias", or is a function that is given a
    name and a tensor. A schedule scales `lr` as it does the optimizer's own.
    """

    parameters: str | Sequence[str] | Callable[[str, torch.Tensor], bool]
    _: KW_ONLY
    lr: float | None = None
    weight_decay: float | None = None

    def __post_init__(self) -> None:
        _check_rates(lr=self.lr, weight_decay=self.weight_decay)

    def takes(self, name: str, tensor: torch.Tensor) -> bool:
        if callable(self.parameters):
            return bool(self.parameters(name, tensor))
        patterns = [self.parameters] if isinstance(self.parameters, str) else self.parameters
        return any(name == x or fnmatch.fnmatchcase(name, x) for x in patterns)


def _check(settings: "AdamW | SGD", **rates: float) -> None:
    clip = settings.max_grad_norm
    _check_rates(lr=settings.lr, weight_decay=settings.weight_decay, **rates)
    if not all(isinstance(group, Group) for group in settings.groups):
        raise TypeError("`groups` must be a list of artifacts.Group.")
    if not settings.lr and any(group.lr for group in settings.groups):
        raise ValueError("A group's lr is kept as a multiple of the optimizer's. Give one above 0.")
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
    groups: Sequence[Group] = ()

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
    groups: Sequence[Group] = ()

    def __post_init__(self) -> None:
        _check(self, momentum=self.momentum)
        if self.nesterov and not self.momentum:
            raise ValueError("Nesterov's method needs a momentum above 0.")


class _Writer:
    def __init__(self, parameters: Mapping[str, torch.Tensor]) -> None:
        self.graph = Builder("optimizer")
        self.like = parameters
        self.parameters = self.weights("parameter", "")
        self.graph.begin_stage("norm")
        self.gradients = [
            self.graph.add_given(Given(name, self.graph.value(like.dtype, like.shape)))
            for name, like in parameters.items()
        ]

    def weights(self, role: Role, prefix: str) -> list[Value]:
        add = self.graph.add_weight
        return [add(prefix + name, role, like) for name, like in self.like.items()]

    def as_real(self, value: Value) -> Value:
        if not value.dtype.is_complex:
            return value
        parts = self.graph.value(value.dtype.to_real(), (*value.shape, 2))
        self.graph.add_node("aten::view_as_real", value, results=[parts])
        return parts

    def norm(self) -> Callable[[float], None]:
        """Makes the norm an output. The result clips by it, as `clip_grad_norm_` does."""
        types = [each.dtype.to_real() for each in self.like.values()]
        widest = types[0]
        for each in types:
            widest = torch.promote_types(widest, each)

        def call(op: str, *args: object, shape: tuple[int, ...] = ()) -> Value:
            result = self.graph.value(widest, shape)
            self.graph.add_node(op, *args, results=[result])
            return result

        norms = [self.graph.value(each, ()) for each in types]
        self.graph.add_node("aten::_foreach_norm.Scalar", self.gradients, 2, results=[norms])
        stacked = call("aten::stack", norms, shape=(len(norms),))
        total = call("aten::linalg_vector_norm", stacked, 2)
        self.graph.add_output("norm", total)

        def clip(limit: float) -> None:
            inverse = call("aten::reciprocal", call("aten::add.Tensor", total, 1e-6))
            factor = call("aten::clamp_max", call("aten::mul.Tensor", inverse, limit), 1.0)
            self.graph.add_node("aten::_foreach_mul_.Tensor", self.gradients, factor)

        return clip


class _Part(NamedTuple):
    """What the parameters of a group share."""

    lr: Expression
    decay: float


def _parts(settings: AdamW | SGD, tensors: Mapping[str, torch.Tensor]) -> dict[_Part, list[int]]:
    """With the places of their parameters."""
    parts, unused = collections.defaultdict(list), list(settings.groups)
    for place, (name, tensor) in enumerate(tensors.items()):
        group = next((group for group in settings.groups if group.takes(name, tensor)), Group(()))
        unused = [other for other in unused if other is not group]
        lr = "lr" if group.lr in (None, settings.lr) else ("*", "lr", (group.lr or 0) / settings.lr)
        decay = settings.weight_decay if group.weight_decay is None else group.weight_decay
        parts[_Part(lr, float(decay))].append(place)
    for group in unused:
        raise ValueError(
            f"The group of {group.parameters!r} gets no parameter that is trained. Use names from "
            f"named_parameters(), such as `{next(iter(tensors))}`."
        )
    return parts


def _rates(settings: AdamW, lr: Expression, decay: float) -> dict[str, Any]:
    """The arguments with which torch's form of the step computes that of `settings`."""
    eps = float(settings.eps)
    if not isinstance(settings, OrtAdamW):
        return {"lr": Computed(lr), "eps": eps, "weight_decay": decay}
    first, second = (("+", 1, ("*", -1, ("pow", float(beta), "step"))) for beta in settings.betas)
    factor: object = ("+", 1, ("*", -decay, lr))
    if not settings.bias_correction:
        factor = ("/", ("*", factor, first), ("sqrt", second))
    return {
        "lr": Computed(("*", lr, factor)),
        "eps": Computed(("/", eps, ("sqrt", second))),
        "weight_decay": Computed(("/", decay, factor)),
    }


def _adamw(graph: Builder, settings: AdamW, part: _Part, columns: list[list[Value]]) -> None:
    """`columns` has the parameters, each kind of moment, and the gradients."""
    parameters, *moments, gradients = columns
    graph.add_node(
        "fatwood::adamw_step_",
        parameters,
        gradients,
        *moments,
        [],
        [Computed("step")] * len(parameters),
        beta1=float(settings.betas[0]),
        beta2=float(settings.betas[1]),
        **_rates(settings, *part),
    )


def _sgd(writer: _Writer, settings: SGD, part: _Part, columns: list[list[Value]]) -> None:
    """One fused op for each parameter x0, with its momentum as x1 and its gradient last."""
    statements: list[Statement] = []
    scalars: list[object] = []

    def emit(formula: str, *operands: Register, factor: object) -> Register:
        statements.append(Statement(formula, (*operands, Register(SCALAR, len(scalars)))))
        scalars.append(factor)
        return Register(STATEMENT, len(statements) - 1)

    parameter, step, results = Register(INPUT, 0), Register(INPUT, len(columns) - 1), []
    if part.decay:
        step = emit("add", step, parameter, factor=part.decay)
    if momentum := float(settings.momentum):
        # Apart from the sum, so it is rounded as torch's.
        decayed = emit("mul", Register(INPUT, 1), factor=momentum)
        results.append(emit("add", decayed, step, factor=1))
        step = emit("add", step, results[0], factor=momentum) if settings.nesterov else results[0]
    results.insert(0, emit("add", parameter, step, factor=Computed(("*", -1, part.lr))))

    for values in zip(*columns, strict=True):
        *targets, gradient = map(writer.as_real, values)
        stores = tuple(Store(gradient.dtype, result) for result in results)
        code = Code(tuple(statements), stores, torch.promote_types(gradient.dtype, torch.float32))
        writer.graph.add_node(FUSED_IN_PLACE, targets, [gradient], scalars, code)


def _moments_of(settings: AdamW | SGD | None) -> list[str]:
    if isinstance(settings, AdamW):
        return ["exp_avg", "exp_avg_sq"]
    return ["momentum_buffer"] if settings and settings.momentum else []


def moment_count(settings: AdamW | SGD | None) -> int:
    """How many tensors like each parameter it keeps."""
    return len(_moments_of(settings))


def program_for(
    settings: AdamW | SGD,
    parameters: Mapping[str, torch.Tensor],
    scales_loss: bool,
    portable: bool = False,
) -> _C.StoredProgram:
    writer = _Writer(parameters)
    graph = writer.graph
    graph.settings = {"learning_rate": float(settings.lr), "scales_loss": scales_loss}
    clip = writer.norm() if scales_loss or settings.max_grad_norm else None
    graph.begin_stage("update")
    graph.stage.numbers = {"lr": "lr", "step": "step"}
    if clip and settings.max_grad_norm:
        clip(float(settings.max_grad_norm))
    moments = [writer.weights("moment", f"{kind}/") for kind in _moments_of(settings)]
    for part, places in _parts(settings, parameters).items():
        columns = [[x[i] for i in places] for x in (writer.parameters, *moments, writer.gradients)]
        if isinstance(settings, AdamW):
            _adamw(graph, settings, part, columns)
        else:
            _sgd(writer, settings, part, columns)
    if not portable:
        return file.assemble(graph.build())
    stored = file.assemble(graph.build().with_settings(portable=True))
    core.require_portable(stored)
    return stored

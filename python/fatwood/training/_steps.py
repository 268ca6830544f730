"""Captures a model's training step and its eval step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fatwood import _C, _trees
from fatwood._capture import session
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Examples, Input, Size
from fatwood._capture.inference import output_name
from fatwood._capture.weights import Weight
from fatwood._graph import file
from fatwood._passes import Passes, fit_memory, memory
from fatwood._passes.storage import Storage
from fatwood.training import _losses

Outputs = dict[str, torch.Tensor]


def _tensors_in(returned: Any) -> Outputs:
    """By name. Other objects, such as a cache, play no part in training."""
    found: Outputs = {}

    def note(path: _trees.Path, value: Any) -> _trees.Tree:
        if isinstance(value, torch.Tensor):
            found[output_name(path)] = value
        return {}

    _trees.describe(returned, note)
    if not found:
        raise CaptureError("It returns no tensor.")
    return found


def _pick(outputs: Outputs, names: Sequence[str], argument: str) -> Outputs:
    for name in names:
        if name not in outputs:
            raise CaptureError(f"{argument} has `{name}`, and the outputs are {list(outputs)}.")
    return {name: outputs[name] for name in names}


@dataclass
class Steps:
    model: torch.nn.Module
    weights: list[Weight]
    examples: Examples
    loss: _losses.Loss | None
    is_external: bool
    example_targets: Sequence[torch.Tensor] | None
    loss_inputs: Sequence[str]
    extra_outputs: Sequence[str]
    differentiated_inputs: Collection[str]
    precision: torch.dtype | None
    passes: Passes | None
    portable: bool
    storage: Storage

    @property
    def scales_loss(self) -> bool:
        return self.precision == torch.float16

    def training(self, limit: int | None, moments: int) -> tuple[_C.StoredProgram, list[str]]:
        """The program, and the parameters that get a gradient. Each will have `moments`."""
        stored, graph, _ = session.capture(
            "training",
            self.model,
            self.weights,
            self._inputs(),
            self._record_training,
            self.passes,
            self.portable,
            self.storage,
        )
        examples = [given.example for given in self._inputs()]
        held = [weight.tensor for weight in self.weights if not weight.tensor.is_meta]
        device = session.device_of([*examples, *held])
        step = memory.Step([x.shape for x in examples], limit, moments, device.type == "cpu")
        if (fitted := fit_memory(graph, self.passes or Passes(), step)) is not graph:
            stored = file.assemble(fitted)
        return stored, [output.name for output in graph.stages[-1].outputs if not output.of_input]

    def evaluation(self) -> _C.StoredProgram:
        return session.capture(
            "evaluation",
            self.model,
            self.weights,
            self._inputs(),
            self._record_evaluation,
            self.passes,
            self.portable,
            self.storage,
        ).stored

    def _target_names(self) -> list[str]:
        if not self.loss:
            return []
        count = None if self.example_targets is None else len(self.example_targets)
        return _losses.target_names(self.loss, len(self.loss_inputs) or 1, count)

    def _targets(self) -> list[Input]:
        """The loss ties their sizes to the model's, so each may vary if any of the model's does."""
        varies = any(each.sizes for each in self.examples.inputs)
        return [
            Input(name, tensor, dict.fromkeys(range(tensor.dim() if varies else 0), Size()))
            for name, tensor in zip(self._target_names(), self.example_targets or (), strict=False)
        ]

    def _inputs(self) -> list[Input]:
        return self.examples.inputs + self._targets()

    def _forward(
        self, current: session.Session, training: bool
    ) -> tuple[Outputs, Outputs, Outputs]:
        """The inputs, what a step returns, and all of the model's outputs."""
        inputs = {
            each.name: current.add_input(each, training and each.name in self.differentiated_inputs)
            for each in self._inputs()
        }
        function = current.twin_of(self.loss) if self.loss else None

        def run() -> tuple[Outputs, Outputs]:
            returned = self.examples.call(current.model, list(inputs.values()))
            outputs = _tensors_in(returned)
            if self.is_external:
                return outputs, outputs
            if function:
                loss = self._apply_loss(function, current, inputs, returned, outputs)
            else:
                loss = outputs.pop("loss" if "loss" in outputs else next(iter(outputs)))
            if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
                raise CaptureError(
                    "The loss must be a tensor with one element. "
                    + (
                        "Reduce it."
                        if self.loss
                        else "With no `loss`, it is the model's first output."
                    )
                )
            outputs.pop("loss", None)
            extra = _pick(outputs, self.extra_outputs, "additional_output_names")
            return {"loss": loss, **extra}, outputs

        device = current.device.type
        with torch.autocast(device, self.precision, bool(self.precision), cache_enabled=False):
            return inputs, *current.forward(run)

    def _apply_loss(
        self,
        loss: _losses.Loss,
        current: session.Session,
        inputs: Outputs,
        returned: Any,
        outputs: Outputs,
    ) -> torch.Tensor:
        chosen = list(_pick(outputs, self.loss_inputs, "loss_input_names").values())
        first = chosen[0] if chosen else next(iter(outputs.values()))
        targets = []
        for name in self._target_names():
            if self.example_targets is not None:
                targets.append(inputs[name])
            elif _losses.takes_classes(loss):
                shape = (*first.shape[:1], *first.shape[2:]) if first.dim() > 1 else ()
                targets.append(current.add_shaped(name, shape, torch.int64, first.device))
            else:
                dtype = torch.float32 if first.dtype == self.precision else first.dtype
                targets.append(current.add_shaped(name, first.shape, dtype, first.device))
        return loss(*(chosen or [first if _losses.is_torchs(loss) else returned]), *targets)

    def _record_evaluation(self, current: session.Session) -> None:
        current.model.eval()
        with torch.no_grad():
            _, returned, outputs = self._forward(current, False)
        current.graph.settings["returned"] = len(returned)
        for name, tensor in {**returned, **outputs}.items():
            current.graph.add_output(name, current.tracer.value_of(tensor))

    def _record_training(self, current: session.Session) -> None:
        graph, tracer = current.graph, current.tracer
        # A model in training mode may have layers that were put in eval mode on purpose.
        if not current.model.training:
            current.model.train()
        with torch.enable_grad(), tracer.differentiably():
            inputs, returned, _ = self._forward(current, True)
        for name, tensor in returned.items():
            graph.add_output(name, tracer.value_of(tensor))

        graph.begin_stage("backward")
        graph.settings["scales_loss"] = self.scales_loss
        roots = returned if self.is_external else {"loss": returned["loss"]}
        roots = {name: tensor for name, tensor in roots.items() if tensor.requires_grad}
        if not roots:
            raise CaptureError(
                "The loss depends on nothing that is trained. Check requires_grad and "
                "frozen_params, and that the model does not detach its output."
            )
        leaves = [(name, False, fake) for name, fake in current.fakes.items() if fake.requires_grad]
        leaves += [(name, True, fake) for name, fake in inputs.items() if fake.requires_grad]
        gradients = self._backward(current, roots, [tensor for *_, tensor in leaves])
        for (name, of_input, _), gradient in zip(leaves, gradients, strict=True):
            if gradient is not None:
                graph.add_output(name, tracer.value_of(gradient), of_input)

    def _backward(
        self, current: session.Session, roots: Outputs, leaves: list[torch.Tensor]
    ) -> Sequence[torch.Tensor | None]:
        given = [
            current.add_shaped(f"{name}_grad", each.shape, self._seed_type(each), each.device)
            for name, each in (roots.items() if self.is_external else ())
        ]
        scale = None
        if self.scales_loss:
            scale = current.add_shaped("loss_scale", (), torch.float32, current.device)

        def run() -> Sequence[torch.Tensor | None]:
            seeds = given or [
                torch.ones(x.shape, dtype=x.dtype, device=x.device) for x in roots.values()
            ]
            if scale is None:
                return current.tracer.gradients(list(roots.values()), seeds, leaves)
            scaled = [each * scale for each in seeds]
            found = current.tracer.gradients(list(roots.values()), scaled, leaves)
            return [None if each is None else each / scale for each in found]

        with torch.autocast(current.device.type, enabled=False):
            return current.backward(run)

    def _seed_type(self, output: torch.Tensor) -> torch.dtype:
        """A caller's gradient would underflow in float16 before it was scaled."""
        return torch.float32 if output.dtype == self.precision else output.dtype

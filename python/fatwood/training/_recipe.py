"""What `generate_artifacts` was asked for, and the making of it from an nn.Module."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from fatwood import _C
from fatwood._capture import adapters, weights
from fatwood._capture.examples import Examples
from fatwood._capture.weights import snapshot
from fatwood._passes import Passes
from fatwood._passes.storage import Storage
from fatwood.training import _losses, _optimizers
from fatwood.training._checkpoint import ON_META, new_checkpoint
from fatwood.training._steps import Steps

TRAINING, EVAL, OPTIMIZER = "training_model.fw", "eval_model.fw", "optimizer_model.fw"
CHECKPOINT = "checkpoint"

Artifacts = dict[str, "_C.StoredProgram | _C.Checkpoint"]  # By the names of their files.


def _choose_trained(
    held: list[weights.Weight],
    inputs: Mapping[str, torch.Tensor],
    trained: list[str] | None,
    frozen: list[str],
) -> set[str]:
    """Sets each parameter's role, and returns the inputs that get a gradient."""
    by_name = {name: weight for weight in held for name in weight.names}
    by_name |= {weight.subclassed: weight for weight in held if weight.subclassed}
    listed = trained or []
    for name in [*(each for each in listed if each not in inputs), *frozen]:
        if name not in by_name:
            raise ValueError(
                f"The model has no parameter `{name}`. Use the names of named_parameters(), or in "
                f"requires_grad also the inputs {list(inputs)}."
            )
    for name in listed:
        tensor = by_name[name].tensor if name in by_name else inputs[name]
        is_buffer = name in by_name and by_name[name].role == "buffer"
        if is_buffer or not (tensor.is_floating_point() or tensor.is_complex()):
            raise ValueError(f"`{name}` is a buffer or holds integers, and can have no gradient.")

    memories: dict[int, str] = {}
    for weight in held:
        is_listed, is_frozen = (
            any(name in names for name in (*weight.names, weight.subclassed))
            for names in (listed, frozen)
        )
        if is_listed and is_frozen:
            raise ValueError(f"`{weight.name}` is in both requires_grad and frozen_params.")
        if weight.role != "buffer":
            wanted = weight.role == "parameter" if trained is None else is_listed
            weight.role = "parameter" if wanted and not is_frozen else "frozen"
        first = memories.setdefault(weight.tensor.data_ptr(), weight.name)
        if (
            first != weight.name
            and weight.role == "parameter"
            and weight.tensor.data_ptr()
            and weight.tensor.numel()
        ):
            raise ValueError(
                f"`{first}` and `{weight.name}` share memory, and are two parameters. To tie them, "
                "assign the same Parameter to both."
            )
    return {name for name in listed if name not in by_name}


def _is_on_meta(held: Sequence[weights.Weight], separate_base: bool) -> bool:
    lacking = [weight for weight in held if weight.tensor.is_meta]
    for weight in (weight for weight in lacking if not weight.persistent):
        raise ValueError(
            f"`{weight.name}` is on the meta device, and is not in the state_dict, so no file will "
            "give it values. Make its module again on the CPU, or use accelerate's "
            "init_empty_weights, which leaves buffers there."
        )
    if lacking and separate_base:
        raise ValueError(
            f"`{lacking[0].name}` is on the meta device, and separate_base and quantize need its "
            "values. Give separate_base=False."
        )
    return bool(lacking)


@dataclass(frozen=True)
class Recipe:
    requires_grad: list[str] | None
    frozen: list[str]
    loss: object = None
    optimizer: _optimizers.AdamW | _optimizers.SGD | None = None
    extra_outputs: list[str] = field(default_factory=list)
    loss_inputs: list[str] = field(default_factory=list)
    targets: Sequence[torch.Tensor] | None = None
    precision: torch.dtype | None = None
    passes: Passes | None = None
    portable: bool = False
    memory_limit: int | None = None
    bits: int | None = None
    separate_base: bool = False
    wanted: Collection[str] = (TRAINING, EVAL, CHECKPOINT)

    def make(self, model: torch.nn.Module, examples: Examples) -> Artifacts:
        held = weights.weights_of(model, may_be_meta=True)
        is_on_meta = _is_on_meta(held, self.separate_base)
        inputs = {each.name: each.example for each in examples.inputs}
        differentiated = _choose_trained(held, inputs, self.requires_grad, self.frozen)
        if self.separate_base:
            adapters.keep_out_of_base(model, held)
        storage = Storage(self.bits, adapters.base_of(model, held) if self.separate_base else "")
        if self.bits and all(weight.role != "frozen" for weight in held):
            raise ValueError(
                "quantize is for frozen weights, and the model has none. Freeze some with "
                "frozen_params or requires_grad, or give it an adapter."
            )
        steps = Steps(
            model,
            held,
            examples,
            _losses.function_of(self.loss),
            self.loss is _losses.LossType.External,
            self.targets,
            self.loss_inputs,
            self.extra_outputs,
            differentiated,
            self.precision,
            self.passes,
            self.portable,
            storage,
        )
        made: Artifacts = {}
        if CHECKPOINT in self.wanted:
            made[CHECKPOINT] = new_checkpoint(
                [
                    (
                        w.name,
                        w.names[1:],
                        w.role if w.persistent else "transient",
                        torch.empty(0, dtype=w.tensor.dtype, device="cpu")
                        if w.tensor.is_meta
                        else snapshot(w.tensor),
                    )
                    for w in held
                    if w.role != "frozen" or not storage.base
                ],
                ON_META if is_on_meta else storage.base,
            )
        if TRAINING in self.wanted:
            moments = _optimizers.moment_count(self.optimizer)
            made[TRAINING], trained = steps.training(self.memory_limit, moments)
        if EVAL in self.wanted:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The model fixes dimension")  # It has been said.
                made[EVAL] = steps.evaluation()
        if self.optimizer:
            if not trained:
                raise ValueError(
                    "No parameter gets a gradient. Leave out the optimizer, or train one."
                )
            tensors = {each.name: each.tensor for each in held if each.name in trained}
            made[OPTIMIZER] = _optimizers.program_for(
                self.optimizer, tensors, steps.scales_loss, self.portable
            )
        return made

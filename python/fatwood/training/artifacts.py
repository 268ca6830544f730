"""Turns a model into the files that train it, as `onnxruntime.training.artifacts` does."""

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fatwood import _C, _build
from fatwood._capture import weights
from fatwood._capture.examples import Examples, Size
from fatwood._capture.graph import snapshot, torch_name
from fatwood._passes import Passes
from fatwood.training import _losses, _optimizers
from fatwood.training._arrays import to_tensor
from fatwood.training._checkpoint import signed
from fatwood.training._losses import LossType
from fatwood.training._optimizers import SGD, AdamW

__all__ = ["SGD", "AdamW", "LossType", "OptimType", "generate_artifacts"]

_PRECISIONS = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": None, "None": None}


class OptimType(enum.Enum):
    """Each stands for the class of the same name, with its defaults."""

    AdamW = 1
    SGD = 2


def _with_tensors(examples: Any) -> Any:
    if isinstance(examples, np.ndarray):
        return to_tensor(examples, "example")
    if type(examples) in (tuple, list):
        return type(examples)(map(_with_tensors, examples))
    if type(examples) is dict:
        return {key: _with_tensors(each) for key, each in examples.items()}
    return examples


def _names(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _choose_trained(
    held: list[weights.Weight], inputs: Mapping[str, torch.Tensor], trained: Any, frozen: list[str]
) -> set[str]:
    """Sets each parameter's role, and returns the inputs that get a gradient."""
    by_name = {name: weight for weight in held for name in weight.names}
    listed = _names(trained)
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
        is_listed, is_frozen = (any(n in names for n in weight.names) for names in (listed, frozen))
        if is_listed and is_frozen:
            raise ValueError(f"`{weight.name}` is in both requires_grad and frozen_params.")
        if weight.role != "buffer":
            wanted = weight.role == "parameter" if trained is None else is_listed
            weight.role = "parameter" if wanted and not is_frozen else "frozen"
        first = memories.setdefault(weight.tensor.data_ptr(), weight.name)
        if first != weight.name and weight.role == "parameter" and weight.tensor.numel():
            raise ValueError(
                f"`{first}` and `{weight.name}` share memory, and are two parameters. To tie them, "
                "assign the same Parameter to both."
            )
    return {name for name in listed if name not in by_name}


def _settings_of(optimizer: Any) -> AdamW | SGD | None:
    if isinstance(optimizer, OptimType):
        return AdamW() if optimizer is OptimType.AdamW else SGD()
    if optimizer is None or isinstance(optimizer, AdamW | SGD):
        return optimizer
    raise TypeError(
        f"The optimizer is of type {type(optimizer).__name__}. Use an OptimType, or "
        "artifacts.AdamW(...) or artifacts.SGD(...) to choose its settings."
    )


def generate_artifacts(
    model: torch.nn.Module,
    requires_grad: Sequence[str] | None = None,
    frozen_params: Sequence[str] | None = None,
    loss: LossType | _losses.Loss | None = None,
    optimizer: OptimType | AdamW | SGD | None = None,
    artifact_directory: str | os.PathLike[str] | None = None,
    prefix: str = "",
    ort_format: bool = False,
    custom_op_library: str | os.PathLike[str] | None = None,
    additional_output_names: Sequence[str] | None = None,
    nominal_checkpoint: bool = False,
    loss_input_names: Sequence[str] | None = None,
    *,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    example_targets: Any = None,
    dynamic_shapes: Any = None,
    precision: str | torch.dtype | None = None,
    passes: Passes | None = None,
) -> None:
    """Writes training_model.fw, eval_model.fw, checkpoint and, if asked, optimizer_model.fw.

    Args:
        model: It is left as it was.
        requires_grad: The parameters to train, and the inputs that get a gradient. By default, the
            parameters that require one.
        frozen_params: Parameters not to train.
        loss: A LossType; a function or a module, called with the model's output and the targets;
            or None, if the model's output "loss", or its first, is the loss.
        optimizer: An OptimType, or `AdamW(...)` or `SGD(...)` with other settings.
        artifact_directory: By default, the current one.
        prefix: Goes before each file's name.
        ort_format: Is onnxruntime's, and must be False.
        custom_op_library: Is loaded first.
        additional_output_names: Outputs of the model that each step returns after the loss.
        nominal_checkpoint: Is onnxruntime's, and must be False.
        loss_input_names: The outputs that the loss takes.
        example_inputs: A tuple of the model's inputs, one input, or a dict of keyword inputs.
        example_kwargs: Keyword inputs, beside positional ones.
        example_targets: The loss's own inputs. By default they are class labels for cross-entropy,
            and otherwise shaped like the output.
        dynamic_shapes: As in `torch.export`. By default, dimension 0 of each input varies.
        precision: "bfloat16" or "float16" computes as `torch.autocast` does, and keeps the weights
            as they are. With float16 the loss is scaled.
        passes: As for `fatwood.export`.
    """
    _build.require_training_apis("generate_artifacts")
    from fatwood.training._steps import Steps  # Importing torch's tracer takes a second.

    if ort_format or nominal_checkpoint:
        raise ValueError("Artifacts have one format. Leave out ort_format and nominal_checkpoint.")
    if torch_name(precision) not in _PRECISIONS:
        raise ValueError(f"The precision is {precision!r}. Use 'bfloat16', 'float16' or None.")
    settings = _settings_of(optimizer)
    if custom_op_library:
        torch.ops.load_library(os.fspath(custom_op_library))  # type: ignore[no-untyped-call]
    args, kwargs, targets = _with_tensors((example_inputs, example_kwargs, example_targets))
    examples = Examples(model, args, kwargs, dynamic_shapes, Size(expected=True))
    held = weights.weights_of(model)
    inputs = {each.name: each.example for each in examples.inputs}
    steps = Steps(
        model,
        held,
        examples,
        _losses.function_of(loss),
        loss is LossType.External,
        [targets] if isinstance(targets, torch.Tensor) else targets,
        _names(loss_input_names),
        _names(additional_output_names),
        _choose_trained(held, inputs, requires_grad, _names(frozen_params)),
        _PRECISIONS[torch_name(precision)],
        passes,
    )

    training, trained = steps.training()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model fixes dimension")  # It has been said.
        programs = {"training_model.fw": training, "eval_model.fw": steps.evaluation()}
    if settings:
        if not trained:
            raise ValueError("No parameter gets a gradient. Leave out the optimizer, or train one.")
        tensors = {each.name: each.tensor for each in held if each.name in trained}
        programs["optimizer_model.fw"] = _optimizers.program_for(
            settings, tensors, steps.scales_loss
        )
    entries = [
        (w.name, w.names[1:], w.role if w.persistent else "transient", snapshot(w.tensor))
        for w in held
    ]
    checkpoint = _C.new_checkpoint(entries, signed(torch.initial_seed()))

    folder = Path(artifact_directory or ".")
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint.save(os.fsencode(folder / f"{prefix}checkpoint"), False)
    for name, program in programs.items():
        program.save(os.fsencode(folder / f"{prefix}{name}"))

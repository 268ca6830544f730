"""Turns a model into the files that train it, as `onnxruntime.training.artifacts` does."""

import enum
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fatwood import _C, _build, _precision
from fatwood._capture.examples import Examples, Size
from fatwood._passes import Passes
from fatwood.training import _losses
from fatwood.training._arrays import to_tensor
from fatwood.training._losses import LossType
from fatwood.training._optimizers import SGD, AdamW, Group, OrtAdamW

if TYPE_CHECKING:
    from fatwood.onnx._files import Source
    from fatwood.training.onnxblock import Block

__all__ = ["SGD", "AdamW", "Group", "LossType", "OptimType", "generate_artifacts"]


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


def _settings_of(optimizer: Any, is_onnx: bool) -> AdamW | SGD | None:
    if isinstance(optimizer, OptimType):
        return SGD() if optimizer is OptimType.SGD else OrtAdamW() if is_onnx else AdamW()
    optimizer = getattr(optimizer, "_settings", optimizer)  # One of onnxblock.optim.
    if optimizer is None or isinstance(optimizer, AdamW | SGD):
        return optimizer
    raise TypeError(
        f"The optimizer is of type {type(optimizer).__name__}. Use an OptimType, or "
        "artifacts.AdamW(...) or artifacts.SGD(...) to choose its settings."
    )


def _checked_limit(limit: Any) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, numbers.Real):
        raise TypeError(
            f"memory_limit is {limit!r}. Give a number of bytes, such as 2 * 1024**3, or None."
        )
    if not 1 <= float(limit) < math.inf:
        raise ValueError(
            f"memory_limit is {limit}, and must be a finite number of bytes above 0, or None."
        )
    return int(float(limit))


def _check_replaceable(path: Path) -> None:
    """Only a checkpoint that holds no training may be written over."""
    if not path.is_file():
        return
    try:
        old = _C.load_checkpoint(os.fsencode(path))
        if not (old.train_steps() or old.optimizer() or old.properties()):
            return
        found = "a checkpoint that was saved from training"
    except _C.FormatError:
        found = "a file that generate_artifacts did not write"
    raise FileExistsError(
        f"{path} is {found}, and new artifacts would replace it. Move or delete it, or give "
        "another artifact_directory or prefix."
    )


def generate_artifacts(
    model: "torch.nn.Module | Source",
    requires_grad: Sequence[str] | None = None,
    frozen_params: Sequence[str] | None = None,
    loss: "LossType | _losses.Loss | Block | None" = None,
    optimizer: "OptimType | AdamW | SGD | Block | None" = None,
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
    portable: bool = False,
    memory_limit: int | None = None,
    quantize: str | None = None,
    separate_base: bool | None = None,
    allow_unreleased_opsets: bool = False,
) -> None:
    """Writes training_model.fw, eval_model.fw, checkpoint and, if asked, optimizer_model.fw.

    Args:
        model: An nn.Module, or an ONNX file or ModelProto. It is left as it was. Weights on the
            meta device get their values later, from a `distributed.Trainer`.
        requires_grad: The parameters to train, and the inputs that get a gradient. By default, the
            parameters that require one, or an ONNX model's initializers that look like weights.
        frozen_params: Parameters not to train.
        loss: A LossType; a function or a module, called with the model's output and the targets;
            an onnxblock.Block; or None, if the model's output "loss", or its first, is the loss.
        optimizer: An OptimType, `AdamW(...)` or `SGD(...)` with other settings, or one of
            onnxblock.optim.
        artifact_directory: By default, the current one.
        prefix: Goes before each file's name.
        ort_format: Is onnxruntime's, and must be False.
        custom_op_library: Is loaded first.
        additional_output_names: Outputs of the model that each step returns after the loss.
        nominal_checkpoint: Is onnxruntime's, and must be False.
        loss_input_names: The outputs that the loss takes.
        example_inputs: A tuple of the model's inputs, one input, or a dict of keyword inputs.
            An ONNX model needs them only where `fatwood.onnx.load` does.
        example_kwargs: Keyword inputs, beside positional ones.
        example_targets: The loss's own inputs. By default they are class labels for cross-entropy,
            and otherwise shaped like the output.
        dynamic_shapes: As in `torch.export`. By default, dimension 0 of each input varies.
        precision: "bfloat16" or "float16" computes as `torch.autocast` does, and keeps the weights
            as they are. With float16 the loss is scaled.
        passes: As for `fatwood.export`.
        portable: As for `fatwood.export`. It holds for each of the programs.
        memory_limit: The most bytes that a training step's tensors may take at the examples' sizes,
            with the weights, their gradients and the optimizer's moments. The backward pass
            computes activations again to fit. If it cannot, a ValueError names the least limit.
        quantize: "int8" or "int4", for the frozen weights, as in `fatwood.export`.
        separate_base: Whether the programs hold the frozen weights, so that checkpoints need not.
            By default they do with `quantize`, and for a model with an adapter of peft's.
        allow_unreleased_opsets: As for `fatwood.onnx.load`.
    """
    _build.require_training_apis("generate_artifacts")
    # Importing torch's tracer takes a second.
    from fatwood._capture.adapters import has_adapter
    from fatwood.training._recipe import CHECKPOINT, Recipe

    if ort_format or nominal_checkpoint:
        raise ValueError("Artifacts have one format. Leave out ort_format and nominal_checkpoint.")
    narrow = _precision.narrow_type(precision)
    is_onnx = isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto"
    bits = _precision.bits_of(quantize)
    if separate_base is None:
        separate_base = bool(bits) or (isinstance(model, torch.nn.Module) and has_adapter(model))
    if (bits and not separate_base) or (separate_base and is_onnx):
        raise ValueError(
            "quantize needs separate_base, and both need an nn.Module. Leave out one of them."
        )
    folder = Path(artifact_directory or ".")
    _check_replaceable(folder / f"{prefix}{CHECKPOINT}")
    if custom_op_library:
        torch.ops.load_library(os.fspath(custom_op_library))
    args, kwargs, targets = _with_tensors((example_inputs, example_kwargs, example_targets))
    recipe = Recipe(
        None if requires_grad is None else _names(requires_grad),
        _names(frozen_params),
        loss,
        _settings_of(optimizer, is_onnx),
        _names(additional_output_names),
        _names(loss_input_names),
        [targets] if isinstance(targets, torch.Tensor) else targets,
        narrow,
        passes,
        portable,
        _checked_limit(memory_limit),
        bits,
        separate_base,
    )
    source: Any = model
    if is_onnx:
        from fatwood.onnx import _training

        if dynamic_shapes is not None or kwargs:
            raise ValueError(
                "An ONNX model declares its inputs. Leave out dynamic_shapes and example_kwargs."
            )
        made = _training.make(source, recipe, args, allow_unreleased_opsets)
    else:
        examples = Examples(source, args, kwargs, dynamic_shapes, Size(expected=True))
        made = recipe.make(source, examples)

    folder.mkdir(parents=True, exist_ok=True)
    for name, each in made.items():
        path = os.fsencode(folder / f"{prefix}{name}")
        each.save(path) if isinstance(each, _C.StoredProgram) else each.save(path, False)

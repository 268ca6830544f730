"""Makes training artifacts from an ONNX model."""

import dataclasses
import json
import os
from typing import Any

import onnx
import torch

from fatwood import _C
from fatwood._build import FormatError
from fatwood._internals import eager
from fatwood.onnx import _checks, _export, _files, _values
from fatwood.onnx._errors import shown
from fatwood.onnx._model import Model
from fatwood.onnx._roles import Role, Roles
from fatwood.onnx._weights import Weights
from fatwood.training import _losses, _optimizers, _recipe, onnxblock
from fatwood.training._recipe import Artifacts, Recipe

_OPTIMIZERS: dict[str, Any] = {"OrtAdamW": _optimizers.OrtAdamW, "SGD": _optimizers.SGD}


def _hold(model: Model, trained: list[str], frozen: list[str]) -> None:
    """As in onnxruntime, the checkpoint has the initializers that are named, and no others."""
    roles, tensors = Roles(model.proto), dict(model.constants)
    inputs = [each.name for each in model.inputs]
    for name in [*(each for each in trained if each not in inputs), *frozen]:
        if name not in tensors:
            raise ValueError(
                f"The model has no initializer {shown(name)}. Use names from graph.initializer, "
                f"or in requires_grad also the inputs {inputs}."
            )
    model.hold({*trained, *frozen})
    for name in frozen:  # The trace still needs the numbers of shapes and the like.
        is_integer = _values.is_known(tensors[name]) and not tensors[name].is_floating_point()
        if is_integer or Role.SETTING in roles.of(name):
            model.constants[name] = tensors[name]


def _with_loss(proto: onnx.ModelProto, recipe: Recipe) -> tuple[onnx.ModelProto, list[str], Recipe]:
    """The model with any loss block in it, and its outputs. With no loss, a step returns all."""
    outputs = [each.name for each in proto.graph.output]
    returned = outputs if recipe.loss is None else []
    if isinstance(recipe.loss, onnxblock.Block):
        with onnxblock.base(proto) as built:
            made = recipe.loss(*recipe.loss_inputs or outputs)
        proto, returned = built.model, [made] if isinstance(made, str) else list(made)
        recipe = dataclasses.replace(recipe, loss=None, loss_inputs=[])
    elif callable(recipe.loss) and not _losses.is_torchs(recipe.loss):
        recipe = dataclasses.replace(recipe, loss_inputs=recipe.loss_inputs or outputs)
    known = {name for node in proto.graph.node for name in node.output}.union(outputs)
    for name in set(recipe.extra_outputs + recipe.loss_inputs) - known:
        raise ValueError(f"The model has no value named {shown(name)}. Its outputs are {outputs}.")
    outputs = [*returned, *outputs, *recipe.extra_outputs, *recipe.loss_inputs]
    loss = "loss" if "loss" in outputs else outputs[0]
    extras = [name for name in dict.fromkeys(returned + recipe.extra_outputs) if name != loss]
    if returned:
        recipe = dataclasses.replace(recipe, extra_outputs=extras)
    return proto, list(dict.fromkeys(outputs)), recipe


def _has_fixed_shape(info: onnx.ValueInfoProto) -> bool:
    return all(size.dim_value > 0 for size in info.type.tensor_type.shape.dim)


def make(
    source: _files.Source, recipe: Recipe, example_inputs: Any, allow_unreleased_opsets: bool
) -> Artifacts:
    proto, outputs, recipe = _with_loss(_files.read(source), recipe)
    _checks.check(proto, allow_unreleased_opsets)
    # onnxblock's checkpoints are made apart from its models, with the names that the user gave.
    has_checkpoint = _recipe.CHECKPOINT in recipe.wanted
    weights = Weights(proto, [*(recipe.requires_grad or ()), *recipe.frozen], has_checkpoint)
    if has_checkpoint:
        trained, frozen = weights.choose(recipe.requires_grad, recipe.frozen)
        recipe = dataclasses.replace(recipe, requires_grad=trained, frozen=frozen)
    proto = weights.model
    model = Model(proto, allow_unreleased_opsets)
    model.outputs, model.follows_mode = outputs, True
    model.shape_outputs = lambda results: dict(zip(outputs, results, strict=True))
    _hold(model, recipe.requires_grad or [], recipe.frozen)
    if recipe.memory_limit and example_inputs is None:
        for info in [info for info in model.inputs if not _has_fixed_shape(info)]:
            raise ValueError(
                f"memory_limit holds for inputs of given sizes, and those of {shown(info.name)} "
                "vary. Give example_inputs, with the largest sizes that you will train on."
            )
    made = model.capture(example_inputs, lambda examples: recipe.make(model, examples))
    if isinstance(evaluation := made.get(_recipe.EVAL), _C.StoredProgram):
        made[_recipe.EVAL] = _export.embedded(evaluation, proto, eager.parameters_of(model))
    return made


def program_from(path: str | os.PathLike[str]) -> _C.StoredProgram:
    """Captures a model from one of onnxblock's `to_model_proto`."""
    proto = _files.read(path)
    try:
        plan = json.loads({each.key: each.value for each in proto.metadata_props}[_export.PLAN])
        if plan["file"] == _recipe.OPTIMIZER:
            like = {
                name: torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
                for name, dtype, shape in plan["parameters"]
            }
            settings = _OPTIMIZERS[plan["optimizer"]](**plan["settings"])
            return _optimizers.program_for(settings, like, False)
        recipe = Recipe(list(plan["requires_grad"]), list(plan["frozen"]), wanted=[plan["file"]])
        name = {each: each for each in (_recipe.TRAINING, _recipe.EVAL)}[plan["file"]]
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        raise FormatError(
            f"{shown(path)} is an ONNX model that Fatwood's onnxblock did not write. Give the base "
            "model to fatwood.training.artifacts.generate_artifacts, and load the files it writes."
        ) from None
    program = make(proto, recipe, None, False)[name]
    assert isinstance(program, _C.StoredProgram)
    return program

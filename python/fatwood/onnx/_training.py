"""Makes training artifacts from an ONNX model."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

import onnx
import torch

from fatwood import _C
from fatwood._build import FormatError
from fatwood.onnx import _checks, _export, _files, _values
from fatwood.onnx._errors import shown
from fatwood.onnx._model import Model
from fatwood.onnx._ops import translation_of
from fatwood.training import _losses, _optimizers, _recipe
from fatwood.training._recipe import Artifacts, Recipe

PLAN = "fatwood.training"  # The key of what onnxblock leaves in a model's metadata.

_OPTIMIZERS: dict[str, Any] = {"OrtAdamW": _optimizers.OrtAdamW, "SGD": _optimizers.SGD}

# By op: the first of the inputs that hold statistics or limits, and are not learnt.
_UNLEARNT = {
    "BatchNormalization": 3,
    "Clip": 1,
    "DequantizeLinear": 1,
    "NegativeLogLikelihoodLoss": 2,
    "Pad": 1,
    "Pow": 1,
    "QuantizeLinear": 1,
    "SoftmaxCrossEntropyLoss": 2,
}


def _uses(proto: onnx.ModelProto) -> Iterator[tuple[str, str]]:
    """The values that nodes take as "settings" during the trace, or as "unlearnt" tensors."""
    opsets = _checks.opsets_of(proto.opset_import)
    for node in proto.graph.node:
        yield from ((name, "unlearnt") for name in node.input[_UNLEARNT.get(node.op_type, 2**31) :])
        schema = _checks.schema_of(node, opsets)
        if translation := schema and translation_of(schema):
            for name, kind in zip(node.input, translation.kinds_of(len(node.input)), strict=True):
                if kind in ("sizes", "fixed") or (kind == "any" and node.op_type == "Dropout"):
                    yield name, "settings"


def _choose_weights(model: Model, recipe: Recipe) -> Recipe:
    """As in onnxruntime, the checkpoint has the initializers that are named, and no others."""
    uses, tensors = set(_uses(model.proto)), dict(model.constants)
    settings = {
        name
        for name, each in tensors.items()
        if (name, "settings") in uses or (_values.is_known(each) and not each.is_floating_point())
    }
    trained, frozen = recipe.requires_grad, recipe.frozen
    if trained is None:
        floats = [
            n for n, x in tensors.items() if x.is_floating_point() and x.dim() and n not in settings
        ]
        trained = [name for name in floats if name not in frozen and (name, "unlearnt") not in uses]
        chosen = {*trained, *frozen}
        frozen = frozen + [name for name in floats if name not in chosen]
    inputs = [each.name for each in model.inputs]
    for name in [*(each for each in trained if each not in inputs), *frozen]:
        if name not in tensors:
            raise ValueError(
                f"The model has no initializer {shown(name)}. Use names from graph.initializer, "
                f"or in requires_grad also the inputs {inputs}."
            )
    model.hold({*trained, *frozen})
    model.constants |= {name: tensors[name] for name in settings.intersection(frozen)}
    return dataclasses.replace(recipe, requires_grad=trained, frozen=frozen)


def _with_loss(proto: onnx.ModelProto, recipe: Recipe) -> tuple[onnx.ModelProto, list[str], Recipe]:
    """The model with any loss block in it, and its outputs. With no loss, a step returns all."""
    from fatwood.training import onnxblock  # It imports this file.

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


def make(
    source: _files.Source, recipe: Recipe, example_inputs: Any, allow_unreleased_opsets: bool
) -> Artifacts:
    proto, outputs, recipe = _with_loss(_files.read(source), recipe)
    model = Model(proto, allow_unreleased_opsets)
    model.outputs, model.follows_mode = outputs, True
    model.shape_outputs = lambda results: dict(zip(outputs, results, strict=True))
    recipe = _choose_weights(model, recipe)
    made = model.capture(example_inputs, lambda examples: recipe.make(model, examples))
    if isinstance(evaluation := made.get(_recipe.EVAL), _C.StoredProgram):
        made[_recipe.EVAL] = _export.embedded(evaluation, proto, model._parameters)
    return made


def program_from(path: str | os.PathLike[str]) -> _C.StoredProgram:
    """Captures a model from one of onnxblock's `to_model_proto`."""
    proto = _files.read(path)
    try:
        plan = json.loads({each.key: each.value for each in proto.metadata_props}[PLAN])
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

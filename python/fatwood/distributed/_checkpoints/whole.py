"""The usual checkpoint, which is one file. Only one process reads or writes it."""

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fatwood import _C, _build
from fatwood.distributed._checkpoints import pieces, sharded
from fatwood.training._checkpoint import Properties, load_native

_ALIGNMENT = 64


def read(path: Path, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Puts the weights and the moments in `tensors`, and returns the rest."""
    native = load_native(path)
    weights = native.weights()
    tensors.update({name: native.data(name) for name, _, _ in weights})
    if any(native.gradient(name) is not None for name in tensors):
        raise ValueError(
            f"`{path}` was saved between a backward pass and its optimizer's step. Take that step "
            "in one process, and save it again."
        )
    optimizer = None
    if saved := native.optimizer():
        optimizer = {"step": saved[0], "learning_rate": saved[1]}
        tensors.update(saved[2])
    return {
        "weights": [
            {"name": name, "role": role, "aliases": others} for name, others, role in weights
        ],
        "properties": native.properties(),
        "seed": native.seed(),
        "train_steps": native.train_steps(),
        "optimizer": optimizer,
        "base": native.base(),
    }


def checked_properties(properties: Mapping[str, Any]) -> dict[str, int | float | str]:
    native = _C.new_checkpoint([], 0, "")
    for name, value in properties.items():
        Properties(native)[name] = value
    return native.properties()


def write(path: Path, facts: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
    others = dict(tensors)
    weights = [
        (x["name"], x["aliases"], x["role"], others.pop(x["name"])) for x in facts["weights"]
    ]
    native = _C.new_checkpoint(weights, facts["seed"], facts["base"])
    for name, value in facts["properties"].items():
        native.set_property(name, value)
    native.set_train_steps(facts["train_steps"])
    if optimizer := facts["optimizer"]:
        native.set_optimizer(optimizer["step"], optimizer["learning_rate"], others)
    native.save(os.fsencode(path), bool(optimizer))


def join_checkpoint(folder: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Writes a sharded checkpoint as the usual file. One process calls it, and needs no job.

    The tensors pass through a temporary file beside `path`, and are never all in memory.
    """
    _build.require_training_apis("distributed.join_checkpoint")
    source, tensors, end = sharded.Folder(Path(folder)), {}, 0
    kinds = source.kinds()
    sizes = {name: math.prod(shape) * dtype.itemsize for name, (dtype, shape) in kinds.items()}
    with tempfile.TemporaryFile(dir=Path(path).absolute().parent) as scratch:
        room = sum(sizes.values()) + _ALIGNMENT * (len(sizes) + 1)
        # A full disk then raises, and sends no signal.
        os.posix_fallocate(scratch.fileno(), 0, room)
        memory = torch.from_numpy(np.memmap(scratch, np.uint8, "r+", 0, (room,)))
        for name, (dtype, shape) in kinds.items():
            tensors[name] = memory[end : end + sizes[name]].view(dtype).view(shape)
            end += sizes[name] + -sizes[name] % _ALIGNMENT
            source.read(name, pieces.all_of(shape), tensors[name])
        write(Path(path), source.facts, tensors)

"""Writes programs for `save_to`."""

import contextvars
import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fatwood import _C, _trees
from fatwood._capture import session, symbolic
from fatwood._capture.examples import Input, Size
from fatwood._capture.weights import snapshot
from fatwood._graph import file
from fatwood._internals import tracing
from fatwood.training._wrapper import capture, nodes
from fatwood.training._wrapper.operands import symbolic_sizes
from fatwood.training._wrapper.policy import Policy

# The positional and keyword arguments of the wrapper's running call.
arguments = contextvars.ContextVar[Any]("arguments", default=())

_numbers = itertools.count()


def write(stored: _C.StoredProgram, policy: Policy) -> None:
    folder = Path(policy.options.save_to or "")
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{policy.name}-{os.getpid()}-{next(_numbers)}"
    stored.save(os.fsencode(folder / f"{name}.fw"))
    (folder / f"{name}.txt").write_text(stored.show(), encoding="utf-8")


def _in_calling_order(inputs: list[Input]) -> list[Input]:
    """Dynamo lists inputs as they are used, and leaves out those that are not."""
    unplaced, ordered = list(inputs), []

    def add(path: _trees.Path, value: Any) -> _trees.Tree:
        if isinstance(value, Tensor):
            unused = Input("", value, {axis: Size() for axis in range(value.dim())})
            given = next((x for x in unplaced if x.example is value), unused)
            unplaced[:] = [x for x in unplaced if x is not given]
            ordered.append((given, _trees.name_of(path[1:] if path[0] else ("input", *path[1:]))))
        return {}

    _trees.describe(arguments.get(), add)
    if unplaced:  # The program is only a part of the model.
        return inputs
    for given, name in ordered:
        given.name = name
    return [given for given, _ in ordered]


def _require_dynamos_guards(inputs: Sequence[Node], values: Sequence[Any]) -> None:
    """The graph has only the branches that Dynamo took, and a file is called without Dynamo."""
    sizes = {}
    shapes: Any = None
    for node, value in zip(inputs, values, strict=True):
        for axis, size in symbolic_sizes(node).items():
            sizes[size], shapes = value.size(axis), nodes.example_of(node).size(axis).node.shape_env
    for guard in shapes.guards if shapes else ():
        condition = shapes.replace(guard.expr)
        if condition.free_symbols & sizes.keys():
            examples = tracing.examples_in(shapes)
            hints = {x: examples[x] for x in condition.free_symbols - sizes.keys()}
            symbolic.require(tracing.evaluate(condition.subs(hints), sizes))


def for_inference(call: capture.Call, policy: Policy) -> _C.StoredProgram:
    """A program for `fatwood.load`: it holds the weights and numbers, and has every output."""
    operands, block = call.operands, call.operands.block
    inputs = operands.inputs(call.args)
    pairs = list(zip(operands.tensors, inputs, strict=True))
    held = {i for i, given in pairs if nodes.is_weight(block.inputs[i]) and not given.sizes}
    weights = [given for i, given in pairs if i in held]
    ordered = _in_calling_order([given for i, given in pairs if i not in held])

    def record(current: session.Session) -> None:
        fakes = {id(given): current.add_input(given) for given in [*weights, *ordered]}

        def forward() -> list[Tensor]:
            values = operands.arguments(call.args, [fakes[id(given)] for given in inputs])
            _require_dynamos_guards(block.inputs, values)
            results = block(values, capture.trace_node)
            return [capture.as_tensor(x) for x in results if not isinstance(x, torch.Size)]

        with call.settings.applied():
            for index, tensor in enumerate(current.tracer.run_traced(forward)):
                current.graph.add_output(f"output.{index}", current.tracer.value_of(tensor))

    tensors = {given.name: given.example for given in weights}
    captured, _ = capture.in_clean_thread(
        "evaluation", [*weights, *ordered], record, policy.options.passes
    )
    graph, (stage,) = captured.graph, captured.graph.stages
    stored = [
        replace(given, role="frozen" if isinstance(tensor, torch.nn.Parameter) else "buffer")
        for given, tensor in zip(stage.inputs, tensors.values(), strict=False)
    ]
    return file.assemble(
        replace(
            graph,
            kind="inference",
            weights=[*graph.weights, *stored],
            stages=[replace(stage, inputs=stage.inputs[len(stored) :])],
            tensors={**graph.tensors, **{name: snapshot(x) for name, x in tensors.items()}},
        )
    )

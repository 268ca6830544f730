"""Finds the inputs that micro-batches share out, and refuses steps that cutting would change."""

from collections.abc import Sequence
from typing import Any

from fatwood._passes.analysis import Analysis, Json, operands, values_in
from fatwood.distributed._layout import Shape
from fatwood.distributed._planning import nodes

_ADVICE = (
    "A pipeline cuts dimension 0 of each input. Put the batch there, and generate the artifacts "
    "with dynamic_shapes that fix it in any input that has no batch."
)


def _check_rows_are_apart(graph: Json, symbols: set[str]) -> None:
    forward = graph["stages"][0]
    bindings = Analysis(graph).bindings

    def batch_dims(value: int) -> int:
        return sum(_has(size, symbols) for size in bindings[value]["shape"])

    inputs = {each["value"]: each["name"] for each in forward["inputs"]}
    needed = {forward["outputs"][0]["value"]}
    after_batch = set(needed)  # What the loss reads by a way that meets no batch.
    for node in reversed(forward["nodes"]):
        made, read = values_in(node.get("results")), values_in(operands(node))
        if needed.isdisjoint(made):
            continue
        if any(batch_dims(value) > 1 for value in made):
            raise ValueError(
                f"{node['op']} ({node.get('source', 'in the model')}) pairs every row of the batch "
                f"with every other, which micro-batches cannot. {_ADVICE}"
            )
        needed.update(read)
        if after_batch.intersection(made) and not any(map(batch_dims, read)):
            after_batch.update(read)
    for value in after_batch.intersection(inputs):
        if bindings[value]["shape"]:
            raise ValueError(f"The loss reads `{inputs[value]}`, which has no batch. {_ADVICE}")


def _has(size: Any, symbols: set[str]) -> bool:
    return any(isinstance(each, str) and each in symbols for each in nodes.flattened(size))


def inputs_to_cut(graph: Json, shapes: Sequence[Shape], parts: int) -> list[bool]:
    """Those whose first dimension is the batch, or follows from it, as flattened labels do."""
    if parts == 1:
        return [False] * len(shapes)
    firsts = [
        (given["shape"][0], shape[0]) if shape and given["shape"] else (0, 0)
        for given, shape in zip(graph["stages"][0]["inputs"], shapes, strict=True)
    ]
    batch = next((size for form, size in firsts if isinstance(form, str)), 0)
    if not batch:
        raise ValueError(
            "No input's first dimension varies, so there are no micro-batches. Generate the "
            "artifacts without dynamic_shapes."
        )
    if batch % parts:
        raise ValueError(
            f"A batch of {batch} does not divide into {parts} parts, one for each micro-batch of "
            "each replica. Change either."
        )
    symbols = {form for form, size in firsts if isinstance(form, str) and size == batch}
    _check_rows_are_apart(graph, symbols)
    return [_has(form, symbols) for form, _ in firsts]

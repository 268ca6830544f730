"""Branches, loops, sequences and optional values, all of which are resolved during the trace."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood.onnx import _values
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.registry import Call, Fixed, Sizes, Value, op

Ints = Sequence[int] | None


@op("If")
def _if(condition: Fixed, *, then_branch: Any, else_branch: Any) -> tuple[Any, ...]:
    return tuple((then_branch if condition[0] else else_branch)())


def _stacked(rows: Sequence[Sequence[Any]], count: int) -> list[Tensor]:
    """With a count of 0, a row that is never computed tells the shapes."""
    columns = [_values.tensor(list(column)) for column in zip(*rows, strict=True)]
    return [torch.stack(xs) if count else xs[0].new_empty(0, *xs[0].shape) for xs in columns]


@op("Loop")
def _loop(
    limit: Fixed | None, condition: Value = None, *carried: Value, body: Any, call: Call
) -> tuple[Any, ...]:
    states, rows = list(carried), []
    goes_on = _values.known([True], (), torch.bool) if condition is None else condition
    for index in range(limit[0]) if limit else itertools.count():
        if condition is not None and not call.fixed(goes_on)[0]:
            break
        # With a condition, the limit is often only the largest number there is.
        coming = limit[0] - index if limit and condition is None else 1
        number = _values.known([index], (), torch.int64)
        goes_on, *results = body(number, goes_on, *states, of=coming)
        states = results[: len(states)]
        rows.append(results[len(states) :])
    count = len(rows)
    if not count and body.output_count > 1 + len(states):
        rows = [body(_values.known([0], (), torch.int64), goes_on, *states)[1 + len(states) :]]
    return *states, *_stacked(rows, count)


@op("Scan")
def _scan(
    *inputs: Tensor,
    body: Any,
    num_scan_inputs: int,
    call: Call,
    scan_input_axes: Ints = None,
    scan_input_directions: Ints = None,
    scan_output_axes: Ints = None,
    scan_output_directions: Ints = None,
) -> tuple[Any, ...]:
    def settings(tensors: Sequence[Tensor], axes: Ints, directions: Ints) -> Any:
        zeros = [0] * len(tensors)
        return zip(tensors, axes or zeros, directions or zeros, strict=True)

    states, rows = list(inputs[:-num_scan_inputs]), []
    scanned = [
        (x.flip(axis) if is_reversed else x).movedim(axis, 0)
        for x, axis, is_reversed in settings(
            inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions
        )
    ]
    (steps,) = call.fixed(_values.known([scanned[0].size(0)], (), torch.int64))
    for index in range(steps):
        results = body(*states, *(each[index] for each in scanned), of=steps - index)
        states = results[: len(states)]
        rows.append(results[len(states) :])
    if not steps:
        rows = [body(*states, *(x.new_zeros(x.shape[1:]) for x in scanned))[len(states) :]]
    stacked = _stacked(rows, steps)
    return *states, *(
        (y.flip(0) if is_reversed else y).movedim(0, axis)
        for y, axis, is_reversed in settings(stacked, scan_output_axes, scan_output_directions)
    )


@op("SequenceMap")
def _sequence_map(*inputs: Value, body: Any) -> tuple[list[Any], ...]:
    rows = [
        body(*(each[i] if isinstance(each, list) else each for each in inputs))
        for i in range(len(inputs[0]))
    ]
    return tuple([row[i] for row in rows] for i in range(body.output_count))


@op("SequenceEmpty")
def _sequence_empty(*, dtype: int = 1) -> list[Any]:
    return []


@op("SequenceConstruct")
def _sequence_construct(*items: Value) -> list[Any]:
    return list(items)


@op("SequenceAt")
def _sequence_at(items: Value, position: Fixed) -> Any:
    return items[position[0]]


@op("SequenceInsert")
def _sequence_insert(items: Value, item: Value, position: Fixed | None = None) -> list[Any]:
    index = position[0] if position else len(items)
    if abs(index) > len(items):
        raise IndexError(f"Its position is {index}, in a sequence of {len(items)}.")
    return [*items[:index], item, *items[index:]]


@op("SequenceErase")
def _sequence_erase(items: Value, position: Fixed | None = None) -> list[Any]:
    rest = list(items)
    del rest[position[0] if position else -1]
    return rest


@op("SequenceLength")
def _sequence_length(items: Value) -> Any:
    return _values.known([len(items)], (), torch.int64)


@op("ConcatFromSequence")
def _concat_from_sequence(items: Any, *, axis: int, new_axis: int) -> Tensor:
    return torch.stack(items, axis) if new_axis else torch.cat(items, axis)


@op("SplitToSequence")
def _split_to_sequence(
    x: Tensor, split: Value = None, *, axis: int, keepdims: int, call: Call
) -> list[Tensor]:
    if split is not None and len(split.shape):
        sizes: Sizes = _values.numbers(split)
        return list(x.split_with_sizes(sizes, axis))
    size = 1 if split is None else call.fixed(split)[0]
    if int(x.size(axis)) > size * 10_000:
        raise UnsupportedError("It makes a sequence past the limit of 10,000 tensors.")
    return list(x.unbind(axis) if split is None and not keepdims else torch.split(x, size, axis))


@op("Optional")
def _optional(x: Value = None, *, type: object = None) -> Any:
    return x


@op("OptionalHasElement")
def _has_element(x: Value = None) -> Any:
    return _values.known([x is not None], (), torch.bool)


@op("OptionalGetElement")
def _get_element(x: Value) -> Any:
    if x is None:
        raise ValueError("Its input has no element.")
    return x

"""Applies the op table's sharding rules to one call. ops/sharding.py explains them."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from fatwood import _op_table
from fatwood._graph import Value
from fatwood._internals import eager
from fatwood.distributed._layout import Shape

Label = str | int
Factors = tuple[tuple[Label, int], ...]  # A dimension's leading factors, the outermost first.
_Labelled = list[list[Factors]]  # By tensor, operands first, and then by dimension.

_HIDDEN = "hidden"  # The label of a factor that is never split.
_HEADS = "H"


class Row(NamedTuple):
    rule: str
    linear: str
    sized: str
    when: Mapping[str, object]
    shape_only: bool


@dataclass(frozen=True)
class Shaped:
    """Stands for a value of a graph, whose sizes may be too large for a tensor's."""

    value: Value
    shape: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Call:
    """Tensors stand for their shapes and types alone."""

    op: Any  # An OpOverload.
    arguments: Mapping[str, Any]  # All of them, in the schema's order.
    results: Sequence[Any]  # Tensors and None, with lists flattened.

    def operands(self) -> list[tuple[str, Any]]:
        """Each tensor, with its argument's name."""
        return [
            (name, each)
            for name, given in self.arguments.items()
            for each in (given if isinstance(given, list | tuple) else [given])
            if isinstance(each, torch.Tensor | Shaped)
        ]

    def shapes(self) -> list[Shape]:
        tensors = [each for _, each in self.operands()] + [x for x in self.results if x is not None]
        return [tuple(each.shape) for each in tensors]

    def is_random(self) -> bool:
        is_tagged = torch.Tag.nondeterministic_seeded in self.op.tags
        return is_tagged and self.arguments.get("dropout_p") != 0


@dataclass(frozen=True)
class Pattern:
    """Tensors are numbered with the operands first."""

    shapes: tuple[Shape, ...]
    operands: int
    # For each label that can be split: its size, and where it is, as a tensor, a dimension, and the
    # product of the factors before it there.
    labels: tuple[tuple[Label, int, tuple[tuple[int, int, int], ...]], ...]
    added: frozenset[int] = frozenset()
    independent: frozenset[tuple[int, Label]] = frozenset()
    linear: tuple[frozenset[int], ...] = ()
    shape_only: bool = False


def row_for(call: Call, apart: bool = False) -> Row | None:
    """With `apart`, it may be one that only proves rows apart."""
    schema = eager.schema_of(call.op)
    if any(each.is_out for each in schema.arguments):
        return None
    name = schema.name.removesuffix("_")
    rows = (_op_table.APART.get(name, []) if apart else []) + _op_table.SHARDING.get(name, [])
    if torch.Tag.pointwise in call.op.tags:
        rows = rows + _op_table.SHARDING["pointwise"]
    for row in map(Row._make, rows):
        if all(call.arguments.get(key) == value for key, value in row.when.items()):
            return row
    return None


def _expand(term: str, shape: Shape) -> list[Label | None]:
    head, run, tail = re.split(r"([*~])", term) if {"*", "~"} & set(term) else ("", "~", term)
    count = len(shape) - len(head) - len(tail)
    middle = [i if run == "*" else None for i in range(-count, 0)]
    return [None if label == "_" else label for label in (*head, *middle, *tail)]


def _terms(call: Call, rule: str) -> list[str]:
    """One for each tensor."""
    given, _, made = rule.partition(" -> ")
    if not made:
        return [rule] * len(call.shapes())
    named = dict(each.split(":") for each in given.split())
    results = zip(made.split(), call.results, strict=False)
    operands = [named.get(name, "~") for name, _ in call.operands()]
    return operands + [term for term, result in results if result is not None]


def _equation(call: Call, rule: str) -> _Labelled:
    shapes = call.shapes()
    terms = (term.removeprefix("+").partition("/")[0] for term in _terms(call, rule))
    tensors = [_labelled(_expand(term, x), x) for term, x in zip(terms, shapes, strict=True)]
    heads = [dim[0] for dims in tensors for dim in dims if dim and dim[0][0] == _HEADS]
    return [[(min(heads),) if dim and dim[0] in heads else dim for dim in dims] for dims in tensors]


def _named_dims(call: Call) -> set[int]:
    rank = max(map(len, call.shapes()))
    given = call.arguments.get("dim", call.arguments.get("dims"))
    dims = [given] if isinstance(given, int) else given or range(rank)
    return {dim % rank for dim in dims} if rank else set()


def _along(call: Call, keeps: Callable[[int], bool] = lambda _: False) -> _Labelled:
    """A tensor of lower rank lacks the named dimensions. `keeps` says which tensors label those."""
    shapes, named = call.shapes(), _named_dims(call)
    rank = max(map(len, shapes))
    labelled: _Labelled = []
    for i, shape in enumerate(shapes):
        dims = [dim for dim in range(rank) if len(shape) == rank or dim not in named]
        if len(dims) != len(shape):  # Such as an empty vector, which cat skips.
            return _whole(call)
        labelled.append(
            [
                ((d, n),) if keeps(i) or d not in named else ()
                for d, n in zip(dims, shape, strict=True)
            ]
        )
    return labelled


def _pieces(call: Call) -> _Labelled:
    labelled, shapes = _along(call), call.shapes()
    joined = 0 if "self" in call.arguments else len(shapes) - 1
    parts = {shape for i, shape in enumerate(shapes) if i != joined}
    if len(parts) == 1:
        (dim,), (part,) = _named_dims(call), parts
        for i, dims in enumerate(labelled):
            count = ((_HIDDEN, len(shapes) - 1),) if i == joined else ()
            dims[dim] = (*count, (dim, part[dim]))
    return labelled


def _rows(call: Call) -> _Labelled:
    shapes = call.shapes()
    rank = len(shapes[0])
    leading = rank - len(call.arguments["normalized_shape"])
    return [
        [((d, n),) if len(shape) == rank and d < leading else () for d, n in enumerate(shape)]
        for shape in shapes
    ]


def _permute(call: Call) -> _Labelled:
    shape, given = call.shapes()[0], call.arguments
    order = list(given.get("dims", range(len(shape))))
    if "dims" not in given and len(shape) > 1:
        a, b = given.get("dim0", 0), given.get("dim1", 1)
        order[a], order[b] = order[b], order[a]
    dims: list[Factors] = [((dim, size),) for dim, size in enumerate(shape)]
    return [dims, [dims[dim] for dim in order]]


def _shared_factors(a: Shape, b: Shape) -> Iterator[tuple[int, int]]:
    """Each as the product of all before it, and of those and itself."""
    ends = [{1, *itertools.accumulate(shape, int.__mul__)} for shape in (a, b)]
    for start, stop in itertools.pairwise(sorted(ends[0] & ends[1])):
        inner = sorted(end for end in ends[0] | ends[1] if start < end <= stop)
        if all(later % earlier == 0 for earlier, later in itertools.pairwise(inner)):
            yield from itertools.pairwise([start, *inner])
        else:  # As from 6 x 4 to 4 x 6, whose halves are the same.
            yield start, math.gcd(*(min(end for end in each if end > start) for each in ends))


def _reshape(call: Call) -> _Labelled:
    shapes = call.shapes()
    if not math.prod(shapes[0]) or "dtype" in call.arguments:
        return _whole(call)
    factors = [(start, stop) for start, stop in _shared_factors(*shapes) if start < stop]
    return [
        [
            tuple((start, stop // start) for start, stop in factors if first <= start < last)
            for first, last in itertools.pairwise([1, *itertools.accumulate(shape, int.__mul__)])
        ]
        for shape in shapes
    ]


def _labelled(labels: Sequence[Label | None], shape: Shape) -> list[Factors]:
    """The labels align with the last dimensions, and a size of 1 broadcasts."""
    own = [None] * len(shape) + list(labels)
    return [
        () if label is None or size == 1 else ((label, size),)
        for label, size in zip(own[len(own) - len(shape) :], shape, strict=True)
    ]


def _pick(call: Call) -> _Labelled:
    shapes, names = call.shapes(), [name for name, _ in call.operands()]
    (dim,) = _named_dims(call) or {0}
    whole: list[Label | None] = [None if d == dim else d for d in range(len(shapes[0]))]
    picked: list[Label | None] = [*whole[:dim], "index", *whole[dim + 1 :]]
    terms: dict[str, list[Label | None]] = {"index": ["index"], "source": picked}
    result = picked if eager.schema_of(call.op).name == "aten::index_select" else whole
    return list(map(_labelled, [*(terms.get(name, whole) for name in names), result], shapes))


def _index(call: Call) -> _Labelled:
    source, given = call.arguments["self"], call.arguments["indices"]
    indices = {dim: index for dim, index in enumerate(given) if index is not None}
    own: list[Label | None] = list(range(len(source.shape)))
    writes, first = "values" in call.arguments, min(indices)
    if any(index.dtype in (torch.bool, torch.uint8) for index in indices.values()):
        if not writes or len(indices) > 1 or call.arguments["values"].shape:
            return _whole(call)
        terms = [own, own[: first + len(indices[first].shape)], [], own]
        return list(map(_labelled, terms, call.shapes()))
    rank = max(len(index.shape) for index in indices.values())
    picks: list[Label | None] = [f"index {dim}" for dim in range(rank)]
    kept = [label for dim, label in enumerate(own) if dim not in indices]
    place = first if max(indices) - first < len(indices) else 0
    picked = [*kept[:place], *picks, *kept[place:]]
    own = [None if dim in indices else label for dim, label in enumerate(own)]
    terms = [own, *[picks] * len(indices), picked, *[own] * writes]
    return list(map(_labelled, terms, call.shapes()))


def _pad(call: Call) -> _Labelled:
    shapes, pad = call.shapes(), call.arguments["pad"]
    labels = [None if any(pad[2 * i : 2 * i + 2]) else i for i in reversed(range(len(shapes[0])))]
    return [_labelled(labels, shape) for shape in shapes]


def _repeat(call: Call) -> _Labelled:
    shape, result = call.shapes()
    dims = range(len(result))
    sizes = (1,) * (len(result) - len(shape)) + shape
    copies = [((f"copies {d}", result[d] // (sizes[d] or 1)), (d, sizes[d])) for d in dims]
    return [_labelled(dims, shape), [*copies]]


def _whole(call: Call) -> _Labelled:
    return [[() for _ in shape] for shape in call.shapes()]


NAMED_RULES: dict[str, Callable[[Call], _Labelled]] = {
    "along": _along,
    "index": _index,
    "pad": _pad,
    "permute": _permute,
    "pick": _pick,
    "pieces": _pieces,
    "reduce": lambda call: _along(call, lambda tensor: tensor == 0),
    "repeat": _repeat,
    "reshape": _reshape,
    "rows": _rows,
    "slice": lambda call: _along(call, lambda _: True),
    "whole": _whole,
}


def _scales_safely(call: Call) -> bool:
    """Whether the numbers that it multiplies by leave finite terms finite, all but the largest."""
    given, name = call.arguments, eager.schema_of(call.op).name.removesuffix("_")
    factors = [given[key] for key in ("alpha", "beta") if key in given]
    divisors = [given["other"]] if name == "aten::div" else []
    factors += [given["other"]] if name == "aten::mul" else []
    if not all(isinstance(number, int | float) for number in [*factors, *divisors]):
        return False
    types = [x.dtype for x in call.results if x is not None and x.dtype.is_floating_point]
    limit = min((torch.finfo(dtype).max for dtype in types), default=2.0**128) ** 0.25
    return all(abs(x) <= limit for x in factors) and all(abs(x) >= 1 / limit for x in divisors)


def _linear_operands(call: Call, row: Row) -> Iterator[frozenset[int]]:
    operands = call.operands()
    results = [each for each in call.results if each is not None]
    for names in (choice.split() for choice in row.linear.split("|") if choice):
        found = frozenset(i for i, (name, _) in enumerate(operands) if name in names)
        types = {each.dtype for each in [*(operands[i][1] for i in found), *results]}
        # A conversion between types rounds each term, and the sum of truth values is no sum.
        is_exact = len(types) == 1 and torch.bool not in types
        if is_exact and {operands[i][0] for i in found} == set(names):
            yield found


def pattern_of(call: Call, row: Row | None) -> Pattern:
    """With no row, nothing is split."""
    shapes, count = tuple(call.shapes()), len(call.operands())
    is_safe = _scales_safely(call)
    if row is None or ("+" in row.rule and not is_safe):
        return Pattern(shapes, count, ())
    is_named = row.rule in NAMED_RULES
    sizes, places = collections.defaultdict(set), collections.defaultdict(list)
    for tensor, dims in enumerate(
        NAMED_RULES[row.rule](call) if is_named else _equation(call, row.rule)
    ):
        for dim, factors in enumerate(dims):
            outer = 1
            for label, size in factors:
                sizes[label].add(size)
                places[label].append((tensor, dim, outer))
                outer *= size
    terms = [] if is_named else _terms(call, row.rule)
    return Pattern(
        shapes,
        count,
        tuple(
            (label, min(found), tuple(places[label]))
            for label, found in sizes.items()
            if label != _HIDDEN and len(found) == 1 and min(found) > 1
        ),
        frozenset(i for i, term in enumerate(terms) if term.startswith("+")),
        frozenset((i, label) for i, term in enumerate(terms) for label in term.partition("/")[2]),
        tuple(_linear_operands(call, row)) if is_safe else (),
        row.shape_only,
    )


def for_pieces(
    call: Call, row: Row | None, shapes: Sequence[Sequence[Any]]
) -> tuple[Any, dict[str, Any]]:
    """The op that makes results of those shapes from pieces, and the arguments that change."""
    if row is None or not shapes:
        return call.op, {}
    if row.rule == "reshape":
        return torch.ops.aten.reshape.default, {"shape": list(shapes[0])}
    if row.sized and row.rule == "pieces":
        sizes = [shape[call.arguments["dim"]] for shape in shapes]
        return call.op, {row.sized: sizes[0] if row.sized == "split_size" else sizes}
    return call.op, {row.sized: list(shapes[0])} if row.sized else {}

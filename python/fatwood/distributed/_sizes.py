"""The sizes of a step, which vary from batch to batch."""

import math
from collections.abc import Iterable, Mapping, Sequence

from fatwood._graph import Given, Graph, Node, Value, file
from fatwood._graph.expressions import Expression, evaluate
from fatwood.distributed._layout import Shape

Symbols = Mapping[str, int]


def shape_at(shape: Iterable[Expression], symbols: Symbols) -> Shape:
    return tuple(evaluate(size, symbols) for size in shape)


def bytes_at(value: Value, symbols: Symbols) -> int:
    return math.prod(shape_at(value.shape, symbols)) * value.dtype.itemsize


def product(factors: Iterable[Expression]) -> Expression:
    """Always in one spelling, since passes compare shapes by that."""
    flat = [y for x in factors for y in (x[1:] if isinstance(x, tuple) and x[0] == "*" else [x])]
    scale = math.prod(each for each in flat if isinstance(each, int))
    rest = sorted((each for each in flat if not isinstance(each, int)), key=repr)
    if not (scale and rest):
        return scale
    terms = rest if scale == 1 else [scale, *rest]
    return terms[0] if len(terms) == 1 else ("*", *terms)


def bind(inputs: Sequence[Given], shapes: Sequence[Shape]) -> dict[str, int]:
    pairs = list(zip(inputs, shapes, strict=True))
    symbols: dict[str, int] = {}
    for given, shape in pairs:
        found = zip(given.value.shape, shape, strict=False)
        symbols = {name: size for name, size in found if isinstance(name, str)} | symbols
    for given, shape in pairs:
        wanted = given.value.shape
        if len(wanted) != len(shape) or shape != shape_at(wanted, symbols):
            raise ValueError(
                f"The input `{given.name}` has the shape {list(shape)}, and the program takes "
                f"{file.written(wanted)}. For a size to vary, name it in the artifacts' "
                "dynamic_shapes."
            )
        if any(symbols.get(size) == 0 for size in wanted):
            raise ValueError(f"The input `{given.name}` is empty. Leave out that batch.")
    return symbols


def check(guards: Iterable[Node], symbols: Symbols) -> None:
    for guard in guards:
        if not evaluate(guard.condition, symbols):
            raise ValueError(
                f"The step holds only for {file.written(guard.condition)} "
                f"({guard.source or 'a size'}), and these inputs have {dict(symbols)}. Make the "
                "artifacts and the plan with such an example."
            )


def of_example(graph: Graph, shapes: Sequence[Shape]) -> dict[str, int]:
    """Also makes sure that all the graph's sizes follow from those of its inputs."""
    try:
        symbols = bind(graph.stages[0].inputs, shapes)
        for node in graph.nodes:
            shape_at([*node.numbers, *(x for value in node.defines for x in value.shape)], symbols)
        check((node for node in graph.nodes if node.is_guard), symbols)
    except KeyError:
        raise ValueError(
            "A size or a number in the program depends on a tensor's values, and a plan needs them "
            "to follow from the inputs' shapes. Use a mask in place of item(), nonzero() and the "
            "like."
        ) from None
    return symbols

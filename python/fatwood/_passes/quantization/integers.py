"""Finds the layers whose weights a graph works out from integers, and packs those as they are.

It goes by the weights' values, so it needs to know neither ONNX's ops nor torchao's classes. An
input that the graph has made integers stays so. Any other is not rounded.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fatwood._graph import Graph, Node, Place, Value, as_sizes, flattened, mapped
from fatwood._graph.operators import overload_named
from fatwood._graph.patterns import is_steady
from fatwood._passes import constants, dead_code
from fatwood._passes.quantization import packing
from fatwood._passes.quantization.writer import (
    Stored,
    Writer,
    as_matrix,
    is_plain_convolution,
    is_plain_product,
    operands_of,
)
from fatwood._passes.weights import Weights

_BYTES = (torch.int8, torch.uint8)
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_RESHAPES = ("reshape", "view", "contiguous", "clone")
_MOVES = (*_RESHAPES, "t", "transpose", "permute", "slice", "squeeze", "unsqueeze")


class _Known:
    """The values that follow from fixed weights alone."""

    def __init__(self, graph: Graph, fixed: dict[Value, Tensor]) -> None:
        self._graph, self._fixed = graph, fixed
        self.values = set(fixed)
        # For those that come from integers of 8 bits: the largest such weight.
        self.sources = {value: value for value in fixed if value.dtype in _BYTES}
        for node in graph.nodes:
            is_plain = node.is_pure and not (node.expressions or node.numbers)
            if is_plain and self.values.issuperset(node.reads) and is_steady(graph, node):
                self.values.update(node.defines)
                if found := [self.sources[x] for x in node.reads if x in self.sources]:
                    self.sources |= dict.fromkeys(node.defines, max(found, key=lambda x: x.nbytes))

    def tensor(self, value: Value, given: dict[Value, Tensor] | None = None) -> Tensor:
        """`given` has tensors to take for some values."""
        given = {} if given is None else given

        def real(operand: Any) -> Any:
            if isinstance(operand, Value):
                return self.tensor(operand, given)
            return torch.device("cpu") if isinstance(operand, Place) else operand

        if value not in given and (node := self._graph.producer(value)):
            kwargs = {name: mapped(operand, real) for name, operand in node.kwargs.items()}
            results = overload_named(node.op)(*mapped(node.args, real), **kwargs)
            made = flattened(list(results) if isinstance(results, tuple) else [results])
            given |= zip(flattened(node.results), made, strict=True)
        return given[value] if value in given else self._fixed[value]

    def factors(self, value: Value) -> tuple[Tensor, Tensor | None] | None:
        """Integers, and any scales for them. Both are shaped like it."""
        product = _source_of(value, self._graph, _MOVES)
        node = self._graph.producer(product)
        if node is None or not _is_arithmetic(node, "mul"):
            whole = self.tensor(value)
            return (whole, None) if _is_whole(whole) else None
        pair = [
            self.tensor(value, {product: self.tensor(x).to(product.dtype).expand(product.shape)})
            for x in sorted(node.reads, key=lambda x: x not in self.sources)
        ]
        return (pair[0], pair[1]) if _is_whole(pair[0]) and pair[1].isfinite().all() else None


def _is_arithmetic(node: Node, name: str) -> bool:
    """Of two tensors, in floating point, which does not wrap around."""
    is_so = node.name == name and len(node.reads) == 2 and node.arguments.get("alpha", 1) == 1
    return is_so and all(result.dtype.is_floating_point for result in node.makes)


def _is_whole(tensor: Tensor) -> bool:
    wide = tensor.float()
    return bool(tensor.numel() and ((tensor == wide.round()) & (wide.abs() < 1024)).all())


def _source_of(value: Value, graph: Graph, through: tuple[str, ...] = _RESHAPES) -> Value:
    """Before any of those ops, and any conversion to 32 or 64 bits."""
    while (node := graph.producer(value)) and is_steady(graph, node):
        is_wide = node.name == "_to_copy" and value.dtype in (torch.float32, torch.float64)
        if not (is_wide or node.name in through):
            break
        value = node.reads[0]
    return value


def _by_output(weight: Tensor) -> Tensor:
    """A convolution's weight, or a product's right factor, with a row for each output."""
    return as_matrix(weight) if weight.dim() > 2 else weight.T


class _Input(NamedTuple):
    """(integers - zero) scale, with one zero and one scale."""

    integers: Value
    zero: Value | None
    scale: Value | None


def _input_of(value: Value, graph: Graph) -> _Input | None:
    found: dict[str, Value] = {}
    for name in ("mul", "sub"):
        node = graph.producer(value := _source_of(value, graph))
        if (
            node
            and _is_arithmetic(node, name)
            and is_steady(graph, node)
            and not node.reads[1].shape
        ):
            value, found[name] = node.reads
    value = _source_of(value, graph)
    return _Input(value, found.get("sub"), found.get("mul")) if value.dtype in _BYTES else None


class _Importer:
    def __init__(self, graph: Graph) -> None:
        self.writer = Writer(graph, "packed")
        self._graph, self._known = graph, _Known(graph, self.writer.weights.fixed)
        self._stored: dict[tuple[Value, bool], Stored | None] = {}

    def rewrite(self, node: Node) -> None:
        if not (
            is_plain_product(node)
            or (node.op == "aten::convolution" and is_plain_convolution(node))
        ):
            return
        x, weight, bias = operands_of(node)
        known, writer = self._known, self.writer
        if weight not in known.sources or x in known.values or self._graph.touches_host(node):
            return
        if (factors := known.factors(weight)) is None:
            return
        integers, scales = (
            _by_output(factors[0]),
            None if factors[1] is None else _by_output(factors[1]),
        )
        if self._write_exact(node, integers, scales) or x.dtype not in _FLOATS:
            return
        scales = torch.ones((), device="cpu").expand(integers.shape) if scales is None else scales
        if stored := self._store(weight, packing.as_given(integers, scales), False):
            writer.begin(node)
            writer.end(writer.layer("quantized", writer.cast(x), stored, writer.cast(bias), False))

    def _store(self, weight: Value, packed: packing.Packed | None, is_exact: bool) -> Stored | None:
        if (weight, is_exact) not in self._stored:
            like = self._known.sources[weight]
            self._stored[weight, is_exact] = packed and self.writer.store(packed, like)
        return self._stored[weight, is_exact]

    def _zero_of(self, given: _Input, like: Value) -> Value | None:
        """In the input's own type."""
        assert given.zero
        dtype, source = given.integers.dtype, _source_of(given.zero, self._graph)
        if source.dtype == dtype:
            return source
        if given.zero not in self._known.values:
            return None
        zero = self._known.tensor(given.zero)
        return self.writer.weights.add(zero.to(dtype), like) if zero.to(dtype) == zero else None

    def _write_exact(self, node: Node, integers: Tensor, scales: Tensor | None) -> bool:
        (x, weight, bias), writer = operands_of(node), self.writer
        given, like = _input_of(x, self._graph), self._known.sources[weight]
        if given is None or (scales is not None and (scales != scales[:, :1]).any()):
            return False
        if x.dtype.is_floating_point and integers.float().abs().sum(1).max() >= 2**31 // 256:
            return False  # Its sums could overflow int32.
        zero = given.zero and self._zero_of(given, like)
        is_scaled = scales is not None or given.scale or bias
        if (given.zero and not zero) or (is_scaled and x.dtype != torch.float32):
            return False
        if not (stored := self._store(weight, packing.exactly(integers), True)):
            return False
        writer.begin(node)
        codes = given.integers
        if codes.shape != x.shape:
            codes = writer.call("aten::reshape", [codes, as_sizes(x.shape)], codes.dtype, x.shape)
        sums = writer.layer("integer", codes, stored, zero)
        if not is_scaled:
            self._end_as_integers(node, sums)
            return True
        across = [len(integers), *[1] * (len(x.shape) - 2)]
        factors = [writer.cast(given.scale)] if given.scale else []
        if scales is not None:
            factors.append(writer.weights.add(scales[:, 0].float().reshape(across), like))
        if len(factors) == 2:
            factors = [writer.call("aten::mul.Tensor", factors, torch.float32, across)]
        terms = [writer.call("aten::reshape", [bias, across], bias.dtype, across)] if bias else []
        # The sums come after those, so that what follows is their epilogue.
        nodes = writer.replaced[node]
        nodes.sort(key=lambda new: sums in new.defines)
        value = writer.cast(sums)
        for op, operands in (("aten::mul.Tensor", factors), ("aten::add.Tensor", terms)):
            for operand in operands:
                value = writer.call(op, [value, operand], value.dtype, value.shape)
        writer.end(value)
        return True

    def _end_as_integers(self, node: Node, sums: Value) -> None:
        """Sums that the graph takes in floating point are often converted straight back."""
        graph, chain, value = self._graph, list[Node](), node.defines[0]
        while value.dtype != torch.int32 and value not in graph.returned:
            readers = graph.readers[value]
            if len(readers) != 1 or readers[0].name not in ("reshape", "round", "_to_copy"):
                break
            chain.append(readers[0])
            (value,) = readers[0].defines
        is_exact = all(x.reads[0].dtype == node.defines[0].dtype for x in chain)
        if value.dtype != torch.int32 or not is_exact:
            return self.writer.end(sums)
        if value.shape != sums.shape:
            args = [sums, as_sizes(value.shape)]
            sums = self.writer.call("aten::reshape", args, sums.dtype, value.shape)
        self.writer.replaced |= {inner: [] for inner in chain}
        return self.writer.end(sums, value)


def _folded(graph: Graph) -> Graph:
    """With the small tensors that are still worked out from integers as weights, such as biases."""
    weights = Weights(graph, "folded")
    known, aliases = _Known(graph, weights.fixed), graph.aliases
    seen = aliases.returned | graph.strides_matter_until.keys()
    folded = {
        value: weights.add(known.tensor(value).clone(), source)
        for value, source in known.sources.items()
        if value not in weights.fixed
        and all(isinstance(size, int) for size in value.shape)
        and math.prod(value.shape) <= constants.MAX_ELEMENTS
        and aliases.memory(value) not in seen
        and any(known.values.isdisjoint(node.defines) for node in graph.readers[value])
    }
    return dead_code.remove(weights.added_to(graph.rewritten(lambda node: [node.reading(folded)])))


def pack(graph: Graph) -> Graph:
    if not any(weight.value.dtype in _BYTES for weight in graph.weights):
        return graph
    importer = _Importer(graph)
    for node in graph.nodes:
        importer.rewrite(node)
    return (
        _folded(dead_code.remove(importer.writer.finished())) if importer.writer.replaced else graph
    )

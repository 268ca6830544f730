"""Joins a large linear layer, its cross-entropy and their gradients, so that no logits are stored.

The joined node runs in the forward stage, and gives the gradients for a loss whose own is 1.
"""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from fatwood._graph import Graph, Node, Place, Value, as_sizes
from fatwood._graph.expressions import Expression

JOINED = "fatwood::linear_cross_entropy"
QUANTIZED = "fatwood::quantized_cross_entropy"

LEAST_CLASSES = 2048
BLOCK_ROWS = 256  # Each block reads the weight twice, so smaller ones are slower.

_MEAN, _SUM = 1, 2
_RESHAPES = ("aten::reshape", "aten::view", "aten::_unsafe_view")
_COPIES = ("aten::clone", "aten::contiguous", "aten::_to_copy")
_SLICE, _UNSLICE = "aten::slice.Tensor", "aten::slice_backward"


class _MismatchError(Exception):
    """These nodes are not the pattern."""


def _require(condition: object) -> None:
    if not condition:
        raise _MismatchError


def is_transpose(node: Node) -> bool:
    if node.op == "aten::t" or len(node.defines) != 1 or len(node.defines[0].shape) != 2:
        return node.op == "aten::t"
    if node.op == "aten::permute":
        return bool(node.arguments["dims"] == [1, 0])
    return node.op == "aten::transpose.int" and (node.args[1] - node.args[2]) % 2 == 1


def _moves_rows(node: Node, slicing: str) -> bool:
    """Whether it does the same whatever the last dimension holds."""
    if node.op not in (*_RESHAPES, *_COPIES, slicing) or not node.defines:
        return False
    source, result = node.reads[0].shape, node.defines[0].shape
    is_last = node.op == slicing and (node.arguments["dim"] + 1) % len(source) == 0
    return source[-1:] == result[-1:] and not is_last


def _slices_in(chain: Sequence[Node]) -> list[Any]:
    """Each as the larger shape, and the part of it."""
    return [
        (
            (node.reads if node.op == _SLICE else node.defines)[0].shape,
            [node.arguments[name] for name in ("dim", "start", "end", "step")],
        )
        for node in chain
        if node.op in (_SLICE, _UNSLICE)
    ]


def _cast(value: Value, result: Value, origin: Node) -> Node:
    options = {"dtype": result.dtype, "device": Place.MAIN}
    return replace(origin, op="aten::_to_copy", args=[value], results=[result], kwargs=options)


class _Head:
    """The nodes around one nll_loss_forward. It raises _MismatchError if they are other ones."""

    def __init__(self, graph: Graph, readers: dict[Value, list[Node]], loss: Node) -> None:
        self._graph, self._readers, self.loss = graph, readers, loss
        self._match_forward()
        self._match_backward()
        inner = [self.product, *self.picks, self.softmax, self.spread, self.unsoftmax]
        inner += [*self.returns, *self._transposes]
        self.nodes = {loss, *inner, *self.gradients.values()}
        hidden = [*(value for node in inner for value in node.defines), *loss.defines[1:]]
        _require(all(self.nodes.issuperset(readers[value]) for value in hidden))
        _require(set(hidden).isdisjoint(graph.returned))
        # What it reads must be the same where the joined node stands.
        memories = graph.aliases.memories([*self.product.reads, *loss.reads, *hidden])
        later = graph.nodes[graph.defined_at[self.product.defines[0]] :]
        _require(all(memories.isdisjoint(graph.aliases.memories(x.changes)) for x in later))

    def _source_of(self, value: Value) -> Node:
        if (node := self._graph.producer(value)) is None:
            raise _MismatchError
        return node

    def _only_reader(self, value: Value, op: str) -> Node:
        found = [node for node in self._readers[value] if node.op == op]
        _require(len(found) == 1 and found[0].defines)
        return found[0]

    def _untransposed(self, value: Value) -> tuple[Value, bool]:
        is_flipped = False
        while (node := self._graph.producer(value)) and is_transpose(node):
            value, is_flipped = node.reads[0], not is_flipped
        return value, is_flipped

    def _match_forward(self) -> None:
        given = self.loss.arguments
        scores, classes = given["self"], given["self"].shape[-1]
        _require(len(scores.shape) == 2 and isinstance(classes, int) and classes >= LEAST_CLASSES)
        _require(given["weight"] is None and given["reduction"] in (_MEAN, _SUM))
        _require(given["target"].dtype == torch.int64 and self.loss.results[0])
        self.softmax = self._source_of(scores)
        _require(self.softmax.op == "aten::_log_softmax" and self.softmax.args[1] in (1, -1))
        self.picks: list[Node] = []  # From the product to the softmax.
        node = self._source_of(self.softmax.reads[0])
        while _moves_rows(node, _SLICE):
            self.picks.insert(0, node)
            node = self._source_of(node.reads[0])
        self.product = node
        _require(node.op in ("aten::mm", "aten::addmm") and not self._graph.touches_host(node))
        *biases, self.input, self.weight = node.reads
        self.bias = biases[0] if biases else None
        _require(all(bias.shape == (classes,) for bias in biases))
        _require(node.arguments.get("alpha", 1) == node.arguments.get("beta", 1) == 1)
        _require(scores.dtype == self.softmax.reads[0].dtype == torch.float32)
        _require(self.input.dtype in (torch.float32, torch.bfloat16))
        _require(all(x.defines[0].dtype in (self.input.dtype, scores.dtype) for x in self.picks))
        _require(isinstance(self.weight.shape[0], int) and self.weight.shape[0] > 0)

    def _match_backward(self) -> None:
        scores = self.softmax.defines[0]
        self.spread = self._only_reader(scores, "aten::nll_loss_backward")
        same = ("self", "target", "weight", "reduction", "ignore_index")
        _require(all(self.spread.arguments[name] == self.loss.arguments[name] for name in same))
        self.unsoftmax = self._only_reader(scores, "aten::_log_softmax_backward_data")
        _require(self.unsoftmax.reads[0] is self.spread.defines[0])
        self.returns: list[Node] = []  # From the softmax's gradient to the product's.
        slopes = self.unsoftmax.defines[0]
        while len(found := self._readers[slopes]) == 1 and _moves_rows(found[0], _UNSLICE):
            self.returns.append(found[0])
            slopes = found[0].defines[0]
        _require(slopes.shape == self.product.defines[0].shape)
        _require(slopes.dtype == self.input.dtype)
        _require(_slices_in(self.picks) == _slices_in(self.returns[::-1]))

        self._transposes = list(filter(is_transpose, self._readers[slopes]))
        x, weight = self._untransposed(self.input), self._untransposed(self.weight)
        factors = {
            ((slopes, False), (weight[0], not weight[1])): "input",
            ((slopes, True), x): "by_class",
            ((x[0], not x[1]), (slopes, False)): "weight",
        }
        self.gradients: dict[str, Node] = {}
        for value in [slopes, *(node.defines[0] for node in self._transposes)]:
            for node in self._readers[value]:
                operands = tuple(map(self._untransposed, node.reads))
                if node.op == "aten::mm" and operands in factors:
                    self.gradients[factors[operands]] = node
                elif node.op == "aten::sum.dim_IntList" and value is slopes:
                    _require(node.arguments["dim"] == [0] and node.arguments["dtype"] is None)
                    self.gradients["bias"] = node
        _require(not {"weight", "by_class"} <= self.gradients.keys())
        _require(self._graph.nodes_at[self.loss] < len(self._graph.stages[0].nodes))

    def _has_unit_seed(self) -> bool:
        seed = self.spread.reads[0]
        if node := self._graph.producer(seed):
            return (
                node.op == "aten::ones"
                and self._graph.aliases.memory(seed) not in self._graph.aliases.written
            )
        stored = [x for x in self._graph.weights if x.value is seed and x.role == "constant"]
        return bool(stored) and bool(self._graph.tensors[stored[0].name] == 1)

    def replacements(self, numbers: Iterator[int]) -> dict[Node, list[Node]]:
        """For each of its nodes."""
        new: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        width, classes = self.weight.shape

        def fresh(*shape: Expression) -> Value:
            return Value(next(numbers), torch.float32, shape)

        def add(place: Node, op: str, args: list[Any], *results: Value | None) -> None:
            new[place].append(Node(op, args, list(results), {}, place.source, place.module))

        def through(chain: Sequence[Node], value: Value, place: Node) -> Value:
            """The same moves, of rows of features."""
            for node in chain:
                result = replace(fresh(*node.defines[0].shape[:-1], width), dtype=value.dtype)
                sizes, given = as_sizes(result.shape), list(node.arguments.values())
                if node.op == _SLICE:
                    add(place, _SLICE, [value, *given[1:]], result)
                elif node.op == _UNSLICE:
                    add(place, _UNSLICE, [value, sizes, *given[2:]], result)
                else:
                    add(place, "aten::reshape", [value, sizes], result)
                value = result
            return value

        x = through(self.picks, self.input, self.loss)
        by_class, given = "weight" not in self.gradients, self.loss.arguments
        made = {
            "input": fresh(*x.shape),
            "by_class" if by_class else "weight": fresh(
                *self.weight.shape[:: -1 if by_class else 1]
            ),
            "bias": fresh(classes),
        }
        mask = [name in self.gradients for name in made]
        rows = x.shape[0]
        room = fresh(
            min(rows, BLOCK_ROWS) if isinstance(rows, int) else ("min", rows, BLOCK_ROWS), classes
        )
        options = [given["reduction"] == _MEAN, given["ignore_index"], by_class, BLOCK_ROWS, mask]
        results = [made[name] if name in self.gradients else None for name in made]
        args = [x, self.weight, self.bias, given["target"], *options]
        add(self.loss, JOINED, args, self.loss.results[0], *results, room)

        for name, node in self.gradients.items():
            gradient, result = made[name], node.defines[0]
            if not self._has_unit_seed():
                scaled = fresh(*gradient.shape)
                add(node, "aten::mul.Tensor", [gradient, self.spread.reads[0]], scaled)
                gradient = scaled
            gradient = through(self.returns, gradient, node) if name == "input" else gradient
            if result.dtype != gradient.dtype:
                narrow = replace(fresh(*gradient.shape), dtype=result.dtype)
                new[node].append(_cast(gradient, narrow, node))
                gradient = narrow
            add(node, "aten::reshape", [gradient, as_sizes(result.shape)], result)
        return new


def _losses(graph: Graph) -> list[Node]:
    # A backward stage that waits for the caller's gradients may never run.
    if graph.kind != "training" or len(graph.stages) != 2 or graph.stages[1].inputs:
        return []
    return [node for node in graph.stages[0].nodes if node.op == "aten::nll_loss_forward"]


def _head_of(loss: Node, graph: Graph) -> _Head | None:
    readers: dict[Value, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        for value in set(node.reads):
            readers[value].append(node)
    try:
        return _Head(graph, readers, loss)
    except _MismatchError:
        return None


def join(graph: Graph) -> Graph:
    for loss in _losses(graph):
        if head := _head_of(loss, graph):
            new = head.replacements(graph.unused_numbers())
            graph = graph.rewritten(lambda node, new=new: new.get(node, [node]))  # type: ignore[misc]
    return graph


def hoist(graph: Graph) -> Graph:
    """Moves the gradients that `join` would take to the forward stage, in a graph with no writes.

    A plan then gathers the weight once for them all, and the ranks' program can be joined.
    """
    heads = filter(None, (_head_of(loss, graph) for loss in _losses(graph)))
    moved: set[Node | None] = {node for head in heads for node in head.nodes}
    forward, backward = graph.stages
    for node in reversed(backward.nodes):
        if node in moved:
            moved.update(map(graph.producer, node.reads))
    stages = [
        replace(forward, nodes=[*forward.nodes, *(x for x in backward.nodes if x in moved)]),
        replace(backward, nodes=[node for node in backward.nodes if node not in moved]),
    ]
    return replace(graph, stages=stages)


def _parts(node: Node, numbers: Iterator[int]) -> tuple[list[Node], list[Node]]:
    """Torch's ops for its loss, and those for its gradients."""
    x, weight, bias, target, is_mean, ignored, by_class = list(node.arguments.values())[:7]
    loss, of_input, of_weight, of_bias, _ = node.results
    shape, nodes = (x.shape[0], weight.shape[1]), list[Node]()

    def fresh(*sizes: Expression) -> Value:
        return Value(next(numbers), torch.float32, sizes)

    def call(op: str, args: list[Any], *results: Value, **kwargs: Any) -> Value:
        nodes.append(Node(f"aten::{op}", args, list(results), kwargs, node.source, node.module))
        return results[0]

    def narrow(*sizes: Expression) -> Value:
        return replace(fresh(*sizes), dtype=x.dtype)

    def flipped(matrix: Value) -> Value:
        return call("t", [matrix], narrow(*matrix.shape[::-1]))

    def widened(op: str, args: list[Any], result: Value) -> Value:
        """The op's own result has the type of the layer."""
        if x.dtype == result.dtype:
            return call(op, args, result)
        nodes.append(_cast(call(op, args, narrow(*result.shape)), result, node))
        return result

    logits = widened("addmm" if bias else "mm", [*filter(None, [bias]), x, weight], fresh(*shape))
    scores, count = call("_log_softmax", [logits, 1, False], fresh(*shape)), fresh()
    labels = [scores, target, None, _MEAN if is_mean else _SUM, ignored]
    call("nll_loss_forward", labels, loss, count)
    split = len(nodes)
    seed = call("ones", [[]], fresh(), dtype=torch.float32, device=Place.MAIN)
    spread = call("nll_loss_backward", [seed, *labels, count], fresh(*shape))
    slopes = call("_log_softmax_backward_data", [spread, scores, 1, torch.float32], fresh(*shape))
    if x.dtype != slopes.dtype:
        nodes.append(_cast(slopes, slopes := narrow(*shape), node))
    if of_input:
        widened("mm", [slopes, flipped(weight)], of_input)
    if of_weight:
        widened("mm", [flipped(slopes), x] if by_class else [flipped(x), slopes], of_weight)
    if of_bias:
        widened("sum.dim_IntList", [slopes, [0]], of_bias)
    return nodes[:split], nodes[split:]


def take_apart(graph: Graph) -> Graph:
    """Undoes `join`, for a plan to shard."""
    (forward, backward), numbers = graph.stages, graph.unused_numbers()
    parts = [_parts(node, numbers) if node.op == JOINED else ([node], []) for node in forward.nodes]
    losses, gradients = ([node for pair in parts for node in pair[side]] for side in (0, 1))
    stages = [
        replace(forward, nodes=losses),
        replace(backward, nodes=[*gradients, *backward.nodes]),
    ]
    return replace(graph, stages=stages)

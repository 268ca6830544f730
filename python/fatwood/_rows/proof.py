"""Decides whether the batcher may join a program's requests. docs/formats.md has the answers."""

from collections.abc import Iterator
from typing import Any

from fatwood._graph import Graph, Node, flattened
from fatwood._graph.expressions import symbols_in
from fatwood._rows.checks import Checks
from fatwood._rows.flow import Descendants, described
from fatwood._rows.states import Cause, Mixed, Rows
from fatwood._rows.walk import Walk

Proof = dict[str, Any]


def _of_state(graph: Graph) -> Proof | None:
    aliases = graph.aliases
    weights = {aliases.memory(weight.value): weight.name for weight in graph.weights}
    if aliases.written.isdisjoint(weights):
        return None
    found, data = None, Descendants(aliases, [given.value for given in graph.stages[0].inputs])
    for node in graph.nodes:
        if has_data := data.reach(node):
            data.add(node)
        for memory in weights.keys() & aliases.memories(node.changes):
            change = f"{described(node)} changes `{weights[memory]}`"
            if has_data:
                is_norm = "batch_norm" in node.op
                fix = "Export the model in eval mode" if is_norm else "Pass state in and return it"
                return {"refused": f"{change} by a request's data. {fix}."}
            found = found or {"apart": f"{change} on every call."}
    return found


def _batch_sizes(graph: Graph) -> Iterator[tuple[int, str]]:
    """The symbols that are a size of every input and output, with their places in the first."""
    stage = graph.stages[0]
    if shapes := [given.value.shape for given in stage.inputs]:
        shapes += [value.shape for value in stage.returned]
        for axis, name in enumerate(shapes[0]):
            uses = ([size for size in shape if name in symbols_in(size)] for shape in shapes)
            if isinstance(name, str) and all(sizes == [name] for sizes in uses):
                yield axis, name


def _squeezes_rows(node: Node, walk: Walk) -> bool:
    """Whether one row alone would lose the batch's dimension, which the graph then refuses."""
    if node.name != "squeeze":
        return False
    state, rank = walk.state(source := node.arguments["self"]), len(source.shape)
    dims = flattened(node.arguments.get("dim", list(range(rank))))
    return isinstance(state, Rows) and any(dim % rank == state.dim for dim in dims)


def _along(graph: Graph, axis: int, batch: str) -> Proof:
    walk = Walk(graph, [batch])
    checks, proof = Checks(walk), {"axis": axis}
    for node in graph.nodes:
        fault = None
        if node.is_guard:  # The batcher itself asks those on the inputs' sizes.
            is_on_values = not walk.given_symbols.issuperset(symbols_in(node.condition))
            fault = walk.fault_in(node) if is_on_values else None
        elif node.makes or node.numbers:
            walk.note(node, walk.infer(node))
            if _squeezes_rows(node, walk):
                proof["least_rows"] = 2
        elif node.op.startswith("aten::"):
            fault = walk.fault_in(node)
        else:
            fault = Mixed(node, Cause.UNKNOWN)
        if fault and not checks.is_safe(node):
            return {"apart": f"{fault}, which decides whether a call is taken."}
    for value in graph.returned:
        if not isinstance(state := walk.settled(value), Rows):
            assert isinstance(state, Mixed)
            return {"apart": f"{state}."}
    return proof


def prove(graph: Graph) -> Proof | None:
    """Nothing, if it has no batch size."""
    if found := _of_state(graph):
        return found
    for axis, batch in _batch_sizes(graph):
        proof = _along(graph, axis, batch)
        if "axis" in proof:
            return proof
        found = found or proof
    return found

"""Decides whether the batcher may join a program's requests. docs/formats.md has the answers."""

from collections.abc import Iterator

from fatwood._passes.analysis import Analysis, Draft, Json, arguments, tagged, values_in
from fatwood._rows.checks import Checks
from fatwood._rows.flow import Descendants, described, made_by, name_of, written_by
from fatwood._rows.sizes import symbols_in
from fatwood._rows.states import Cause, Mixed, Rows
from fatwood._rows.walk import Walk
from fatwood.distributed._planning import nodes


def _of_state(graph: Json, facts: Analysis) -> Json | None:
    weights = {facts.memory(weight["value"]): weight["name"] for weight in graph["weights"]}
    if facts.written.isdisjoint(weights):
        return None
    found, data = None, Descendants(facts, values_in(graph["stages"][0]["inputs"]))
    for node in (node for node in facts.nodes if "op" in node):
        if has_data := data.reach(node):
            data.add(node)
        for memory in weights.keys() & set(map(facts.memory, written_by(node))):
            change = f"{described(node)} changes `{weights[memory]}`"
            if has_data:
                is_norm = "batch_norm" in node["op"]
                fix = "Export the model in eval mode" if is_norm else "Pass state in and return it"
                return {"refused": f"{change} by a request's data. {fix}."}
            found = found or {"apart": f"{change} on every call."}
    return found


def _batch_sizes(graph: Json, facts: Analysis) -> Iterator[tuple[int, str]]:
    """The symbols that are a size of every input and output, with their places in the first."""
    stage = graph["stages"][0]
    shapes = [facts.bindings[value]["shape"] for value in values_in(stage["inputs"])]
    if shapes:
        shapes += [facts.bindings[value]["shape"] for value in values_in(stage["outputs"])]
        for axis, name in enumerate(shapes[0]):
            uses = ([size for size in shape if name in symbols_in(size)] for shape in shapes)
            if isinstance(name, str) and all(sizes == [name] for sizes in uses):
                yield axis, name


def _squeezes_rows(node: Json, walk: Walk) -> bool:
    """Whether one row alone would lose the batch's dimension, which the graph then refuses."""
    if name_of(node) != "squeeze":
        return False
    given = arguments(node)
    state, rank = walk.state(source := given["self"]["value"]), len(walk.shape(source))
    dims = nodes.flattened(given.get("dim", list(range(rank))))
    return isinstance(state, Rows) and any(dim % rank == state.dim for dim in dims)


def _along(draft: Draft, axis: int, batch: str) -> Json:
    walk, stage = Walk(draft, [batch]), draft.json["stages"][0]
    checks, proof = Checks(walk), {"axis": axis}
    for node in stage["nodes"]:
        fault = None
        if "guard" in node:  # The batcher itself asks those on the inputs' sizes.
            is_on_values = not walk.given_symbols.issuperset(symbols_in(node["guard"]))
            fault = walk.fault_in(node) if is_on_values else None
        elif made_by(node) or any(tagged(node["results"], "symbol")):
            walk.note(node, walk.infer(node))
            if _squeezes_rows(node, walk):
                proof["least_rows"] = 2
        elif node["op"].startswith("aten::"):
            fault = walk.fault_in(node)
        else:
            fault = Mixed(node, Cause.UNKNOWN)
        if fault and not checks.is_safe(node):
            return {"apart": f"{fault}, which decides whether a call is taken."}
    for output in stage["outputs"]:
        if not isinstance(state := walk.settled(output["value"]), Rows):
            assert isinstance(state, Mixed)
            return {"apart": f"{state}."}
    return proof


def prove(draft: Draft) -> Json | None:
    """Nothing, if it has no batch size."""
    graph, facts = draft.json, Analysis(draft.json)
    if found := _of_state(graph, facts):
        return found
    for axis, batch in _batch_sizes(graph, facts):
        proof = _along(draft, axis, batch)
        if "axis" in proof:
            return proof
        found = found or proof
    return found

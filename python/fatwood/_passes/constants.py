"""Computes, once, what depends on constants alone."""

import math

from fatwood import _C
from fatwood._passes.analysis import Analysis, Draft, Json, is_pure, operands, tagged, values_in

# A larger result is cheaper to compute again than to store.
MAX_ELEMENTS = 1 << 18


def _is_foldable(node: Json, known: set[int], facts: Analysis) -> bool:
    if not is_pure(node) or not known.issuperset(values_in(operands(node))):
        return False
    results = list(tagged(node["results"], "value"))
    memories = facts.memories(results)
    return not (
        any(tagged(operands(node), "size"))
        or any(tagged(node["results"], "symbol"))
        or not all(isinstance(size, int) for each in results for size in each["shape"])
        or any(math.prod(each["shape"]) > MAX_ELEMENTS for each in results)
        or any(each["type"] in ("complex32", "complex128") for each in results)
        or facts.touches_host(node)
        or not (memories | facts.memories(operands(node))).isdisjoint(facts.changed)
        or not memories.isdisjoint(facts.returned)
        or any(memory in facts.strides_matter_until for memory in memories)
    )


def fold(draft: Draft) -> Draft:
    facts = Analysis(draft.json)
    constants = [each for each in draft.json["weights"] if each["role"] == "constant"]
    known = set(values_in(constants))
    folded = []
    for node in facts.nodes:
        if _is_foldable(node, known, facts):
            folded.append(node)
            known.update(values_in(node["results"]))
    if not folded:
        return draft

    gone = set(map(id, folded))
    stages = [
        stage | {"nodes": [node for node in stage["nodes"] if id(node) not in gone]}
        for stage in draft.json["stages"]
    ]
    read = {v for stage in stages for node in stage["nodes"] for v in values_in(operands(node))}
    suffix = ".folded"  # A graph that was folded before may have numbered its values anew.
    while any(each["name"].endswith(suffix) for each in draft.json["weights"]):
        suffix += ".again"
    weights = [
        {"name": f"constant/{each['value']}{suffix}", "role": "constant", **each}
        for each in tagged([node["results"] for node in folded], "value")
        if each["value"] in read
    ]
    outputs = [{"name": each["name"], "value": each["value"]} for each in weights]
    forward = {"name": "forward", "inputs": [], "nodes": folded, "outputs": outputs}
    part = Draft(
        {"kind": "inference", "weights": constants, "stages": [forward], "settings": {}}, {}
    )
    tensors = {each["name"]: draft.tensors[each["name"]] for each in constants}
    results = _C.Program(_C.assemble_program(part.text(), tensors), "cpu", False).run([])
    return Draft(
        draft.json | {"weights": draft.json["weights"] + weights, "stages": stages},
        {**draft.tensors, **{w["name"]: each for w, each in zip(weights, results, strict=True)}},
    )

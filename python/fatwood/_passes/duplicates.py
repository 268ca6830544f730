"""Keeps the first of the nodes in a stage that compute the same thing."""

import json

from fatwood._passes.analysis import Analysis, Draft, is_pure, operands, renamed, tagged, values_in


def merge(draft: Draft) -> Draft:
    facts = Analysis(draft.json)
    names: dict[int, int] = {}
    stages = []
    for stage in draft.json["stages"]:
        first: dict[str, list[int]] = {}
        nodes = []
        for original in stage["nodes"]:
            node, results = renamed(original, names), values_in(original.get("results"))
            # Two outputs stay two tensors, since the caller may change one.
            if (
                is_pure(node)
                and facts.memories([operands(node), node["results"]]).isdisjoint(facts.changed)
                and facts.memories(node["results"]).isdisjoint(facts.returned)
                and not any(tagged(node["results"], "symbol"))
            ):
                shapes = [each["shape"] for each in tagged(node["results"], "value")]
                key = json.dumps([node["op"], node["args"], node.get("kwargs"), shapes])
                if first.setdefault(key, results) is not results:
                    names.update(zip(results, first[key], strict=True))
                    continue
            nodes.append(node)
        stages.append(stage | {"nodes": nodes})
    return draft.with_stages(stages)

import collections
import random
import re

from tests.onnx import conformance


def outcomes(cases):
    """By kind. None is wrong, and each refusal names its cause."""
    found = collections.defaultdict(dict)
    for case in cases:
        kind, details = conformance.outcome(case)
        found[kind][case.name] = details
    print({kind: len(cases) for kind, cases in found.items()})
    assert not found["wrong"]
    named = re.compile(r"the node \w+ `|\n  [\w.]+: `|has the type \w+|has opset \d")
    assert {name: text for name, text in found["refused"].items() if not named.search(text)} == {}
    return found


def test_every_node_test_passes_or_is_refused_by_name():
    found = outcomes(conformance.cases())
    assert len(found["passed"]) >= 2000
    assert len(found["random"]) <= 12


def test_a_sample_with_each_op():
    by_op, chosen = collections.defaultdict(list), random.Random(0)
    for case in conformance.cases():
        nodes = case.model.graph.node
        by_op[nodes[0].op_type if len(nodes) == 1 else None].append(case)
    sample = chosen.sample(by_op.pop(None), 20) + list(map(chosen.choice, by_op.values()))
    assert len(outcomes(sample)["passed"]) >= 0.85 * len(sample) > 150

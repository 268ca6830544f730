import collections
import re

from tests.onnx import conformance


def test_each_node_test_passes_or_is_refused_by_name():
    found = collections.defaultdict(dict)
    for case in conformance.cases():
        kind, details = conformance.outcome(case)
        found[kind][case.name] = details
    print({kind: len(cases) for kind, cases in found.items()})
    assert not found["wrong"]
    assert len(found["passed"]) >= 2000
    assert len(found["random"]) <= 12
    named = re.compile(r"the node \w+ `|\n  [\w.]+: `|has the type \w+|has opset \d")
    assert {name: text for name, text in found["refused"].items() if not named.search(text)} == {}

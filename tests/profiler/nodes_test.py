"""The nodes of programs: their shapes, modules and source lines, in traces and in groups."""

import json

import pytest
import torch
from torch import nn
from torch.export import Dim

import fatwood
from fatwood import _C
from fatwood.profiler import profile
from tests.profiler.traces import trace_of


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs))

    def forward(self, x):
        product = x @ self.weight
        return (product + 1).tanh().cumsum(1)


LINE = Block.forward.__code__.co_firstlineno


@pytest.fixture(scope="module")
def program():
    model = nn.Sequential(Block(3, 5), Block(5, 5), nn.Sequential(Block(5, 5)))
    return fatwood.export(model, torch.ones(2, 3), ({0: Dim("batch")},))


@pytest.mark.parametrize("suffix", [".pftrace", ".json"])
def test_a_trace_has_them_for_direct_fused_and_dispatched_nodes(program, suffix):
    with profile(record_shapes=suffix == ".json") as recording:
        program(torch.ones(7, 3))
    trace = trace_of(recording, suffix)
    product, fused, dispatched = (
        trace.named(f"node {op}") for op in ("aten::mm", "fatwood::fused", "aten::cumsum")
    )
    assert [node.args["shapes"] for node in product[:2]] == [[[7, 3], [3, 5]], [[7, 5], [5, 5]]]
    for nodes, line in ((product, LINE + 1), (fused, LINE + 2), (dispatched, LINE + 2)):
        assert [node.args["module"] for node in nodes] == ["0", "1", "2.0"]
        assert nodes[0].args["source"].endswith(f"nodes_test.py:{line}")


def test_groups_are_exact_when_the_ring_is_not(program):
    with profile(capacity=4) as recording:
        for rows in (2, 2, 9):
            program(torch.ones(rows, 3))

    def calls(group_by):
        return {key: group.calls for key, group in recording.totals(group_by=group_by).items()}

    assert calls("op") == {"aten::mm": 9, "fatwood::fused": 9, "aten::cumsum": 9}
    assert calls("module") == {"0": 9, "1": 9, "2.0": 9}
    assert sorted(calls("source").values()) == [9, 18]
    assert calls("shapes")["[[2, 5]]"] == 12
    assert calls(["shapes", "op"])["[[9, 5], [5, 5]]", "aten::mm"] == 2
    group, named = recording.totals(group_by="op")["aten::mm"], recording.totals()["node aten::mm"]
    assert group.total_ns == pytest.approx(named.total_ns, abs=10)
    assert group.max_ns == named.max_ns

    lines = recording.summary(2, group_by=["module", "op"]).splitlines()
    assert lines[0].split() == ["module", "op", "calls", "total", "self", "mean", "max"]
    assert lines[3] == "7 more rows are not shown."
    with pytest.raises(ValueError, match=r"'line'\. It can have op, shapes, module and source"):
        recording.summary(group_by="line")


def test_more_nodes_than_names_and_more_shapes_than_fit():
    count = 10_000

    def value(number):
        return {"value": number, "type": "float32", "shape": ["n"]}

    nodes = [
        {"op": "aten::alias", "args": [{"value": i}], "results": [value(i + 1)], "module": f"m{i}"}
        for i in range(count)
    ]
    stage = {"name": "forward", "inputs": [{"name": "x", **value(0)}], "nodes": nodes}
    stage["outputs"] = [{"name": "y", "value": count}]
    graph = {"kind": "inference", "weights": [], "stages": [stage], "settings": {}}
    chain = _C.Session(_C.assemble_program(json.dumps(graph), {}), "cpu", False)
    with profile(capacity=16, record_ops=False) as recording:
        for size in range(21):
            chain.run([torch.ones(size)])
    by_module, by_shapes = (recording.totals(group_by=key) for key in ("module", "shapes"))
    assert [group.calls for group in by_module.values()] == [21] * count
    assert by_shapes["[[18]]"].calls == count < by_shapes[""].calls
    assert "without their shapes" in recording.summary(1)

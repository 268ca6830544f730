"""What a graph knows of its values and nodes, and its way to and from a file."""

import json

import pytest
import torch
from torch import nn
from torch.export import Dim

import fatwood
from fatwood import _C, _op_table
from fatwood._capture import examples, session, weights
from fatwood._graph import file
from fatwood._graph.expressions import evaluate
from fatwood._passes import dead_code, optimize
from tests.models import Function
from tests.optimization import graphs


class Varied(nn.Module):
    """It has every form of operand and result, and dead code of each kind."""

    def __init__(self):
        super().__init__()
        self.unused, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(4).eval()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        x.exp().add_(1), torch.rand(2), (x < 0).nonzero(), x.max().item()
        assert (x < 100).all()
        left, _ = self.norm(x).masked_fill(x > 9, -torch.inf).split(2, 1)
        left[0].mul_(x.sum().item())
        found = torch.ones(2 * (x > 0).nonzero().shape[0], dtype=x.dtype)
        return left * (1 + 2j), found, x.clone(memory_format=torch.contiguous_format) / x.shape[0]


def captured(model, *inputs, shapes=None):
    """With the strides, which a file does not have."""
    given = examples.Examples(model, inputs, None, shapes)

    def record(current):
        tensors = [current.add_input(input) for input in given.inputs]
        with torch.no_grad():
            outputs = current.forward(lambda: given.call(current.model, tensors))
        for index, output in enumerate(outputs):
            current.graph.add_output(str(index), current.tracer.value_of(output))

    held = weights.weights_of(model)
    return session.capture("inference", model, held, given.inputs, record, graphs.NO_PASSES).graph


@pytest.fixture(scope="module")
def varied():
    return captured(Varied(), torch.ones(3, 4), shapes=[{0: Dim.DYNAMIC}])


def test_values_know_their_types_shapes_strides_and_aliases():
    def function(x):
        flipped = x.t()
        flipped.add_(1)
        return flipped, flipped.contiguous().double()

    graph = captured(Function(function), torch.ones(3, 4), shapes=[{0: Dim("n")}])
    x, (view, copy) = graph.given[0].value, graph.returned
    assert (view.dtype, view.shape, view.strides) == (torch.float32, (4, "n"), (1, 4))
    assert (copy.dtype, copy.shape) == (torch.float64, (4, "n"))
    assert [evaluate(stride, {"n": 7}) for stride in copy.strides] == [7, 1]
    aliases = graph.aliases
    assert aliases.memory(x) == aliases.memory(view) != aliases.memory(copy)
    assert aliases.written == {aliases.memory(x)}


def test_nodes_know_their_effects(varied):
    by_name = {node.name: node for node in varied.nodes}
    names = {weight.value: weight.name for weight in varied.weights}
    norm = by_name["native_batch_norm"]
    assert [names[value] for value in norm.writes] == ["norm.running_mean", "norm.running_var"]
    assert not norm.changes
    assert by_name["split"].is_view
    assert by_name["exp"].is_pure
    assert not by_name["rand"].is_pure


def test_each_value_that_is_read_is_the_one_that_was_defined(varied):
    for graph in varied, optimize(varied, fatwood.Passes()):
        for time, node in enumerate(graph.nodes):
            assert all(graph.defined_at[value] < time for value in node.reads)
        assert graph.defined_at.keys() >= set(graph.returned)


def test_passes_leave_their_argument_as_it_was(varied):
    before = file.write(varied)
    assert file.write(optimize(varied, fatwood.Passes())) != before == file.write(varied)


def test_a_graph_is_read_as_it_was_written(varied):
    for graph in varied, optimize(varied, fatwood.Passes()):
        text = file.write(graph)
        assert file.write(file.read(text, {})) == text


@pytest.mark.parametrize("kind", ["training", "optimizer"])
def test_a_stored_graph_is_written_as_it_was_read(kind):
    stored = _C.load_program(f"tests/training/version_1/{kind}_model.fw".encode(), kind)
    assert json.loads(file.write(file.graph_of(stored))) == json.loads(stored.text())


@pytest.mark.parametrize("seed", [None, *range(10)])
def test_dead_code_is_what_the_runtime_finds(seed, varied):
    graph = varied
    if seed is not None:
        graph = captured(graphs.Chain(seed, graphs.EXACT), *graphs.exact_inputs(seed, 5))
    pruned = dead_code.remove(graph)
    assert len(pruned.nodes) < len(graph.nodes)
    assert json.loads(file.write(pruned)) == json.loads(_C.prune_graph(file.write(graph)))


def test_an_export_hands_the_runtime_its_graph_once(monkeypatch):
    texts, assemble = [], _C.assemble_program
    monkeypatch.setattr(_C, "assemble_program", lambda *args: texts.append(1) or assemble(*args))
    monkeypatch.delattr(_C, "prune_graph")
    monkeypatch.delattr(file, "read")
    fatwood.export(nn.Sequential(nn.Linear(2, 2), nn.GELU()), torch.ones(3, 2), [{0: Dim("n")}])
    assert len(texts) == 1


def test_the_tables_own_ops_exist():
    assert all(hasattr(torch.ops.fatwood, op.partition("::")[2]) for op in _op_table.ANY_STRIDES)

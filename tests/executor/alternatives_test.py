"""Programs with several graphs: which one a call runs, and what the others leave behind."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

import fatwood
from fatwood import _C
from fatwood._cli.main import main
from tests.models import Function
from tests.stored import GRAPH, Stored


def stored_of(program):
    return program._native.stored()


def joined(*programs):
    return fatwood.Program(_C.join_programs(list(map(stored_of, programs))), "cpu", False)


class BySize(nn.Linear):
    def forward(self, x):
        shift = torch.tensor([1.0, 2.0] if x.shape[0] > 4 else [3.0, 4.0])
        return super().forward(x) * torch.tensor([5.0, 6.0]) + shift


def by_size():
    torch.manual_seed(0)
    model = BySize(3, 2)
    dims = ({0: Dim("batch", min=5, max=20)},)
    parts = [
        fatwood.export(model, torch.ones(6, 3), dims),
        fatwood.export(model, torch.ones(2, 3)),
    ]
    return model, joined(*parts)


def branch(positive, before=lambda x: x):
    """One side of `x * 2 if x.sum() > 0 else x - 1`, with a guard on the value."""

    def function(x):
        x = before(x)
        taken = (x.sum() > 0).long().item()
        return (x * 2 if positive else x - 1) + (taken - int(positive))

    stored = stored_of(fatwood.export(Function(function), torch.ones(3)))
    graph = json.loads(stored.text())
    nodes = graph["stages"][0]["nodes"]
    (place,) = (i for i, node in enumerate(nodes) if "_local_scalar" in node.get("op", ""))
    nodes.insert(place + 1, {"guard": ["==", nodes[place]["results"][0]["symbol"], int(positive)]})
    return fatwood.Program(_C.assemble_program(json.dumps(graph), stored.tensors()), "cpu", False)


def test_a_call_runs_the_graph_for_its_sizes_also_after_a_save(tmp_path):
    model, program = by_size()
    program.save(tmp_path / "both.fw")
    for candidate in (program, fatwood.load(tmp_path / "both.fw")):
        for rows in (2, 5, 20, 2):
            x = torch.randn(rows, 3)
            torch.testing.assert_close(candidate(x), model(x))


def test_each_weight_is_held_once(tmp_path):
    _, program = by_size()
    first, second = (graph.tensors() for graph in stored_of(program).graphs())
    assert first["weight"].data_ptr() == second["weight"].data_ptr()
    program.save(tmp_path / "both.fw")
    names = Stored(tmp_path / "both.fw").entries.keys() - {GRAPH, f"{GRAPH}/1", "fatwood/operators"}
    assert len(names) == 5  # The weight, the bias, the factor and two shifts.


def test_the_error_names_each_graphs_condition():
    _, program = by_size()
    with pytest.raises(_C.GuardError, match=r"(?s)2 graphs.*1: .*batch = 3.*2: .*float32\[2, 3\]"):
        program(torch.ones(3, 3))
    with pytest.raises(TypeError, match="float64"):
        program(torch.ones(2, 3).double())


def test_guards_on_values_choose_and_a_graph_can_be_added_later():
    x = torch.tensor([1.0, -2.0, 3.0])
    program = branch(True)
    with pytest.raises(_C.GuardError, match="== 1"):
        program(-x)
    program = joined(joined(program), branch(False))
    assert torch.equal(program(x), x * 2)
    assert torch.equal(program(-x), -x - 1)


@pytest.mark.parametrize("effect", [lambda x: x[:].add_(1), lambda x: x + torch.rand(3) / 9])
def test_a_guard_after_a_lasting_effect_cannot_fall_through(effect):
    with pytest.raises(ValueError, match="holds only for") as caught:
        branch(True, effect)(torch.full((3,), -9.0))
    assert not isinstance(caught.value, _C.GuardError)
    with pytest.raises(ValueError, match="cannot go on to another graph"):
        joined(branch(False), branch(True, effect))


def test_what_leaves_no_trace_may_come_before_a_guard():
    def harmless(x):
        heads = x.clone().mul_(2).view(1, 1, 1, 3)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).view(3)

    program = joined(branch(True, harmless), branch(False, harmless))
    torch.testing.assert_close(program(-torch.ones(3)), torch.full((3,), -3.0))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        self.count += 1
        noise = torch.rand(())
        return self.count + noise + (x.sum() if x.shape[0] > 4 else x.prod())


def test_graphs_share_their_state_and_only_the_one_that_runs_changes_it():
    first = fatwood.export(Counter(), torch.ones(6), ({0: Dim.AUTO},))
    model = Counter()
    first(torch.ones(6))
    model(torch.ones(6))
    program = joined(first, fatwood.export(Counter(), torch.ones(2)))
    for size in (2, 7, 2):
        with pytest.raises(_C.GuardError):
            program(torch.ones(3))
        torch.manual_seed(size)
        ours = program(torch.ones(size))
        torch.manual_seed(size)
        assert ours == model(torch.ones(size))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fatwood.export(BySize(3, 2), torch.ones(1, 3)), "different values for `weight`"),
        (lambda: fatwood.export(Function(lambda x: [x]), torch.ones(1, 3)), "names, types"),
        (lambda: fatwood.export(Function(lambda x: x.long()), torch.ones(1, 3)), "names, types"),
    ],
)
def test_programs_of_different_models_are_not_joined(other, message):
    with pytest.raises(ValueError, match=message):
        joined(by_size()[1], other())


def test_it_is_described_as_a_whole(tmp_path, capsys):
    _, program = by_size()
    assert "# Graph 2 of 2" in str(program)
    assert stored_of(program).signature()[0] == [("x", torch.float32, ["?", 3])]
    program.save(tmp_path / "both.fw")
    main(["inspect", "--json", str(tmp_path / "both.fw")])
    assert json.loads(capsys.readouterr().out)["graphs"] == 2


def test_the_file_of_version_2_still_runs():
    program = fatwood.load(Path(__file__).with_name("version_2") / "model.fw")
    assert program(torch.ones(5, 3)).tolist() == [[21, 68]] * 5
    assert program(torch.ones(2, 3)).tolist() == [[23, 70]] * 2
    assert "# model.py:7 in head" in str(program)


def test_the_file_of_version_3_still_runs():
    program = fatwood.load(Path(__file__).with_name("version_3") / "model.fw")
    x = torch.arange(66.0).view(2, 33)
    assert torch.equal(program(x), (x @ torch.arange(33.0 * 33).view(33, 33).t() % 7).relu()[:, :3])
    assert not program._native.stored().why_not_portable()

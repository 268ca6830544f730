"""What calls, their callers and programs share: state, inputs, outputs and arenas."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.export import Dim

import fatwood
from fatwood import _C
from fatwood.training.artifacts import LossType
from tests import models
from tests.devices import on_each_device
from tests.models import Function
from tests.training.runs import start


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("first", "scratch", "second"):
            self.register_buffer(name, torch.zeros(50_000))

    def forward(self, x):
        self.first += 1
        self.scratch.copy_(x)
        self.second[:] += 1
        return self.scratch.mean(), self.second.min()


@on_each_device
def test_calls_and_saves_of_a_program_with_state_take_turns(device, tmp_path):
    program = fatwood.export(Tally().to(device), torch.zeros(50_000, device=device))

    def call(number):
        stream = torch.cuda.Stream() if device != "cpu" else None
        with torch.cuda.stream(stream):
            if number % 20 == 0:
                program.save(tmp_path / f"{number}.fw")
            return [x.item() for x in program(torch.full((50_000,), number % 8.0, device=device))]

    with ThreadPoolExecutor(4) as pool:
        means, counts = zip(*pool.map(call, range(300)), strict=True)
    assert list(means) == [number % 8 for number in range(300)]
    assert sorted(counts) == list(range(1, 301))
    for path in tmp_path.iterdir():
        saved = fatwood.load(path)._native.stored().tensors()
        assert len(torch.cat([saved["first"], saved["second"]]).unique()) == 1


def test_calls_of_a_program_that_only_reads_its_buffers_overlap():
    barrier = threading.Barrier(2, timeout=20)
    with torch.library._scoped_library("meeting", "DEF") as library:
        library.define("meet(Tensor x) -> Tensor")
        library.impl("meet", lambda x: (barrier.wait(), x.clone())[1], "CPU")
        library.impl("meet", torch.empty_like, "Meta")
        model = nn.Sequential(nn.BatchNorm1d(2), Function(torch.ops.meeting.meet)).eval()
        program = fatwood.export(model, torch.ones(3, 2))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(program, [torch.ones(3, 2)] * 2))


class Exposes(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("state", torch.ones(3))
        self.plain = torch.arange(3.0)

    def forward(self, x):
        y = super().forward(x)
        held = self.weight.t()[1:], self.bias.detach(), self.state.float(), self.plain.view(1, 3)
        made = torch.tensor([1.0, 2.0]), torch.tensor([1.0]).add_(1), torch.ones(3).split(2)[0]
        return y * 2, y * 2, (y * 2)[0], y.clone(), y.clone(), *held, *made


def assert_the_caller_owns(call):
    first = [output.clone() for output in call()]
    outputs = call()
    for output in outputs:
        output += 1
    torch.testing.assert_close(list(outputs), [output + 1 for output in first], rtol=0, atol=0)
    torch.testing.assert_close(list(call()), first, rtol=0, atol=0)


@on_each_device
def test_editing_an_output_changes_nothing_else(device):
    x = torch.randn(2, 3, device=device)
    with torch.device(device):
        program = fatwood.export(Exposes(), x)
    assert_the_caller_owns(lambda: program(x))


@pytest.mark.parametrize("training", [True, False])
def test_nor_does_editing_a_modules_output(training, tmp_path):
    x = torch.randn(2, 3)
    module = start(tmp_path, Exposes(), x, loss=LossType.External).module.train(training)
    assert_the_caller_owns(lambda: module(x))


class Pair(Function):
    def forward(self, x, y):
        return self.function(x, y)


STEPS = [
    lambda a, b: a * 2,
    lambda a, b: a + b,
    lambda a, b: a.sum() + b,
    lambda a, b: a.add_(1),
    lambda a, b: a[1:].neg_().sum() + b,
]


def mixed(seed):
    def function(*values):
        rng, values = random.Random(seed), list(values)
        for _ in range(10):
            values.append(rng.choice(STEPS)(rng.choice(values[:4]), rng.choice(values)))
        return sum(values[2:])

    return Pair(function)


@pytest.mark.parametrize("seed", range(8))
def test_inputs_that_overlap_give_eagers_result(seed):
    program = fatwood.export(mixed(seed), (torch.ones(4), torch.ones(4)))
    for shift in (0, 1, 4):
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        expected = mixed(seed)(theirs[:4], theirs[shift : shift + 4])
        assert torch.equal(program(ours[:4], ours[shift : shift + 4]), expected)
        assert torch.equal(ours, theirs)


def test_autograd_learns_of_a_write_through_a_view():
    program = fatwood.export(Function(lambda x: x[1:].mul_(2).sum()), torch.ones(3))
    x = torch.ones(3)
    product = (torch.ones(3, requires_grad=True) * x).sum()
    program(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def edited(program, edit):
    stored = program._native.stored()
    graph = json.loads(stored.text())
    edit(graph)
    return fatwood.Program(_C.assemble_program(json.dumps(graph), stored.tensors()), "cpu", False)


def test_a_graph_that_was_optimized_for_separate_inputs_refuses_others():
    program = fatwood.export(Pair(lambda x, y: x.add_(1) * y), (torch.ones(3), torch.ones(3)))
    program = edited(program, lambda graph: graph["settings"].pop("inputs_may_overlap"))
    matrix = torch.ones(3, 3)
    assert program(matrix[:, 0], matrix[:, 1]).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match=r"share memory.*Export it again"):
        program(matrix[:, 2], matrix[2])
    assert matrix[:, 2].tolist() == [1, 1, 1]


def test_a_result_whose_shape_is_not_the_graphs_is_refused():
    def claim_two(graph):
        graph["stages"][0]["nodes"] = [
            {
                "op": "aten::slice.Tensor",
                "args": [{"value": graph["stages"][0]["inputs"][0]["value"]}, 0, -2],
                "results": [{"value": 99, "type": "float32", "shape": [2]}],
            }
        ]
        graph["stages"][0]["outputs"][0]["value"] = 99

    program = fatwood.export(Function(torch.neg), torch.ones(3), ({0: Dim("n")},))
    program = edited(program, claim_two)
    for _ in range(2):
        assert len(program(torch.ones(5))) == 2
        with pytest.raises(_C.GuardError, match=r"shape \[1\] where the program has \[2\]"):
            program(torch.ones(1))


def memory_changes(function):
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    return [event.nbytes() for event in events if event.name() == "[memory]"]


def test_programs_share_an_arena_which_goes_with_the_last():
    model = nn.Sequential(models.mlp(8, 64, 64), nn.Tanh(), nn.Linear(64, 1))
    inputs = [torch.randn(3000 + 100 * i, 8) for i in range(4)]
    programs = [fatwood.export(model, x) for x in inputs]
    hidden = 3300 * 64 * 4

    def call_all():
        for i, x in enumerate(inputs):
            torch.testing.assert_close(programs[i](x), expected[i])

    expected = [model(x).detach() for x in inputs]
    assert hidden < sum(memory_changes(call_all)) < 3 * hidden
    assert max(memory_changes(call_all)) < hidden / 4
    assert sum(memory_changes(programs.clear)) < -hidden


def test_gradients_that_lie_in_an_arena_survive_other_programs(tmp_path):
    model, x = models.mlp(64, 256, 4), torch.randn(500, 64)
    run = start(tmp_path, model, x, loss=LossType.External)
    run.module.backward(torch.ones_like(run.module(x)))
    model(x).sum().backward()
    for rows in (300, 600, 1200, 2400):
        other = torch.randn(rows, 64)
        fatwood.export(model, other)(other)
    run.assert_gradients(model, atol=1e-3, rtol=1e-3)

"""Plans, made in one process."""

import functools
import math
import re

import numpy as np
import pytest
import torch
from torch import nn

from fatwood import distributed as fd
from fatwood.distributed._planning import solver
from fatwood.distributed._planning.problem import Problem
from fatwood.distributed.sbp import broadcast, partial_sum, split
from tests import models
from tests.distributed import workloads
from tests.distributed.workloads import FAST_LINKS

LINE, SQUARE = fd.placement("cpu", range(4)), fd.placement("cpu", [[0, 1], [2, 3]])


def every_combination(problem):
    """The time and the memory of each, with an axis for each choice."""
    count = len(problem.times)

    def on_axes(array, *axes):
        return np.expand_dims(array, tuple(i for i in range(count) if i not in axes))

    times = sum(on_axes(each, i) for i, each in enumerate(problem.times))
    times += sum(on_axes(each, *pair) for pair, each in problem.links.items())
    return times, sum(on_axes(each, i) for i, each in enumerate(problem.memories))


def random_problem(seed):
    random, problem = np.random.default_rng(seed), Problem()
    sizes = random.integers(1, 5, 9)
    for size in sizes:
        problem.add(random.random(size), random.integers(1, 50, size) * (random.random() < 0.5))
    for a, b in random.integers(9, size=(16, 2)):
        problem.link(a, b, random.random((sizes[a], sizes[b])))
    return problem


@pytest.mark.parametrize("seed", range(30))
def test_the_solver_matches_brute_force_on_random_graphs(seed):
    problem = random_problem(seed)
    times, memories = every_combination(problem)
    assert problem.least_memory() == memories.min()
    for limit in memories.min(), np.quantile(memories, 0.1), math.inf:
        found, best = solver.solve(problem, limit, 60, {}), times[memories <= limit].min()
        assert problem.memory(found.picks) <= limit
        assert (problem.time(found.picks), found.bound) == pytest.approx((best, best))


@pytest.mark.parametrize("seed", range(30))
def test_with_a_shortlist_the_best_lies_between_the_bound_and_the_plan(seed, monkeypatch):
    monkeypatch.setattr(solver, "_MOST_VARIABLES", 0)
    problem = random_problem(seed)
    times, memories = every_combination(problem)
    for limit in memories.min(), np.quantile(memories, 0.1), math.inf:
        found = solver.solve(problem, limit, 60, {})
        assert problem.memory(found.picks) <= limit
        assert (
            found.bound - 1e-9 <= times[memories <= limit].min() <= problem.time(found.picks) + 1e-9
        )


class Product(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(32, 64))

    def forward(self, x):
        return (x @ self.weight).sum()


def test_a_plan_matches_brute_force_on_a_small_step(tmp_path):
    x = torch.ones(48, 32)
    workloads.generate(tmp_path, Product(), x, loss=None)
    make = functools.partial(fd.plan, tmp_path, (x,), LINE, costs=FAST_LINKS)
    times, memories = every_combination(make()._choices.problem)
    assert times.size > 10_000
    for limit in np.unique(memories):
        plan = make(limit)
        assert plan.cost == pytest.approx(times[memories <= limit].min())
        assert (plan.memory <= limit, plan.gap) == (True, pytest.approx(0, abs=1e-6))
    with pytest.raises(ValueError, match=f"least that would do is {int(memories.min()):,} "):
        make(memories.min() - 1)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    model, [batch] = workloads.workload("transformer", 1)
    return workloads.generate(tmp_path_factory.mktemp("encoder"), model, batch[0]), batch


@pytest.mark.parametrize("placement", [LINE, SQUARE], ids=["1-D", "2-D"])
def test_a_plan_costs_no_more_than_data_or_tensor_parallelism(encoder, placement):
    def cost(pins):
        pins = {name: [sbp] * len(placement.shape) for name, sbp in pins.items()}
        return fd.plan(*encoder, placement, pins=pins, costs=FAST_LINKS, time_limit=3).cost

    data = {"*": broadcast, "tokens": split(0), "labels": split(0)}
    megatron = {"*": broadcast, "*in_proj_*": split(0), "*linear1.*": split(0)}
    megatron |= {"*out_proj.weight": split(1), "*linear2.weight": split(1)}
    assert cost({}) <= min(cost(data), cost(megatron))


def test_data_parallelism_moves_only_gradients_and_the_loss(encoder):
    """Torch's encoder merges the batch into the sequence and the heads, behind the first."""
    pins = {"*": broadcast, "tokens": split(0), "labels": split(0)}
    large = [each.new_empty(4096, *each.shape[1:], device="meta") for each in encoder[1]]
    text = fd.plan(encoder[0], large, LINE, pins=pins).show_program(1)
    assert "%tokens: int64[(s0 + 2) // 4, 6]" in text
    calls = re.findall(r"float64\[(\d*)\] = fatwood_comm::(\w+)\((.*)", text)
    assert len(calls) == text.count("fatwood_comm::")
    moves = [(size, op) for size, op, arguments in calls if not arguments.endswith(" [1])")]
    assert {op for _, op in moves} == {"all_reduce"}
    weights = sum(weight.numel() for weight in models.Encoder().parameters())
    assert weights < sum(int(size or 1) for size, _ in moves) <= weights + 3
    assert text.split("backward(")[0].count("all_reduce") <= 2


def test_gradients_share_an_all_reduce(encoder):
    large = [each.new_empty(4096, *each.shape[1:], device="meta") for each in encoder[1]]
    plan = fd.plan(encoder[0], large, LINE, pins={"*weight": broadcast, "*bias": broadcast})
    count = sum(each.numel() for each in models.Encoder().parameters())
    assert f"float64[{count}] = fatwood_comm::all_reduce(" in plan.show_program(2)


def test_a_plan_prints_its_figures_and_layouts(encoder):
    text = str(
        fd.plan(
            *encoder,
            LINE,
            2e6,
            pins={"*.1.*in_proj_weight": split(0)},
            costs=FAST_LINKS,
            time_limit=3,
        )
    )
    assert re.match(
        r"On 4 cpu ranks: [\d.]+ ms a step, [\d.]+ MB a rank, optimality gap [\d.]+%", text
    )
    assert re.search(
        r"layers.layers.1.self_attn.in_proj_weight +\[192, 64\] +S0\(3x\[4\]x16\)", text
    )


@pytest.mark.parametrize("name", ["frozen_resnet", "tied"])
def test_a_plan_for_many_gpus_needs_none(name, tmp_path):
    model, [batch] = workloads.workload(name, 1)
    workloads.generate(tmp_path, model, batch[0])
    large = [each.new_empty(4096, *each.shape[1:], device="meta") for each in batch]
    gpus = fd.placement("cuda", np.arange(64).reshape(2, 32))
    plan = fd.plan(tmp_path, large, gpus, costs=FAST_LINKS, time_limit=1)
    assert (
        plan.cost < fd.plan(tmp_path, large, fd.placement("cuda", [0]), costs=FAST_LINKS).cost / 8
    )
    assert "fatwood_comm::" in plan.show_program(63)
    assert f"[micro_batch, {batch[0].shape[1]}" in fd.pipeline(
        tmp_path, large, gpus, 2
    ).show_program(0)


def test_slow_links_are_avoided(encoder):
    def splits_along(axis):
        links = [fd.Link(bandwidth=1e11 if i == axis else 1e3) for i in range(2)]
        plan = fd.plan(
            *encoder,
            SQUARE,
            costs=fd.Costs(flops=1e9, memory_bandwidth=1e10, links=links),
            time_limit=3,
        )
        return {
            i for x in plan._homes.values() for i, code in enumerate(x.layout.codes) if code >= 0
        }

    assert [splits_along(0), splits_along(1)] == [{0}, {1}]


def test_stages_are_balanced_and_hold_their_own_weights(tmp_path):
    x, labels = torch.ones(512, 256), torch.zeros(512, dtype=torch.long)
    workloads.generate(tmp_path, models.mlp(*[256] * 13), x)
    plan = fd.pipeline(tmp_path, (x, labels), LINE, 8, costs=FAST_LINKS)
    assert plan.gap < 0.05
    for stage, line in enumerate(str(plan).splitlines()[-4:]):
        assert line.endswith(f"{6 * stage}.weight to {6 * stage + 4}.bias")
        assert len(plan._stages[stage].program.stages[1].inputs) == (stage < 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, b: fd.plan(f, b, LINE, pins={"head": split(0)}), "names no input or weight"),
        (lambda f, b: fd.plan(f, b, LINE, pins={"head.bias": partial_sum}), "cannot be pinned"),
        (lambda f, b: fd.plan(f, b, SQUARE, pins={"head.bias": split(0)}), "has 2 axes"),
        (lambda f, b: fd.plan(f, b[:1], LINE), "a tensor for each of"),
        (lambda f, b: fd.plan(f, (b[0], b[1][:3]), LINE), r"`labels` has the shape \[3\]"),
        (lambda f, b: fd.plan(f, b, [0, 1]), "Make one with"),
        (lambda f, b: fd.plan(f, b, LINE, math.nan), "above 0"),
        (lambda f, b: fd.pipeline(f, [x[:0] for x in b], LINE, 3), "is empty"),
        (lambda f, b: fd.pipeline(f, b, fd.placement("cpu", range(200)), 1), "too short"),
        (lambda f, b: fd.placement("cpu", [[0, 1], [2]]), "one length"),
        (lambda f, b: fd.placement("cpu", [0, 0]), "Name each once"),
        (lambda f, b: fd.placement("gpu", [0]), "'cpu' or 'cuda'"),
        (lambda f, b: fd.Link(bandwidth=0), "above 0"),
    ],
)
def test_mistakes_are_named(encoder, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*encoder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "float16"}, "bfloat16 rather than float16"),
        (
            {"loss": lambda y, labels: y[labels > 0].sum(), "example_targets": torch.ones(4)},
            "depends on a tensor's values",
        ),
    ],
)
def test_steps_that_have_no_plan(tmp_path, options, message):
    workloads.generate(tmp_path, models.mlp(3, 3), torch.ones(4, 3), **options)
    for make in fd.plan, functools.partial(fd.pipeline, micro_batches=1):
        with pytest.raises(ValueError, match=message):
            make(tmp_path, (torch.ones(4, 3), torch.ones(4)), LINE)

"""Plans, made in one process."""

import dataclasses
import functools
import math
import re
import sys

import numpy as np
import pytest
import torch
from torch import nn

from fatwood import distributed as fd
from fatwood.distributed._planning import search, solver
from fatwood.distributed._planning.problem import Problem, tie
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
    plan = fd.plan(tmp_path, (x,), LINE, costs=FAST_LINKS)
    problem = plan._task.choices.problem
    times, _ = every_combination(problem)
    assert times.size > 10_000
    assert problem.time(plan._found.picks) == pytest.approx(times.min())
    assert plan.gap == pytest.approx(0, abs=1e-6)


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


def transfers_of(plan, stage):
    """Each as its collective, the elements of its results, and the products before its wait."""
    task, found = plan._task_of(0)
    nodes = task.sharding(found).program(found.kept).for_rank(task.mesh, 0).stages[stage].nodes
    waits = {node.args[0]: i for i, node in enumerate(nodes) if node.op == "fatwood_comm::wait"}
    return [
        (
            node.args[0],
            sum(math.prod(result.shape) for result in node.args[2]),
            sum(x.name.endswith("mm") for x in nodes[i : waits[node.defines[0]]]),
        )
        for i, node in enumerate(nodes)
        if node.op == "fatwood_comm::start"
    ]


def large(batch):
    return [each.new_empty(4096, *each.shape[1:], device="meta") for each in batch]


DATA = {"*": broadcast, "optimizer/*": broadcast, "tokens": split(0), "labels": split(0)}


def test_data_parallelism_moves_only_gradients_and_the_loss(encoder):
    """Torch's encoder merges the batch into the sequence and the heads, behind the first."""
    plan = fd.plan(encoder[0], large(encoder[1]), LINE, pins=DATA)
    assert "%tokens: int64[(s0 + 2) // 4, 6]" in plan.show_program(1)
    forward, backward = transfers_of(plan, 0), transfers_of(plan, 1)
    assert {name for name, *_ in forward + backward} == {"all_reduce"}
    assert sum(size for _, size, _ in forward) <= 3
    weights = list(models.Encoder().parameters())
    assert sum(size for _, size, _ in backward) == sum(weight.numel() for weight in weights)
    assert len(backward) < len(weights) / 4  # They share buckets.


def test_gradients_are_added_up_during_the_backward_pass(encoder):
    plan = fd.plan(encoder[0], large(encoder[1]), LINE, pins=DATA, costs=FAST_LINKS)
    products = [count for *_, count in transfers_of(plan, 1)]
    assert products == sorted(products, reverse=True)
    assert products[0] >= 12  # Of the 16 that its two layers have.


def test_weights_are_gathered_a_few_ahead_of_their_use(tmp_path):
    x, labels = torch.ones(4096, 64), torch.zeros(4096, dtype=torch.long)
    workloads.generate(tmp_path, models.mlp(*[64] * 13), x[:4])
    pins = {"*": split(0), "*.bias": broadcast}
    plan = fd.plan(tmp_path, (x, labels), LINE, pins=pins, costs=FAST_LINKS)
    gathers = [count for name, size, count in transfers_of(plan, 0) if size == 64 * 64]
    assert gathers[3:] == [3] * 9
    scatters = [count for name, _, count in transfers_of(plan, 1) if name == "reduce_scatter"]
    assert len(scatters) == 12
    assert all(2 <= count <= 8 for count in scatters[:-2])


def test_costs_count_overlap_and_nodes(encoder):
    def cost(**changes):
        costs = dataclasses.replace(FAST_LINKS, links=[fd.Link(bandwidth=1e7)], **changes)
        return fd.plan(encoder[0], large(encoder[1]), LINE, pins=DATA, costs=costs).cost

    travelling = 1.5 * sum(weight.numel() for weight in models.Encoder().parameters()) * 8 / 1e7
    assert 0.4 * travelling < cost(overlap=0) - cost(overlap=1) <= travelling
    assert 100 * 1e-3 < cost(node=1e-3) - cost(node=0) < 1000 * 1e-3


def test_the_optimizers_state_is_sharded_where_its_weight_is_not(encoder):
    whole = fd.plan(encoder[0], large(encoder[1]), LINE, pins=DATA)
    plan = fd.plan(encoder[0], large(encoder[1]), LINE, pins=DATA | {"optimizer/*weight": split(0)})
    assert re.search(r"embedding.weight +\[1000, 64\] +B +optimizer S0", str(plan))
    matrices = sum(x.numel() for x in models.Encoder().parameters() if x.dim() > 1)
    assert whole.memory - plan.memory > 0.5 * matrices * 8


def test_equal_layers_are_solved_once(tmp_path, monkeypatch):
    x, labels = torch.ones(64, 32), torch.zeros(64, dtype=torch.long)
    workloads.generate(tmp_path, models.mlp(*[32] * 41), x)
    make = functools.partial(fd.plan, tmp_path, (x, labels), SQUARE, costs=FAST_LINKS, time_limit=2)
    untied = make()
    problem = untied._task.choices.problem
    tied, kinds = tie(problem, [0] * len(problem.times))
    assert len(tied.times) < len(problem.times) / 3
    picks = [int(np.random.default_rng(i).integers(len(x))) for i, x in enumerate(tied.times)]
    spread = [picks[kind] for kind in kinds]
    assert tied.time(picks) == pytest.approx(problem.time(spread))
    assert tied.memory(picks) == problem.memory(spread)
    monkeypatch.setattr(search, "_MOST_UNTIED", 0)
    assert make().cost < 1.25 * untied.cost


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
    gpus = fd.placement("cuda", np.arange(64).reshape(2, 32))
    plan = fd.plan(tmp_path, large(batch), gpus, costs=FAST_LINKS, time_limit=1)
    assert (
        plan.cost
        < fd.plan(tmp_path, large(batch), fd.placement("cuda", [0]), costs=FAST_LINKS).cost / 8
    )
    assert "fatwood_comm::" in plan.show_program(63)
    assert f"[micro_batch, {batch[0].shape[1]}" in fd.pipeline(
        tmp_path, large(batch), gpus, 2
    ).show_program(0)


def test_a_pipeline_with_no_limit_needs_no_solver(encoder, monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    assert "optimizer S" in str(fd.pipeline(*encoder, SQUARE, 2, costs=FAST_LINKS))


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
        assert len(plan._tasks[stage].step.stages[1].inputs) == (stage < 3)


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
        (lambda f, b: dataclasses.replace(FAST_LINKS, overlap=2), "from 0 to 1"),
        (lambda f, b: fd.plan(f, b, fd.placement("cpu", [[[0, 1]]])), "only a pipeline"),
        (lambda f, b: fd.pipeline(f, b, LINE, 2, pins={"*": broadcast}), "nothing to pin"),
        (lambda f, b: fd.pipeline(f, b, SQUARE, 2, 1000), "The least that would do"),
        (
            lambda f, b: fd.plan(f, b, LINE, pins={"head.*": split(0), "optimizer/*": broadcast}),
            "split wherever its weight is",
        ),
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

"""Plans that overlap, recompute and combine, against eager torch. Each rank runs this file."""

import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fatwood
from fatwood import distributed as fd
from fatwood.distributed._planning import search, solver
from fatwood.distributed.sbp import broadcast, split
from fatwood.training import api
from tests.distributed import workloads
from tests.distributed.workloads import FAST_LINKS, padded
from tests.profiler.traces import trace_of

fd.init(timeout=120)
FOLDER = Path(os.environ["FOLDER"])
LINE = fd.placement("cpu", range(4))
CUBE = fd.placement("cpu", np.arange(8).reshape(2, 2, 2))
SHAPES = [(8, 7)], [(5, 3), (1, 2)], [(3, 9)]  # The batches of each step.


def follows_the_speaker(plan):
    trainer, model = fd.Trainer(plan, FOLDER / "speaker/checkpoint"), workloads.speaker()
    optimizer = workloads.speakers_optimizer(model)
    for shapes in SHAPES:
        for index, shape in enumerate(shapes, 1):
            expected = model(padded(*shape))
            expected["loss"].backward()
            call = trainer.step if index == len(shapes) else trainer.accumulate
            assert_close(call(padded(*shape)), tuple(expected.values()))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    trainer.save_checkpoint(FOLDER / "last")
    assert_close(
        api.CheckpointState.load_checkpoint(FOLDER / "last").state_dict(), dict(model.state_dict())
    )
    return trainer, model


def least_for(make):
    with pytest.raises(ValueError, match="The least that would do is") as raised:
        make(1000)
    return int(re.findall(r"would do is ([\d,]+)", str(raised.value))[0].replace(",", ""))


@pytest.mark.parametrize(
    ("seed", "ranks", "micro_batches"),
    [
        (0, [5, 0, 3], 0),
        (1, [[0, 1], [2, 3]], 0),
        (2, [[4, 1, 2], [3, 0, 5]], 0),
        (3, [[[0, 1], [2, 3]]], 2),
        (4, CUBE.ranks, 2),
    ],
)
def test_any_picks_are_right(seed, ranks, micro_batches, monkeypatch):
    """Random layouts need every kind of hop, and the backward pass repeats all that it can."""
    random = np.random.default_rng(seed)

    def solve(problem, *_):
        return solver.Solution([int(random.integers(len(x))) for x in problem.times], 0, {})

    monkeypatch.setattr(solver, "solve", solve)
    monkeypatch.setattr(
        search.Search, "_fitting_option", lambda self, x: len(self._sharding(x).options) - 1
    )
    known = FOLDER / "speaker", [padded(8, 7)], fd.placement("cpu", ranks)
    costs = {"costs": FAST_LINKS if seed % 2 else None}  # With slow links, tensors share buckets.
    plan = (
        fd.pipeline(*known, micro_batches, **costs) if micro_batches else fd.plan(*known, **costs)
    )
    follows_the_speaker(plan)


def test_stages_replicas_and_split_tensors():
    pins = {"qkv.weight": (broadcast, split(0)), "optimizer/qkv.weight": (split(1), split(0))}
    pins |= {"mlp.2.weight": (split(0), split(1))}
    known = FOLDER / "speaker", [padded(8, 7)], CUBE, 2
    plan = fd.pipeline(*known, pins=pins, costs=FAST_LINKS, time_limit=1)
    assert re.search(r"qkv.weight +\[48, 16\] +B,S0\S* +optimizer S1\S*,S0", str(plan))
    trainer, model = follows_the_speaker(plan)
    assert_close(trainer.evaluate(padded(4, 5)), tuple(model.eval()(padded(4, 5)).values()))

    trainer.save_checkpoint(FOLDER / "cube", sharded=True)
    flat = fd.plan(FOLDER / "speaker", [padded(8, 7)], LINE, costs=FAST_LINKS, time_limit=0.3)
    resumed = fd.Trainer(flat, FOLDER / "cube")
    for shape in (6, 4), (2, 8):
        assert_close(resumed.step(padded(*shape)), trainer.step(padded(*shape)))


@pytest.mark.parametrize("dim", [0, 1])
def test_momentum_is_sharded_where_its_weight_is_not(dim):
    model, batches = workloads.workload("mlp")
    pins = {"*": broadcast, "input": split(0), "optimizer/*.weight": split(dim)}
    plan = fd.plan(FOLDER / "momentum", batches[0], LINE, pins=pins, time_limit=0.3)
    trainer = fd.Trainer(plan, FOLDER / "momentum/checkpoint")
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    for x, labels in batches:
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(x), labels)).backward()
        optimizer.step()
        assert_close(trainer.step(x, labels), loss)
    if fd.rank() < 4:
        pieces = trainer._state.pieces
        assert (pieces["4.weight"].numel(), pieces["momentum_buffer/4.weight"].numel()) == (
            1024,
            256,
        )


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_large_head_stays_joined_to_its_loss(is_piped):
    model, batch = workloads.with_many_classes()
    known, pins = (FOLDER / "classes", batch), {"2.weight": [split(0)], "*.bias": [broadcast]}
    if is_piped:
        plan = fd.pipeline(*known, fd.placement("cpu", [[0, 1], [2, 3]]), 2, pins=pins)
    else:
        pins = {"*": broadcast, "input": split(0), "labels": split(0)}
        plan = fd.plan(*known, LINE, pins=pins, costs=workloads.FREE_LINKS, time_limit=0.3)
    assert "fatwood::linear_cross_entropy" in plan.show_program(3)
    trainer = fd.Trainer(plan, FOLDER / "classes/checkpoint")
    unlabelled = batch[0], torch.full_like(batch[1], -100)
    losses = workloads.eager_run(model, batches := [batch, unlabelled, batch])[0]
    assert_close([trainer.step(*x) for x in batches], losses, equal_nan=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("ranks", [range(4), CUBE.ranks], ids=["plan", "pipeline"])
def test_the_limit_covers_all_that_torchs_allocator_counts(ranks):
    model, batch = workloads.deep()
    placement = fd.placement("cpu", ranks)
    extra = [4] if len(placement.shape) > 1 else []

    def make(limit):
        planner = fd.pipeline if extra else fd.plan
        return planner(FOLDER / "deep", batch, placement, *extra, limit, time_limit=1)

    free = make(None).memory
    plan = make(limit := (free + 3 * least_for(make)) // 4)
    assert any(x.repeating for x in (plan._found if extra else [plan._found]))
    with torch.profiler.profile(profile_memory=True) as profile:
        trainer = fd.Trainer(plan, FOLDER / "deep/checkpoint")
        losses = [trainer.step(*batch) for _ in range(2)]
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    peak = fd.all_gather(torch.tensor([max(itertools.accumulate(changes, initial=0))])).max()
    assert 0.6 * plan.memory < peak <= plan.memory <= limit < 0.9 * free
    assert_close(losses, workloads.eager_run(model, [batch] * 2)[0])


def test_a_trace_shows_transfers_under_compute():
    _, [batch] = workloads.workload("transformer", 1)
    pins = {"tokens": split(0), "*linear?.weight": split(0)}
    plan = fd.plan(
        FOLDER / "transformer",
        batch,
        LINE,
        pins=pins | {"optimizer/*proj*": broadcast},
        costs=workloads.FREE_LINKS,
        time_limit=0.3,
    )
    trainer = fd.Trainer(plan, FOLDER / "transformer/checkpoint")
    with fatwood.profiler.profile() as recording:
        trainer.step(*batch)
    slices = trace_of(recording).slices
    products = [each for each in slices if re.fullmatch(r"node aten::(add)?mm", each.name)]
    hidden = {
        transfer.name
        for transfer in slices
        if any(
            transfer.start < x.start < x.end < transfer.end and x.track != transfer.track
            for x in products
        )
    }
    assert fd.rank() >= 4 or "all_reduce" in hidden


def test_a_step_that_fails_with_transfers_under_way_leaves_the_next_one_right():
    model, [(tokens, labels)] = workloads.workload("transformer", 1)
    pins = {"tokens": split(0), "*.weight": split(0), "*_weight": split(0)}
    plan = fd.plan(
        FOLDER / "transformer",
        (tokens, labels),
        fd.placement("cpu", range(8)),
        pins=pins,
        costs=workloads.FREE_LINKS,
        time_limit=0.3,
    )
    trainer = fd.Trainer(plan, FOLDER / "transformer/checkpoint")
    with pytest.raises(IndexError):
        trainer.step(tokens, labels + 10)
    assert_close(trainer.step(tokens, labels), workloads.eager_run(model, [(tokens, labels)])[0][0])

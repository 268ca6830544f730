"""Plans and pipelines against eager torch in one process. Each of 4 ranks runs this file."""

import functools
import os
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import fatwood
from fatwood import distributed as fd
from fatwood.distributed.sbp import broadcast, split
from tests.distributed.workloads import FAST_LINKS, STEPS, WORKLOADS, eager_run, generate, workload
from tests.profiler.traces import trace_of
from tests.training.runs import Run

fd.init(timeout=120)
FOLDER = Path(os.environ["FOLDER"])
SECONDS = STEPS / 10  # Any plan is right, and more time only finds a faster one.
LINE, SQUARE = fd.placement("cpu", range(4)), fd.placement("cpu", [[0, 1], [2, 3]])


def sharded(name, batch, placement, limit=None, **options):
    return fd.plan(
        FOLDER / name, batch, placement, limit, costs=FAST_LINKS, time_limit=SECONDS, **options
    )


def piped(name, batch, placement, micro_batches):
    return fd.pipeline(FOLDER / name, batch, placement, micro_batches, costs=FAST_LINKS)


def weights_of(trainer):
    trainer.save_checkpoint(FOLDER / "last")
    weights = fatwood.training.api.CheckpointState.load_checkpoint(FOLDER / "last").state_dict()
    fd.all_reduce(torch.zeros(()))
    return weights


def follow(name, plan, model, batches):
    trainer = fd.Trainer(plan, FOLDER / name / "checkpoint")
    losses, model = eager_run(model, batches)
    assert_close([trainer.step(*batch) for batch in batches], losses)
    expected = dict(model.state_dict())
    found = weights_of(trainer)
    assert_close({name: found[name] for name in expected}, expected)


@pytest.mark.parametrize("placement", [LINE, SQUARE], ids=["1-D", "2-D"])
@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "frozen_resnet"])
def test_automatic_sharding(name, placement):
    model, batches = workload(name)
    plan = sharded(name, batches[0], placement)
    assert "fatwood_comm::" in plan.show_program(fd.rank())
    assert "no sharding rule" not in str(plan)
    follow(name, plan, model, batches)


@pytest.mark.parametrize("name", ["mlp", "frozen_resnet", "transformer"])
def test_a_pipeline(name):
    model, batches = workload(name)
    follow(name, piped(name, batches[0], LINE, 4), model, batches)


@pytest.mark.parametrize("name", ["mlp", "frozen_resnet", "transformer"])
def test_a_pipeline_with_data_parallelism(name):
    model, batches = workload(name)
    follow(name, piped(name, batches[0], SQUARE, 2), model, batches)


@pytest.mark.parametrize("make", [sharded, functools.partial(piped, micro_batches=2)])
def test_rank_0_may_generate_the_artifacts(make):
    model, batches = workload("mlp", 1)
    name = f"late.{make is sharded}"
    if fd.rank() == 0:
        generate(FOLDER / name, model, batches[0][0])
    follow(name, make(name, batches[0], LINE), model, batches)


def test_micro_batches_weigh_by_the_labels_that_count():
    model, batches = workload("mlp", 3)
    for _, labels in batches:
        labels[:7] = -100  # All of the first micro-batch, and most of the second.
    follow("mlp", piped("mlp", batches[0], SQUARE, 2), model, batches)


def test_a_summed_loss_is_summed_over_micro_batches():
    model, [(x, labels)] = workload("mlp", 1)
    trainer = fd.Trainer(piped("summed", (x, labels), SQUARE, 2), FOLDER / "summed/checkpoint")
    loss = torch.nn.functional.cross_entropy(model(x), labels, reduction="sum")
    assert_close(trainer.step(x, labels), loss)
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert_close(weights_of(trainer), dict(model.state_dict()))


def test_a_loss_that_needs_its_totals_first():
    model, [(x, labels)] = workload("mlp", 1)
    trainer = fd.Trainer(piped("root", (x, labels), SQUARE, 2), FOLDER / "root/checkpoint")
    loss = torch.nn.functional.cross_entropy(model(x), labels).sqrt()
    assert_close(trainer.step(x, labels), loss)
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert_close(weights_of(trainer), dict(model.state_dict()))


def test_flattened_labels_are_cut_with_their_rows():
    model, batches = workload("every_token", 3)
    follow("every_token", piped("every_token", batches[0], SQUARE, 2), model, batches)


def test_a_weight_that_stages_share():
    model, batches = workload("tied", 3)
    follow("tied", piped("tied", batches[0], fd.placement("cpu", [3, 0, 2]), 2), model, batches)


@pytest.mark.parametrize("name", ["resnet", "transformer"])
def test_the_least_memory_that_would_do(name):
    model, batches = workload(name, 2)
    with pytest.raises(ValueError, match="The least that would do is") as raised:
        sharded(name, batches[0], LINE, 1000)
    least = int(str(raised.value).split(" would do is ")[1].split()[0].replace(",", ""))
    follow(name, sharded(name, batches[0], LINE, least), model, batches)


def test_inputs_may_be_global_tensors_or_arrays():
    model, batches = workload("mlp", 2)
    pins = {"input": split(0), "*.weight": broadcast}
    trainer = fd.Trainer(sharded("mlp", batches[0], LINE, pins=pins), FOLDER / "mlp/checkpoint")
    pieces = [fd.to_global(each.chunk(4)[fd.rank()], LINE, split(0)) for each in batches[0]]
    x, labels = (each.numpy() for each in batches[1])
    losses = [trainer.step(*pieces), trainer.step(labels=labels, input=x)]
    assert_close(losses, eager_run(model, batches)[0])


def test_a_checkpoint_goes_from_plan_to_plan_and_to_one_process():
    model, batches = workload("transformer", 8)
    plans = [
        sharded("transformer", batches[0], LINE, pins={"*in_proj_weight": split(0)}),
        piped("transformer", batches[0], SQUARE, 2),
        sharded("transformer", batches[0], fd.placement("cpu", [3, 1, 2])),
    ]
    path, losses = FOLDER / "transformer/checkpoint", []
    for i, plan in enumerate(plans):
        trainer = fd.Trainer(plan, path)
        trainer.properties["runs"] = trainer.properties.get("runs", 0) + 1
        losses += [trainer.step(*batch) for batch in batches[2 * i : 2 * i + 2]]
        trainer.save_checkpoint(path := FOLDER / f"transformer/after_{i}")
    alone = Run(FOLDER / "transformer", path.name)
    losses += [alone.step(*batch) for batch in batches[6:]]
    assert_close(losses, eager_run(model, batches)[0])
    assert alone.state.properties["runs"] == 3


def test_dropout_is_the_same_on_replicas_and_resumes_exactly():
    _, batches = workload("tied", 4)
    pins = {"tokens": (split(0), broadcast), "embedding.weight": (broadcast, broadcast)}
    slow = fd.Costs(
        flops=1e9, memory_bandwidth=1e10, links=[FAST_LINKS.links[0], fd.Link(bandwidth=1.0)]
    )
    plan = fd.plan(
        FOLDER / "dropout", batches[0], SQUARE, pins=pins, costs=slow, time_limit=SECONDS
    )
    trainer = fd.Trainer(plan, FOLDER / "dropout/checkpoint")
    trainer.set_learning_rate(0.0)
    first = trainer.step(*batches[0])
    trainer.save_checkpoint(FOLDER / "drawn")
    second = trainer.step(*batches[0])
    assert fd.all_gather(second[None]).tolist() == [second.item()] * 4 != [first.item()] * 4
    assert fd.Trainer(plan, FOLDER / "drawn").step(*batches[0]) == second


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_backward_pass_meets_the_masks_of_its_forward_pass(is_piped):
    torch.manual_seed(0)
    batch = tuple(torch.rand(2, 8, 2, 5, 8))
    plan = piped("mixing", batch, LINE, 2) if is_piped else sharded("mixing", batch, SQUARE)
    assert "no sharding rule" not in str(plan)
    assert any("fused_attention" in plan.show_program(rank) for rank in range(4))
    trainer = fd.Trainer(plan, FOLDER / "mixing/checkpoint")
    before, loss, after = weights_of(trainer), trainer.step(*batch), weights_of(trainer)
    for name, weight in before.items():  # A linear function is its gradient times its argument.
        assert_close(((weight - after[name]) / 0.1 * weight).sum(), loss, atol=1e-3, rtol=1e-3)


def test_the_merged_trace_shows_the_schedule():
    _, batches = workload("mlp", 1)
    trainer = fd.Trainer(piped("mlp", batches[0], LINE, 4), FOLDER / "mlp/checkpoint")
    with fatwood.profiler.profile(record_ops=False) as recording:
        trainer.step(*batches[0])
    spans = [
        each.name.split() for each in trace_of(recording).slices if each.name.startswith("stage")
    ]
    assert {each[1] for each in spans} == {str(fd.rank())}
    assert (
        " ".join(phase[0] + micro for *_, phase, micro in spans)
        == [
            "f0 f1 f2 f3 b0 b1 b2 b3",
            "f0 f1 f2 b0 f3 b1 b2 b3",
            "f0 f1 b0 f2 b1 f3 b2 b3",
            "f0 b0 f1 b1 f2 b2 f3 b3",
        ][fd.rank()]
    )
    recording.export(FOLDER / f"trace.{fd.rank()}.json")


def test_every_rank_hears_of_a_mistake():
    _, [(x, labels)] = workload("mlp", 1)
    plan = piped("mlp", (x, labels), LINE, 4)
    with pytest.raises(ValueError, match="Use files that were made together"):
        fd.Trainer(plan, FOLDER / "resnet/checkpoint")
    with pytest.raises(ValueError, match="disagree"):
        fd.Trainer(
            piped("mlp", (x, labels), LINE, 2 + 2 * (fd.rank() == 1)), FOLDER / "mlp/checkpoint"
        )
    trainer = fd.Trainer(plan, FOLDER / "mlp/checkpoint")
    with pytest.raises(ValueError, match=r"rank 2 has a step .*\[8, 15\]"):
        trainer.step(x[:8] if fd.rank() == 2 else x, labels)
    with pytest.raises(ValueError, match=r"checksums .* and rank 3 has"):
        trainer.step(x.flip(0) if fd.rank() == 3 else x, labels)
    with pytest.raises(ValueError, match="dynamic_shapes"):
        trainer.step(x[:, :8], labels)
    with pytest.raises((OSError, RuntimeError), match="missing"):
        trainer.save_checkpoint(FOLDER / "missing/checkpoint")

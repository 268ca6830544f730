"""What a real job asks of a Trainer, against eager torch. Each of 4 ranks runs this file."""

import functools
import json
import os
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fatwood import distributed as fd
from fatwood.distributed.sbp import broadcast, split
from fatwood.training import api
from tests.distributed import workloads
from tests.distributed.workloads import FAST_LINKS, padded

fd.init(timeout=120)
FOLDER = Path(os.environ["FOLDER"])
START = FOLDER / "speaker/checkpoint"
LINE, SQUARE = fd.placement("cpu", range(4)), fd.placement("cpu", [[0, 1], [2, 3]])
PINS = {
    "rows": (LINE, {"tokens": split(0), "*.weight": broadcast}),
    "heads": (LINE, {"qkv.weight": split(0), "embedding.weight": split(1)}),
    "both": (SQUARE, {"tokens": (split(0), split(1)), "mlp.0.weight": (split(1), split(0))}),
    "three": (fd.placement("cpu", [3, 1, 2]), {"mlp.*.weight": split(0)}),
}


@functools.cache
def planned(name, artifacts="speaker"):
    if name == "stages":
        return fd.pipeline(FOLDER / artifacts, [padded(8, 7)], SQUARE, 2, costs=FAST_LINKS)
    placement, pins = PINS[name]
    return fd.plan(
        FOLDER / artifacts, [padded(8, 7)], placement, pins=pins, costs=FAST_LINKS, time_limit=0.3
    )


def stored(path):
    return api.CheckpointState.load_checkpoint(path).state_dict()


@pytest.mark.parametrize("name", [*PINS, "stages"])
def test_batches_of_any_size_with_accumulation_a_schedule_and_evaluation(name):
    trainer, model = fd.Trainer(planned(name), START), workloads.speaker()
    optimizer = workloads.speakers_optimizer(model)
    ours = api.ConstantLRScheduler(trainer, 2, workloads.SETTINGS["lr"])
    theirs = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 2, 1))
    for shapes in [(8, 7)], [(5, 3), (9, 12), (1, 2)], [(1, 9)], [(3, 4), (2, 5)]:
        for index, shape in enumerate(shapes, 1):
            expected = model.train()(padded(*shape))
            expected["loss"].backward()
            call = trainer.step if index == len(shapes) else trainer.accumulate
            assert_close(call(padded(*shape)), tuple(expected.values()))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for each in optimizer.step, optimizer.zero_grad, theirs.step, ours.step:
            each()
        held_out = padded(shape[1], shape[0] + 1)
        assert_close(trainer.evaluate(held_out), tuple(model.eval()(held_out).values()))
    trainer.save_checkpoint(FOLDER / name)
    assert_close(stored(FOLDER / name), dict(model.state_dict()))


def test_each_rank_gives_its_own_rows_of_a_short_batch():
    tokens = padded(3, 5)
    pieces = fd.to_global(tokens.tensor_split(4)[fd.rank()], LINE, split(0))
    loss, *_ = fd.Trainer(planned("rows"), START).step(pieces)
    assert_close(loss, workloads.speaker()(tokens)["loss"])


def test_batch_norm_counts_the_rows_of_each_batch():
    model, [(x, labels)] = workloads.workload("resnet", 1)
    pins = {"input": split(0), "*.weight": broadcast}
    plan = fd.plan(FOLDER / "resnet", (x, labels), LINE, pins=pins, time_limit=0.3)
    trainer = fd.Trainer(plan, FOLDER / "resnet/checkpoint")
    batches = [(x[:rows], labels[:rows]) for rows in (7, 16, 2)]
    losses, model = workloads.eager_run(model, batches)
    assert_close([trainer.step(*batch) for batch in batches], losses)
    expected = nn.functional.cross_entropy(model.eval()(x[:5]), labels[:5])
    assert_close(trainer.evaluate(x[:5], labels[:5]), expected)


def test_a_sharded_checkpoint_goes_from_plan_to_plan_and_joins():
    path, model = FOLDER / "passed", workloads.speaker()
    optimizer = workloads.speakers_optimizer(model)
    for step, name in enumerate(["heads", "both", "stages", "three", "rows"]):
        trainer = fd.Trainer(planned(name), START, resume=path)
        assert (trainer.steps, trainer.properties.get("runs", 0)) == (step, step)
        optimizer.zero_grad()
        (loss := model(padded(6, 4 + step))["loss"]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        assert_close(trainer.step(padded(6, 4 + step))[0], loss)
        trainer.properties["runs"] = step + 1
        trainer.save_checkpoint(path, sharded=True)
    trainer.save_checkpoint(FOLDER / "collected")
    fd.join_checkpoint(path, joined := FOLDER / f"joined.{fd.rank()}")
    assert joined.read_bytes() == (FOLDER / "collected").read_bytes()
    assert_close(stored(joined), dict(model.state_dict()))
    sizes = [part.stat().st_size for part in path.glob("part-*")]
    assert len(sizes) == 4
    assert max(sizes) < joined.stat().st_size / 3  # Though each rank has every weight.


@pytest.mark.parametrize("name", ["heads", "stages"])
def test_a_model_on_the_meta_device_takes_pretrained_weights(name):
    plan, start = planned(name, "on_meta"), FOLDER / "on_meta/checkpoint"
    with pytest.raises(ValueError, match=r"no values for .* `pretrained`"):
        fd.Trainer(plan, start)
    with pytest.raises(ValueError, match=r"no tensor `embedding.weight`.* `rename`"):
        fd.Trainer(plan, start, pretrained=FOLDER / "pretrained")
    options = {"pretrained": FOLDER / "pretrained", "rename": "lm.{}".format}
    trainer, plain = fd.Trainer(plan, start, **options), fd.Trainer(planned(name), START)
    assert_close(trainer.step(padded(4, 6)), plain.step(padded(4, 6)))
    trainer.save_checkpoint(saved := FOLDER / f"tuned.{name}", sharded=True)
    resumed = fd.Trainer(plan, start, **options, resume=saved)
    assert_close(resumed.step(padded(5, 5)), plain.step(padded(5, 5)))


def test_every_rank_hears_of_damage_that_one_finds():
    path = FOLDER / "damaged"
    fd.Trainer(planned("heads"), START).save_checkpoint(path, sharded=True)
    if fd.rank() == 0:
        tensors = json.loads((path / "checkpoint.json").read_text())["content"]["tensors"]
        (path / tensors["qkv.weight"]["pieces"][2]["file"]).unlink()
    with pytest.raises(ValueError, match="Copy the whole folder"):
        fd.Trainer(planned("heads"), path)

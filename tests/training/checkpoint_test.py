"""Checkpoint files, and artifacts that do not belong together."""

import math
import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fatwood
from fatwood.training import api, artifacts
from tests import models
from tests.stored import Stored, mutate
from tests.training.runs import Run, start

BATCH = (torch.linspace(-1, 1, 12).view(4, 3), torch.tensor([0, 1, 1, 0]))
FILES = ["checkpoint", "training_model.fw", "eval_model.fw", "optimizer_model.fw"]
load = api.CheckpointState.load_checkpoint


def make_model(width=4):
    return torch.nn.Sequential(models.mlp(3, width, 2), torch.nn.BatchNorm1d(2))


@pytest.fixture
def run(tmp_path):
    run = start(tmp_path, make_model(), BATCH[0], optimizer=artifacts.AdamW(max_grad_norm=1))
    run.step(*BATCH)
    run.module(*BATCH)
    run.state.properties["epoch"] = 1
    return run


def test_safetensors_loads_the_weights_into_the_model(run):
    model = make_model()
    model.load_state_dict(safetensors.torch.load_file(run.save("weights", False)))
    run.assert_weights(model, atol=0, rtol=0)
    everything = safetensors.torch.load_file(run.save("everything"))
    assert {"gradient/1.bias", "optimizer/exp_avg/1.bias"} <= everything.keys()


def test_properties_keep_their_types_and_values(run):
    values = {"": 'é"\n\0', "min": -(2**63), "one": 1.0, "inf": math.inf, "tiny": 5e-324, "ü": 0.1}
    for name, value in values.items():
        run.state.properties[name] = value
    del run.state.properties["epoch"]
    found = dict(load(run.save("saved", False)).properties)
    assert {k: repr(v) for k, v in found.items()} == {k: repr(v) for k, v in values.items()}
    for value in ([1], None, 2**63):
        with pytest.raises((TypeError, ValueError), match="bad"):
            run.state.properties["bad"] = value


def test_damage_is_refused(run, tmp_path):
    data, rng = run.save("saved").read_bytes(), random.Random(0)
    for _ in range(3000):
        damaged, place = bytearray(data), rng.randrange(len(data))
        damaged[place] ^= 1 << rng.randrange(8)
        (tmp_path / "bad").write_bytes(rng.choice([damaged, data[:place]]))
        with pytest.raises(fatwood.FormatError, match="Cannot load"):
            load(tmp_path / "bad")


@pytest.mark.parametrize("name", FILES)
def test_wrong_contents_with_a_right_checksum_raise_or_run(run, name, tmp_path):
    run.save("checkpoint")
    sound, rng, refused = shutil.copy(tmp_path / name, tmp_path / "sound"), random.Random(0), 0
    for _ in range(300):
        stored = Stored(sound)
        mutate(stored.content, rng)
        stored.write(tmp_path / name)
        try:
            Run(tmp_path).module.export_model_for_inferencing(tmp_path / "exported")
        except ValueError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("name", FILES)
def test_files_of_another_model_or_kind_are_refused(run, name, tmp_path):
    start(tmp_path / "other", make_model(width=5), BATCH[0])
    for wrong in [tmp_path / "other" / name, *(tmp_path / f for f in FILES if f != name)]:
        shutil.copy(wrong, tmp_path / name)
        with pytest.raises(fatwood.FormatError, match=r"made together|is needed here"):
            Run(tmp_path)


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    return child


def test_a_full_disk_leaves_the_last_checkpoint(run, tmp_path):
    path = run.save("saved", False)
    before, files = path.read_bytes(), set(tmp_path.iterdir())

    def save():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 100,) * 2)
        with pytest.raises(OSError, match="saved"):
            run.save("saved")

    child = in_child(save)
    child.join()
    assert child.exitcode == 0
    assert path.read_bytes() == before
    assert set(tmp_path.iterdir()) == files


def test_a_kill_leaves_a_whole_checkpoint(run):
    run.state.properties["padding"] = "x" * 200_000
    path, rng = run.save("saved"), random.Random(0)

    def save_for_ever():
        for run.state.properties["epoch"] in range(2, 10**9):
            run.save("saved")

    for _ in range(20):
        first, child = path.stat().st_mtime_ns, in_child(save_for_ever)
        while path.stat().st_mtime_ns == first and child.is_alive():
            time.sleep(0.001)
        time.sleep(rng.random() / 100)
        os.kill(child.pid, signal.SIGKILL)
        child.join()
        assert load(path).properties["epoch"] >= 2


def test_the_files_of_version_1_still_train():
    """They hold make_model() after one step on BATCH, and the gradients of a second."""
    folder = Path(__file__).with_name("version_1")
    run, model = Run(folder), make_model()
    assert dict(run.state.properties) == {"epoch": 1, "note": "é", "score": 0.5}
    model.load_state_dict(run.state.state_dict())
    torch.testing.assert_close(fatwood.load(folder / "model.fw")(BATCH[0]), model.eval()(BATCH[0]))

    tensors = safetensors.torch.load_file(folder / "checkpoint")
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-6, weight_decay=0)
    for name, parameter in model.named_parameters():
        parameter.grad = tensors[f"gradient/{name}"]
        moments = {kind: tensors[f"optimizer/{kind}/{name}"] for kind in ("exp_avg", "exp_avg_sq")}
        optimizer.state[parameter] = {"step": torch.tensor(1.0), **moments}
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    run.optimizer.step()
    run.assert_weights(model)
    loss = torch.nn.functional.cross_entropy(model.train()(BATCH[0]), BATCH[1])
    torch.testing.assert_close(run.step(*BATCH), loss.detach())

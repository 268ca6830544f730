"""Sharded checkpoints and pretrained files, in one process."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

import fatwood
from fatwood import distributed as fd
from fatwood.distributed._checkpoints import pieces
from fatwood.training import api
from tests import models
from tests.distributed import workloads
from tests.training.runs import Run

ALONE = fd.placement("cpu", [0])
BATCH = torch.arange(12.0).view(4, 3), torch.tensor([0, 1, 1, 0])
# Two ranks saved it, before any step. `weight` counts up from 0, and is split by columns.
VERSION_1 = Path(__file__).with_name("version_1") / "sharded"


def random_piece(rng, shape):
    """Its indices, and a function that cuts it from the whole."""
    factored = [rng.choice([(a, n // a) for a in range(1, n + 1) if n % a == 0]) for n in shape]
    finer = [size for own in factored for size in own]
    box = [sorted(rng.sample(range(size + 1), 2)) for size in finer]
    indices = pieces.indices_of(factored, box)
    slices, sizes = tuple(slice(*run) for run in box), [len(each) for each in indices]
    return indices, lambda whole: whole.view(finer)[slices].reshape(sizes).contiguous()


@pytest.mark.parametrize("seed", range(100))
def test_a_piece_gets_just_what_it_shares_with_another(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 4, 6, 12]) for _ in range(seed % 4)]
    whole = torch.arange(1, 1 + torch.Size(shape).numel()).view(shape)
    (wanted, cut_wanted), (held, cut_held) = random_piece(rng, shape), random_piece(rng, shape)
    target, expected = torch.zeros_like(cut_wanted(whole)), cut_wanted(whole)
    pieces.Overlap(wanted, held).copy(target, pieces.as_words(cut_held(whole)))
    assert_close(target, expected * torch.isin(expected, cut_held(whole)))


def on_meta(folder):
    with torch.device("meta"):
        model = nn.Linear(3, 2)
    return fd.plan(workloads.generate(folder, model, BATCH[0]), BATCH, ALONE)


def test_pretrained_weights_are_converted_and_checked(tmp_path):
    plan, path, model = on_meta(tmp_path), tmp_path / "model.safetensors", nn.Linear(3, 2)
    save_file(dict(model.bfloat16().state_dict()), path)
    trainer = fd.Trainer(plan, tmp_path / "checkpoint", pretrained=tmp_path)
    expected = nn.functional.cross_entropy(model.float()(BATCH[0]), BATCH[1])
    assert_close(trainer.evaluate(*BATCH), expected)

    whole = path.read_bytes()
    for damaged in whole[:-1], whole[:20], b"", whole.replace(b"[2,3]", b"[3,3]"):
        path.write_bytes(damaged)
        with pytest.raises(fatwood.FormatError, match="download it again"):
            fd.Trainer(plan, tmp_path / "checkpoint", pretrained=path)
    save_file(dict(nn.Linear(2, 3).state_dict()), path)
    with pytest.raises(ValueError, match=r"has float32\[3, 2\], and the plan has float32\[2, 3\]"):
        fd.Trainer(plan, tmp_path / "checkpoint", pretrained=path)
    with pytest.raises(fatwood.FormatError, match="meta device"):
        api.CheckpointState.load_checkpoint(tmp_path / "checkpoint")


def test_what_no_file_would_give_values_is_refused(tmp_path):
    with pytest.raises(ValueError, match="`waves` is on the meta device"):
        workloads.generate(tmp_path, workloads.Speaker().to("meta"), workloads.padded(2, 3))
    with pytest.raises(ValueError, match="separate_base=False"):
        workloads.generate(tmp_path, nn.Linear(3, 2, device="meta"), BATCH[0], separate_base=True)


def test_an_adapter_trains_and_keeps_to_its_base(tmp_path):
    def make(name):
        model = models.mlp(3, 5, 2)
        model[0].requires_grad_(False)
        return model, workloads.generate(tmp_path / name, model, BATCH[0], separate_base=True)

    (model, folder), (_, other) = make("own"), make("other")
    plan = fd.plan(folder, BATCH, ALONE)
    trainer = fd.Trainer(plan, folder / "checkpoint")
    assert_close(
        [trainer.step(*BATCH) for _ in range(3)], workloads.eager_run(model, [BATCH] * 3)[0]
    )
    with pytest.raises(fatwood.FormatError, match="other frozen weights"):
        fd.Trainer(plan, other / "checkpoint")


@pytest.mark.parametrize("options", [{"quantize": "int8"}, {"portable": True}])
def test_quantised_and_portable_artifacts_follow_one_process(options, tmp_path):
    torch.manual_seed(0)
    model, batch = models.mlp(64, 64, 2), (torch.randn(4, 64), BATCH[1])
    model[0].requires_grad_(False)
    alone = Run(workloads.generate(tmp_path, model, batch[0], **options))
    trainer = fd.Trainer(fd.plan(tmp_path, batch, ALONE), tmp_path / "checkpoint")
    for rows in 4, 3:
        own = [each[:rows] for each in batch]
        assert_close(trainer.step(*own), alone.step(*own), atol=1e-3, rtol=0)


def test_version_1_opens(tmp_path):
    fd.join_checkpoint(VERSION_1, tmp_path / "joined")
    state = api.CheckpointState.load_checkpoint(tmp_path / "joined")
    assert_close(
        state.state_dict(), {"weight": torch.arange(6.0).view(2, 3), "bias": torch.ones(2)}
    )
    assert state.properties["epoch"] == 3
    with pytest.raises(fatwood.FormatError, match="join_checkpoint"):
        api.CheckpointState.load_checkpoint(VERSION_1)


def flip_last_byte(folder):
    part = min(folder.glob("part-*"))
    part.write_bytes(part.read_bytes()[:-1] + b"?")


def edit_index(folder, old, new):
    (index := folder / "checkpoint.json").write_text(index.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_last_byte, "is damaged in part-"),
        (lambda folder: min(folder.glob("part-*")).unlink(), "Copy the whole folder"),
        (lambda folder: (folder / "checkpoint.json").unlink(), "no save to it has finished"),
        (lambda folder: edit_index(folder, '"epoch": 3', '"epoch": 4'), "is damaged"),
        (lambda folder: edit_index(folder, "{", "["), "is damaged"),
        (lambda folder: edit_index(folder, '"version": 1', '"version": 2'), "Upgrade Fatwood"),
    ],
)
def test_damage_is_named_and_nothing_is_written(damage, message, tmp_path):
    damage(shutil.copytree(VERSION_1, tmp_path / "saved"))
    with pytest.raises(fatwood.FormatError, match=message):
        fd.join_checkpoint(tmp_path / "saved", tmp_path / "joined")
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_an_index_may_be_saved_again_by_an_editor(tmp_path):
    index = shutil.copytree(VERSION_1, tmp_path / "saved") / "checkpoint.json"
    text = json.dumps(json.loads(index.read_text()), indent=2, sort_keys=True)
    index.write_text(text, "utf-8-sig", newline="\r\n")
    for name, folder in ("edited", index.parent), ("plain", VERSION_1):
        fd.join_checkpoint(folder, tmp_path / name)
    assert (tmp_path / "edited").read_bytes() == (tmp_path / "plain").read_bytes()


def test_a_save_loses_nothing(tmp_path):
    plan = fd.plan(workloads.generate(tmp_path, nn.Linear(3, 2), BATCH[0]), BATCH, ALONE)
    trainer, folder = fd.Trainer(plan, tmp_path / "checkpoint"), tmp_path / "saved"
    with pytest.raises(FileExistsError, match="is a file"):
        trainer.save_checkpoint(tmp_path / "checkpoint", sharded=True)
    folder.mkdir()
    (folder / "checkpoint.json").write_text("{}")
    with pytest.raises(fatwood.FormatError, match="not Fatwood's"):
        trainer.save_checkpoint(folder, sharded=True)
    (folder / "checkpoint.json").rename(folder / "notes")
    trainer.save_checkpoint(folder, sharded=True)
    assert (folder / "notes").read_text() == "{}"
    trainer.accumulate(*BATCH)
    with pytest.raises(RuntimeError, match="accumulated gradients"):
        trainer.save_checkpoint(folder, sharded=True)

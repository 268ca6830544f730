"""Real ranks on gloo: forked, under torchrun and under mpirun."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import fatwood
from fatwood.training import artifacts
from tests.distributed import launch, workloads

HERE = Path(__file__).parent


def test_collectives_and_global_tensors(tmp_path):
    launch.on_each_rank(tmp_path, HERE / "tensors_on_ranks.py")


def test_plans_and_pipelines(tmp_path):
    for name in workloads.WORKLOADS:
        model, batches = workloads.workload(name, 1)
        workloads.generate(tmp_path / name, model, batches[0][0])
    _, [(tokens, _)] = workloads.workload("tied", 1)
    workloads.generate(tmp_path / "dropout", workloads.Tied(0.5), tokens)
    model, [(x, labels)] = workloads.workload("mlp", 1)
    summed = {"loss": nn.CrossEntropyLoss(reduction="sum"), "optimizer": artifacts.SGD(lr=0.1)}
    workloads.generate(tmp_path / "summed", model, x, example_targets=labels, **summed)
    root = summed | {"loss": lambda y, labels: nn.functional.cross_entropy(y, labels).sqrt()}
    workloads.generate(tmp_path / "root", model, x, example_targets=labels, **root)
    x, linear = torch.ones(8, 2, 5, 8), summed | {"loss": lambda y, seed: (y * seed).sum()}
    workloads.generate(tmp_path / "mixing", workloads.Mixing(), x, example_targets=x, **linear)
    launch.on_each_rank(tmp_path, HERE / "training_on_ranks.py")

    fatwood.profiler.merge(sorted(tmp_path.glob("trace.?.json")), tmp_path / "merged.json")
    events = json.loads((tmp_path / "merged.json").read_text())["traceEvents"]
    starts = {each["name"]: each["ts"] for each in events if each["name"].startswith("stage")}
    for micro in range(4):
        way = [f"stage {s} forward {micro}" for s in "0123"]
        way += [f"stage {s} backward {micro}" for s in "3210"]
        assert sorted(way, key=starts.get) == way


def test_what_a_real_job_needs(tmp_path):
    workloads.generate_speaker(tmp_path / "speaker")
    workloads.generate_speaker(tmp_path / "on_meta", "meta")
    model, [(x, _)] = workloads.workload("resnet", 1)
    workloads.generate(tmp_path / "resnet", model, x)

    # Of two tied weights, the files have the second. They are in two parts, with an index.
    weights = {f"lm.{name}": x for name, x in workloads.speaker().state_dict().items()}
    del weights["lm.embedding.weight"]
    files = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(weights)}
    (folder := tmp_path / "pretrained").mkdir()
    for file in set(files.values()):
        save_file({name: x for name, x in weights.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    launch.on_each_rank(tmp_path, HERE / "jobs_on_ranks.py")


def test_plans_that_overlap_recompute_and_combine(tmp_path):
    workloads.generate_speaker(tmp_path / "speaker")
    model, [(x, _)] = workloads.workload("transformer", 1)
    workloads.generate(tmp_path / "transformer", model, x)
    model, [(x, _)] = workloads.workload("mlp", 1)
    workloads.generate(
        tmp_path / "momentum", model, x, optimizer=artifacts.SGD(lr=0.1, momentum=0.9)
    )
    for name, make in {"classes": workloads.with_many_classes, "deep": workloads.deep}.items():
        model, (x, _) = make()
        workloads.generate(tmp_path / name, model, x)
    launch.on_each_rank(tmp_path, HERE / "combined_on_ranks.py", 8)


# Each attempt but the last has a rank that is killed, at some point of a save.
RESTARTED = """
import os, signal, sys, torch
from pathlib import Path
from fatwood import _C, distributed as fd

folder, attempt = Path(sys.argv[1]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
batches, expected = torch.load(folder / "run.pt")
plan = fd.pipeline(folder, batches[0], fd.placement("cpu", [0, 1]), 2)
trainer = fd.Trainer(plan, folder / "checkpoint", resume=folder / "saved")
assert trainer.steps == [0, 0, 1, 3][attempt]
victim, owner, name, step = [
    (0, _C, "write_file", 1),  # The first save has its parts, and no index.
    (1, _C, "write_safetensors", 2),  # A later one has only the other rank's part.
    (0, Path, "unlink", 3),  # One has its index, and the old parts are still there.
    (None, None, None, None),
][attempt]
while trainer.steps < len(batches):
    loss = expected[trainer.steps]
    torch.testing.assert_close(trainer.step(*batches[trainer.steps]), loss)
    if (fd.rank(), trainer.steps) == (victim, step):
        setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    trainer.save_checkpoint(folder / "saved", sharded=True)
assert attempt == 3
"""


def test_torchrun_restarts_a_job_that_is_killed_in_its_saves(tmp_path):
    model, batches = workloads.workload("mlp", 4)
    workloads.generate(tmp_path, model, batches[0][0])
    torch.save((batches, workloads.eager_run(model, batches)[0]), tmp_path / "run.pt")
    (tmp_path / "script.py").write_text(RESTARTED)
    launch.torchrun(tmp_path, "--max-restarts=3", tmp_path / "script.py", tmp_path, ranks=2)
    assert len(list((tmp_path / "saved").iterdir())) == 3


UNDER_A_LAUNCHER = """
import sys, torch
from fatwood import distributed as fd

batches, expected = torch.load(sys.argv[1] + "/run.pt")
plan = fd.pipeline(sys.argv[1], batches[0], fd.placement("cpu", [0, 1]), 2)
trainer = fd.Trainer(plan, sys.argv[1] + "/checkpoint")
torch.testing.assert_close([trainer.step(*batch) for batch in batches], expected)
"""


@pytest.fixture
def script_and_folder(tmp_path):
    model, batches = workloads.workload("mlp")
    workloads.generate(tmp_path, model, batches[0][0])
    torch.save((batches, workloads.eager_run(model, batches)[0]), tmp_path / "run.pt")
    (tmp_path / "script.py").write_text(UNDER_A_LAUNCHER)
    return tmp_path / "script.py", tmp_path


def test_mpirun(script_and_folder):
    mpirun = [Path(os.environ["MPI"], "bin/mpirun").absolute(), "-launcher", "fork", "-n", "2"]
    mpirun += ["-localhost", "127.0.0.1", "-hosts", "127.0.0.1"]
    launch.run([*mpirun, sys.executable, *script_and_folder], launch.environment())


BOXING = """
pieces = fd.to_global(torch.ones(3, 3), fd.placement("cpu", range(3)), fd.sbp.split(0))
if fd.rank() == 1:
    fail()
pieces.to_global(sbp=fd.sbp.split(1))
"""
PIPELINE = """
batch = torch.ones(4, 15).double(), torch.ones(4).long()
plan = fd.pipeline(sys.argv[1], batch, fd.placement("cpu", range(3)), 2)
trainer = fd.Trainer(plan, sys.argv[1] + "/checkpoint")
trainer.step(*batch)
if fd.rank() == 1:
    trainer._training[1].run = fail
trainer.step(*batch)
"""
PRELUDE = """
import os, sys, time, torch
from fatwood import distributed as fd

fd.init(timeout={})
fail = lambda *_: {}
"""


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(PRELUDE.format(60, "os._exit(9)") + BOXING, id="dies"),
        pytest.param(PRELUDE.format(4, "time.sleep(600)") + BOXING, id="stalls"),
        pytest.param(PRELUDE.format(60, "os._exit(9)") + PIPELINE, id="dies in a pipeline"),
    ],
)
def test_a_failed_rank_ends_the_others(script, tmp_path):
    """No launcher is there to end them."""
    model, [(x, _)] = workloads.workload("mlp", 1)
    workloads.generate(tmp_path, model, x)
    for code, errors in launch.forked(tmp_path, script, 3, awaited=[0, 2]):
        assert "A rank may have ended" in errors
        assert code == 1

"""Real ranks on gloo: forked, under torchrun and under mpirun."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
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


def test_torchrun(script_and_folder, tmp_path):
    launch.torchrun(tmp_path, *script_and_folder, ranks=2)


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
    plan._run = fail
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

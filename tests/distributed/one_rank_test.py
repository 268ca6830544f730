"""A job of one rank, which needs no launcher. With a GPU, it is what goes through NCCL."""

import functools
import subprocess
import sys

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from fatwood import distributed as fd
from fatwood.training import artifacts
from tests import models
from tests.devices import on_each_device
from tests.distributed import workloads


@on_each_device
@pytest.mark.parametrize(
    "collective",
    [
        fd.all_reduce,
        fd.all_gather,
        fd.reduce_scatter,
        fd.all_to_all,
        functools.partial(fd.broadcast, source=0),
    ],
)
def test_a_collective_gives_a_copy(collective, device):
    x = torch.randn(3, 2, device=device).t().requires_grad_()
    result = collective(x)
    assert_close(result, x)
    assert result.data_ptr() != x.data_ptr()
    assert_close(torch.autograd.grad(result.sin().sum(), x)[0], x.cos())


@on_each_device
def test_a_global_tensor_moves_between_types_of_device(device):
    x = torch.randn(3, 2, requires_grad=True)
    tensor = fd.to_global(x, fd.placement("cpu", [0]), fd.sbp.split(0))
    tensor = tensor.to_global(fd.placement(device, [0]), fd.sbp.split(1))
    assert_close(tensor.sin().to_local(), x.sin().to(device))
    assert_close(torch.autograd.grad(tensor.sin().sum(), x)[0], x.cos())


@on_each_device
@pytest.mark.parametrize("is_pipeline", [False, True])
@pytest.mark.parametrize("name", ["resnet", "transformer"])
def test_training_follows_torch(name, is_pipeline, device, tmp_path):
    parts = 1 if name == "resnet" else 4  # Its batch norm needs the whole batch.
    make = functools.partial(fd.pipeline, micro_batches=parts) if is_pipeline else fd.plan
    model, batches = workloads.workload(name, 3)
    ours = artifacts.SGD(lr=0.1, momentum=0.9)
    workloads.generate(tmp_path, model, batches[0][0], optimizer=ours)
    plan = make(tmp_path, batches[0], fd.placement(device, [0]))
    trainer = fd.Trainer(plan, tmp_path / "checkpoint")
    theirs = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    for x, labels in batches:
        theirs.zero_grad()
        (loss := functional.cross_entropy(model(x), labels)).backward()
        theirs.step()
        assert_close(trainer.step(x, labels), loss.to(device))


@pytest.mark.parametrize("is_pipeline", [False, True])
def test_a_step_that_recomputes_and_stores_no_logits(is_pipeline, tmp_path):
    torch.manual_seed(0)
    model, batch = models.mlp(*[16] * 6, 2048), (torch.randn(512, 16), torch.arange(512))
    with pytest.raises(ValueError, match="least memory_limit") as raised:
        workloads.generate(tmp_path, model, batch[0], memory_limit=1)
    least = next(int(word) for word in str(raised.value).split() if word.isdigit())
    workloads.generate(tmp_path, model, batch[0], memory_limit=least)
    make = functools.partial(fd.pipeline, micro_batches=2) if is_pipeline else fd.plan
    trainer = fd.Trainer(make(tmp_path, batch, fd.placement("cpu", [0])), tmp_path / "checkpoint")
    for loss in workloads.eager_run(model, [batch] * 3)[0]:
        assert_close(trainer.step(*batch), loss)


LEAVES = """
import atexit, pathlib

def gloo_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    return sum("pt_gloo" in name for name in names)

atexit.register(lambda: print(gloo_threads()))
import torch
from fatwood import distributed as fd

fd.all_reduce(torch.ones(2))
print(gloo_threads() > 0)
"""


def test_no_thread_of_a_group_outlives_python():
    """One that did could abort the process, by asking for the GIL."""
    assert subprocess.check_output([sys.executable, "-c", LEAVES]).split() == [b"True", b"0"]

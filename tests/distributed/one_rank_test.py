"""A job of one rank, which needs no launcher. With a GPU, it is what goes through NCCL."""

import functools

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from fatwood import distributed as fd
from fatwood.training import artifacts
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
    make = functools.partial(fd.pipeline, micro_batches=1) if is_pipeline else fd.plan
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


@pytest.mark.parametrize(
    ("loss", "reduction"),
    [
        (lambda y, t: functional.cross_entropy(y, t).float(), None),
        (lambda y, t: (y[:, 0] - t).abs().mean() + y.square().mean(), None),
        (lambda y, t: (y[:, 0] - t).abs().sum(), "sum"),
        (lambda y, t: (y[:, 0] - t).abs().sum() / y.shape[0], "mean"),
    ],
)
def test_micro_batches_give_the_loss_of_the_whole(loss, reduction, tmp_path):
    model, [(x, labels)] = workloads.workload("mlp", 1)
    labels[:5] = -100
    workloads.generate(tmp_path, model, x, loss=loss, example_targets=labels)
    plan = fd.pipeline(tmp_path, (x, labels), fd.placement("cpu", [0]), 4, reduction=reduction)
    assert_close(fd.Trainer(plan, tmp_path / "checkpoint").step(x, labels), loss(model(x), labels))

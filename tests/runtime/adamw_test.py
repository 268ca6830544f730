"""The fused step against torch.optim.AdamW, on the CPU and on any GPU."""

import copy
import random

import pytest
import torch

import fatwood
from tests.devices import on_each_device


def pair(tensors, **options):
    ours, theirs = ([t.clone().requires_grad_() for t in tensors] for _ in range(2))
    return fatwood.optim.AdamW(ours, **options), torch.optim.AdamW(theirs, foreach=False, **options)


def params(optimizer):
    return optimizer.param_groups[0]["params"]


def step_both(ours, theirs, make_grad=torch.randn_like):
    for mine, reference in zip(params(ours), params(theirs), strict=True):
        mine.grad = make_grad(mine)
        reference.grad = None if mine.grad is None else mine.grad.to(reference.dtype).clone()
    ours.step()
    theirs.step()


def assert_same(ours, theirs):
    torch.testing.assert_close(params(ours), params(theirs), equal_nan=True)
    states = (optimizer.state_dict()["state"] for optimizer in (ours, theirs))
    torch.testing.assert_close(*states, equal_nan=True)


@on_each_device
@pytest.mark.parametrize("seed", range(25))
def test_random_settings(device, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shapes = [(), (0,), (1,), (7, 3), (4097,), (2, 3, 4, 5), (40_001,)]
    dtypes = [torch.float32, torch.float64, torch.complex64]
    tensors = [
        torch.randn(rng.choice(shapes), dtype=rng.choice(dtypes), device=device)
        for _ in range(rng.choice([1, 5, 60]))
    ]
    ours, theirs = pair(
        tensors,
        lr=rng.choice([0.0, 1e-3, 0.1]),
        betas=(rng.choice([0.0, 0.3, 0.9]), rng.choice([0.5, 0.999])),
        eps=rng.choice([1e-8, 1e-3]),
        weight_decay=rng.choice([0.0, 0.1]),
        amsgrad=rng.random() < 0.5,
        maximize=rng.random() < 0.5,
    )
    for _ in range(4):
        step_both(ours, theirs, lambda p: torch.randn_like(p) if rng.random() < 0.8 else None)
    assert_same(ours, theirs)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision_is_float32_rounded_once(device, dtype):
    torch.manual_seed(0)
    start = torch.randn(5000, device=device).to(dtype)
    ours = fatwood.optim.AdamW([start.clone().requires_grad_()], lr=0.1)
    theirs = torch.optim.AdamW([start.float().requires_grad_()], lr=0.1)
    step_both(ours, theirs)
    torch.testing.assert_close(params(ours)[0], params(theirs)[0].to(dtype))


@on_each_device
def test_layouts(device):
    torch.manual_seed(0)
    base = torch.randn(6, 8, device=device)
    tensors = [
        base.t(),
        torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last),
    ]
    ours, theirs = pair([*tensors, base[:, ::2]], lr=0.1)
    untouched = base.clone()
    params(ours)[2].data = base[:, ::2]
    for _ in range(2):
        step_both(ours, theirs, lambda p: torch.randn(p.shape, device=device))
    assert_same(ours, theirs)
    assert torch.equal(base[:, 1::2], untouched[:, 1::2])


@on_each_device
def test_nan_and_infinity(device):
    ours, theirs = pair([torch.ones(4, device=device)], amsgrad=True)
    special = torch.tensor([float("nan"), float("inf"), 0.0, 1.0], device=device)
    step_both(ours, theirs, lambda _: special.clone())
    torch.testing.assert_close(params(ours), params(theirs), equal_nan=True)


@on_each_device
def test_state_moves_between_the_two_optimizers(device):
    ours, theirs = pair([torch.randn(9, device=device)], lr=0.1, amsgrad=True)
    step_both(ours, theirs)
    mine, reference = copy.deepcopy((ours.state_dict(), theirs.state_dict()))
    ours.load_state_dict(reference)
    theirs.load_state_dict(mine)
    step_both(ours, theirs)
    assert_same(ours, theirs)


def test_scheduler_and_closure():
    ours, theirs = pair([torch.randn(3)], lr=0.1)
    for optimizer in (ours, theirs):
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.5, total_steps=5)

        def closure(optimizer=optimizer):
            optimizer.zero_grad()
            loss = params(optimizer)[0].square().sum()
            loss.backward()
            return loss

        for _ in range(4):
            assert optimizer.step(closure) > 0
            scheduler.step()
    assert_same(ours, theirs)


def test_the_native_operator_runs():
    ours, theirs = pair([torch.randn(3)])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step_both(ours, theirs)
    assert "fatwood::adamw_step_" in {event.name for event in profile.events()}


def test_autograd_sees_the_change():
    ours, theirs = pair([torch.randn(3)])
    loss = params(ours)[0].square().sum()
    step_both(ours, theirs)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"grads": [torch.ones(2)]}, ValueError, "grads has 1 tensors"),
        ({"grads": [torch.ones(2), torch.ones(3)]}, ValueError, r"grads\[1\] is float\[3\]"),
        ({"exp_avgs": [torch.zeros(2), torch.zeros(2).double()]}, ValueError, "is double"),
        ({"exp_avgs": [torch.zeros(2), torch.zeros(1).expand(2)]}, ValueError, "share memory"),
        ({"steps": [1, 0]}, ValueError, "count from 1"),
        ({"lr": float("nan")}, ValueError, "lr is nan"),
        ({"betas": (0.9, 1.0)}, ValueError, "below 1"),
    ],
)
def test_bad_arguments_change_nothing(change, error, message):
    arguments = {
        name: [torch.ones(2), torch.ones(2)]
        for name in ("params", "grads", "exp_avgs", "exp_avg_sqs")
    }
    with pytest.raises(error, match=message):
        fatwood.training.adamw_step(**{**arguments, "steps": [1, 1], **change})
    assert all(param.eq(1).all() for param in arguments["params"])


def test_unsupported_tensors_are_named():
    integers = [torch.ones(2, dtype=torch.int64)]
    with pytest.raises(TypeError, match="has type int64"):
        fatwood.training.adamw_step(integers, integers, integers, integers, [1])
    ours, _ = pair([torch.ones(2)])
    params(ours)[0].grad = torch.ones(2).to_sparse()
    with pytest.raises(RuntimeError, match="SparseAdam"):
        ours.step()

"""Random graphs against eager torch, with the passes on and off."""

import os
import random

import pytest
import torch
from torch.export import Dim

import fatwood
from fatwood.training.artifacts import LossType
from tests.devices import on_each_device
from tests.optimization import graphs
from tests.training.runs import start

SEEDS = int(os.environ.get("SEEDS", "40"))
BATCH = {0: Dim("batch")}


@on_each_device
@pytest.mark.parametrize("seed", range(SEEDS))
def test_exact_ops_agree_to_the_last_bit(seed, device):
    torch.manual_seed(seed)
    model = graphs.Chain(seed, graphs.EXACT)
    for passes in (None, graphs.NO_PASSES):
        example = tuple(graphs.exact_inputs(seed, 5, device))
        program = fatwood.export(model, example, [BATCH, None, None], passes=passes)
        kept = []
        for batch in (5, 5, 0, 130, 5):
            values = graphs.exact_inputs(seed, batch, device)
            ours, theirs = (
                [graphs.scattered(each, rng) for each in values]
                for rng in (random.Random(len(kept)), random.Random(len(kept)))
            )
            kept.append(((program(*ours), ours), (model(*theirs), theirs)))
        # Only now, since a later call must not have changed an earlier one's outputs.
        for ours, theirs in kept:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


@on_each_device
@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_smooth_ops_and_their_gradients(seed, device, tmp_path):
    torch.manual_seed(seed)
    rng, model = random.Random(seed), graphs.Chain(seed, graphs.SMOOTH, 8)
    tail = [rng.choice([1, 2, 7, 33]), rng.choice([3, 16, 45])]
    make = lambda batch: [torch.randn(batch, *tail, device=device) for _ in "xyz"]  # noqa: E731
    options = {"loss": LossType.External, "optimizer": None, "requires_grad": list("xyz")}
    for passes in (None, graphs.NO_PASSES):
        module = start(tmp_path, model, make(2), device, passes=passes, **options).module
        for batch in (3, 1, 40, 3):
            inputs = [graphs.scattered(each, rng) for each in make(batch)]
            precise = [each.double().requires_grad_() for each in inputs]
            ours, theirs = module(*inputs), model(*precise)
            seeds = [torch.randn_like(each) for each in ours]
            module.backward(*seeds)
            torch.autograd.backward(theirs, [each.double() for each in seeds])
            gradients = {
                k: x.grad for k, x in zip("xyz", precise, strict=True) if x.grad is not None
            }
            torch.testing.assert_close(
                (ours, module.input_gradients()),
                (theirs, gradients),
                check_dtype=False,
                rtol=1e-3,
                atol=1e-3,
            )

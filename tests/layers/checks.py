"""Compares a model's saved program, and its training step, with eager torch."""

import inspect

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import fatwood
from fatwood.training import artifacts
from tests.training.runs import Run

ANY = torch.export.Dim.DYNAMIC


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False


def on(device, inputs):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), inputs)


def check_export(model, calls, shapes, folder, device="cpu", **tolerance):
    """The first of `calls` is the example. The model stays on the CPU."""
    fatwood.export(model, calls[0], shapes).save(folder / "model.fw")
    program = fatwood.load(folder / "model.fw", device)
    for inputs in calls:
        with torch.no_grad():
            expected = model(*inputs)
        torch.testing.assert_close(on("cpu", program(*on(device, inputs))), expected, **tolerance)
    return program


def score(output):
    leaves = [x for x in tree_leaves(output) if torch.is_tensor(x) and x.is_floating_point()]
    return sum((x.double() + index).sin().sum() for index, x in enumerate(leaves))


def check_gradients(model: nn.Module, calls, shapes, folder, device="cpu", low=None, **tolerance):
    """Those of the parameters, and of the first input. `low` is the type for autocast."""
    first = next(iter(inspect.signature(model.forward).parameters))
    trained = [name for name, p in model.named_parameters() if p.requires_grad]
    artifacts.generate_artifacts(
        model,
        example_inputs=calls[0],
        dynamic_shapes=shapes,
        loss=score,
        requires_grad=[first, *trained],
        precision=low,
        artifact_directory=folder,
    )
    run = Run(folder, device=device)
    tolerance = {"atol": 2e-5, "rtol": 1e-4, **tolerance}
    for x, *rest in calls:
        model.zero_grad()
        leaf = x.clone().requires_grad_()
        with torch.autocast("cpu", low, enabled=bool(low)):
            loss = score(model(leaf, *rest))
        loss.backward()
        run.module.lazy_reset_grad()
        ours = run.module(*on(device, (x, *rest)))
        torch.testing.assert_close(ours.cpu(), loss.detach(), **tolerance)
        run.assert_gradients(model, **tolerance)
        gradient = torch.as_tensor(run.module.input_gradients()[first])
        torch.testing.assert_close(gradient.cpu(), leaf.grad, **tolerance)
    return run

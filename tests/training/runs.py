"""Makes artifacts, and trains them beside eager torch."""

import copy

import torch
from torch.nn import functional

from fatwood.training import api, artifacts
from fatwood.training.artifacts import LossType, OptimType


class Run:
    def __init__(self, folder, checkpoint="checkpoint", device="cpu"):
        self.folder = folder
        self.state = api.CheckpointState.load_checkpoint(folder / checkpoint)
        self.module = api.Module(
            folder / "training_model.fw", self.state, folder / "eval_model.fw", device
        )
        if (folder / "optimizer_model.fw").exists():
            self.optimizer = api.Optimizer(folder / "optimizer_model.fw", self.module)

    def step(self, *inputs, **named):
        self.module.lazy_reset_grad()
        loss = self.module(*inputs, **named)
        self.optimizer.step()
        return loss

    def save(self, name, with_optimizer=True):
        api.CheckpointState.save_checkpoint(self.state, self.folder / name, with_optimizer)
        return self.folder / name

    def assert_gradients(self, model, **tolerance):
        for name, parameter in model.named_parameters():
            ours = self.state.parameters[name].grad
            assert (ours is None) == (parameter.grad is None), name
            if ours is not None:
                theirs = parameter.grad.cpu()
                ours = torch.from_numpy(ours).to(theirs.dtype)
                torch.testing.assert_close(ours, theirs, **tolerance, msg=lambda m, n=name: n + m)

    def assert_weights(self, model, **tolerance):
        theirs = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        torch.testing.assert_close(self.state.state_dict(), theirs, **tolerance)


def start(folder, model, example, device="cpu", **options):
    options = {"loss": LossType.CrossEntropyLoss, "optimizer": OptimType.AdamW, **options}
    artifacts.generate_artifacts(
        model, artifact_directory=folder, example_inputs=example, **options
    )
    return Run(folder, device=device)


def classify(model, x, labels):
    return functional.cross_entropy(model(x), labels)


def follow(run, model, optimizer_for, batches, loss_of=classify, before_step=None, **tolerance):
    """Checks the loss and every gradient at each step, and the weights at the end."""
    model = copy.deepcopy(model)
    optimizer = optimizer_for(model.parameters())
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(model, *batch)
        loss.backward()
        run.module.lazy_reset_grad()
        torch.testing.assert_close(run.module(*batch), loss.detach(), **tolerance)
        run.assert_gradients(model, **tolerance)
        if before_step:
            before_step(model)
        optimizer.step()
        run.optimizer.step()
    run.assert_weights(model, **tolerance)
    return model


def adamw(parameters):
    """With onnxruntime's defaults."""
    return torch.optim.AdamW(parameters, eps=1e-6, weight_decay=0)

"""Has finetune.c train a model on the core, and checks it against eager torch."""

import copy
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood.training import artifacts

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def unpack(folder):
    (archive,) = Path("packages/core_archive").glob("*.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(folder / "unpacked", filter="data")
    return next((folder / "unpacked").iterdir())


def compile_against(prefix, source):
    """With the machine's own compiler, and nothing of the build but the archive."""
    program = prefix / Path(source).stem
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lfatwood_core"]
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    command = ["gcc", *strict, source, *flags, "-o", program]
    subprocess.run(command, check=True, env={"PATH": os.environ["PATH"]})
    return program


class Batch(nn.Module):
    def __init__(self, tensors):
        super().__init__()
        for number, tensor in enumerate(tensors):
            self.register_buffer(f"tensor_{number}", tensor)

    def forward(self):
        return tuple(tensor.clone() for tensor in self.buffers())


def prepare(folder, model, batches, optimizer, **options):
    """Each batch is the model's inputs, and then the labels."""
    artifacts.generate_artifacts(
        model,
        example_inputs=tuple(batches[0][:-1]),
        dynamic_shapes=[{0: torch.export.Dim("batch")}] * (len(batches[0]) - 1),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=optimizer,
        artifact_directory=folder,
        **{"portable": True, **options},
    )
    for step, batch in enumerate(batches):
        fatwood.export(Batch(batch), (), portable=True).save(folder / f"batch_{step}.fw")


def finetune(program, folder, first, end, **env):
    """The losses, and the served outputs."""
    command = [Path(program).resolve(), str(first), str(end)]
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [[float(word) for word in line.split()] for line in result.stdout.split("\n")]


def in_eager_torch(model, batches, optimizer):
    model, losses = copy.deepcopy(model), []
    if isinstance(optimizer, artifacts.AdamW):
        stepper = torch.optim.AdamW(model.parameters(), optimizer.lr, eps=1e-6, weight_decay=0)
    else:
        stepper = torch.optim.SGD(model.parameters(), optimizer.lr, optimizer.momentum)
    for *inputs, labels in batches:
        loss = functional.cross_entropy(model.train()(*inputs), labels)
        loss.backward()
        if optimizer.max_grad_norm:
            nn.utils.clip_grad_norm_(model.parameters(), optimizer.max_grad_norm)
        stepper.step()
        stepper.zero_grad()
        losses.append(loss.item())
    return losses, model.eval()(*batches[0][:-1]).flatten().tolist()


def assert_follows_eager_torch(program, folder, model, batches, optimizer, tolerance):
    prepare(folder, model, batches, optimizer)
    losses, outputs = finetune(program, folder, 0, len(batches))
    expected_losses, expected = in_eager_torch(model, batches, optimizer)
    print("The core:", *losses, "\nEager torch:", *expected_losses)
    assert losses == pytest.approx(expected_losses, rel=tolerance)
    assert outputs == pytest.approx(expected, abs=10 * tolerance * max(map(abs, expected)))
    return losses, outputs


def assert_resumes(program, folder, losses, outputs):
    """To the last bit, after a run of all the steps, and on another number of threads."""
    steps, half = len(losses), len(losses) // 2
    whole = (folder / f"saved_{steps}").read_bytes()
    (folder / f"saved_{steps}").unlink()
    assert finetune(program, folder, 0, half, OMP_NUM_THREADS="3")[0] == losses[:half]
    assert finetune(program, folder, half, steps, OMP_NUM_THREADS="1") == [losses[half:], outputs]
    assert (folder / f"saved_{steps}").read_bytes() == whole

import pytest
import torch

from fatwood.training import api, artifacts
from tests import models
from tests.devices import on_each_device
from tests.training.runs import Run, start


@on_each_device
@pytest.mark.parametrize("precision", [None, "float16"])
@pytest.mark.parametrize("stop", [4, 5])  # Between optimizer steps, and while accumulating.
def test_resuming_is_bit_exact(stop, precision, device, tmp_path):
    torch.manual_seed(0)
    data = [(torch.randint(1000, (3, 5)), torch.randint(10, (3,))) for _ in range(10)]
    model, settings = models.Encoder(dropout=0.3).to(device), artifacts.AdamW(max_grad_norm=1)
    start(tmp_path, model, data[0][0].to(device), device, precision=precision, optimizer=settings)

    def train(checkpoint, end):
        run = Run(tmp_path, checkpoint, device)
        scheduler = api.LinearLRScheduler(run.optimizer, 2, 6, 0.01)
        first = dict(run.state.properties).get("batch", 0)
        for index in range(first, end):
            torch.rand(index, device=device)
            run.module(*data[index])
            if index % 2:
                run.optimizer.step()
                scheduler.step()
                run.module.lazy_reset_grad()
        run.state.properties["batch"] = end
        return run.save(f"from {first} to {end}")

    whole = train("checkpoint", 10).read_bytes()
    half = train("checkpoint", stop)
    assert train(half, 10).read_bytes() == whole != half.read_bytes()

"""Trains a classifier of handwritten digits: exports it, stops half way, resumes, and serves it.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0). Every fifth image is held out.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import fatwood
from fatwood.training import api, artifacts

EPOCHS, BATCH = 20, 32


def read_digits() -> Tensor:
    """Each row is 64 pixels from 0 to 16, and then the digit."""
    package = importlib.util.find_spec("sklearn")  # Importing it would need SciPy.
    if not package or not package.origin:
        sys.exit("The digits come with scikit-learn: pip install scikit-learn")
    path = Path(package.origin).parent / "datasets/data/digits.csv.gz"
    return torch.from_numpy(np.loadtxt(path, np.int64, delimiter=","))


def train(folder: Path, start: str, until: int, rows: Tensor, device: str) -> api.Module:
    state = api.CheckpointState.load_checkpoint(folder / start)
    module = api.Module(folder / "training_model.fw", state, folder / "eval_model.fw", device)
    optimizer = api.Optimizer(folder / "optimizer_model.fw", module)
    batches = [(each[:, :64] / 16, each[:, 64]) for each in torch.split(rows, BATCH)]
    scheduler = api.LinearLRScheduler(optimizer, 0, EPOCHS * len(batches), 0.01)

    first = int(dict(state.properties).get("epoch", 0))
    print(f"{'Resumed' if first else 'Started'} at epoch {first}, on {device}")
    for epoch in range(first, until):
        for pixels, labels in batches:
            loss, _ = module(pixels, labels)
            optimizer.step()
            scheduler.step()
            module.lazy_reset_grad()
        if epoch % 5 == 4:
            print(f"  epoch {epoch + 1}: loss {loss:.4f}")
    state.properties["epoch"] = until
    api.CheckpointState.save_checkpoint(state, folder / "saved", include_optimizer_state=True)
    return module


def run(folder: Path) -> None:
    info = fatwood.build_info()
    device = "cuda" if info["cuda"] and torch.cuda.is_available() else "cpu"
    rows = read_digits()
    is_held_out = torch.arange(len(rows)) % 5 == 0

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10))
    artifacts.generate_artifacts(
        model,
        example_inputs=(torch.zeros(1, 64),),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.AdamW,
        additional_output_names=["output"],
        artifact_directory=folder,
        portable=True,  # So that train.c needs no torch.
    )
    np.savetxt(folder / "digits.csv", rows, "%d", ",")

    train(folder, "checkpoint", EPOCHS // 2, rows[~is_held_out], device)
    with fatwood.profiler.profile(
        "cuda" if device == "cuda" else "cpu", record_ops=False
    ) as recording:
        module = train(folder, "saved", EPOCHS, rows[~is_held_out], device)
    module.export_model_for_inferencing(folder / "digits.fw", ["output"])

    guesses = fatwood.load(folder / "digits.fw")(rows[is_held_out, :64] / 16).argmax(1)
    accuracy = (guesses == rows[is_held_out, 64]).float().mean()
    print(f"The exported program gets {accuracy:.1%} of the held-out digits right.\n")
    print(recording.summary(limit=8), end="\n\n")
    for name, value in info.items():
        print(f"{name}: {value}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="FOLDER", help="leave the files there, for train.c")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as temporary:
        try:
            run(Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), keep or temporary))
        except fatwood.NotBuiltError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()

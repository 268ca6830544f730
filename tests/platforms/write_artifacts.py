"""Wrote artifacts/: portable programs for the checkpoint in tests/training/version_1."""

import sys
import tempfile
from pathlib import Path

import torch

from fatwood.training import artifacts
from tests import models

with tempfile.TemporaryDirectory() as folder:
    artifacts.generate_artifacts(
        torch.nn.Sequential(models.mlp(3, 4, 2), torch.nn.BatchNorm1d(2)),
        example_inputs=(torch.ones(4, 3),),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.AdamW(max_grad_norm=0.5),
        artifact_directory=folder,
        portable=True,
    )
    for path in Path(folder).glob("*.fw"):
        Path(sys.argv[1], path.name).write_bytes(path.read_bytes())

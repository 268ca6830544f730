"""Wrote the programs beside it, which the native tests load: samples FOLDER."""

import sys
from pathlib import Path

import torch

import fatwood


class Tagged(torch.nn.Module):
    """Each row of `y` is x times the version, plus its token. A token past 99 fails as it runs."""

    def __init__(self, version):
        super().__init__()
        self.register_buffer("table", torch.arange(100.0)[:, None])
        self.register_buffer("factor", torch.tensor(float(version)))
        self.register_buffer("version", torch.tensor(float(version)))

    def forward(self, x, token):
        found = torch.nn.functional.embedding(token, self.table)
        return {"y": x * self.factor + found, "version": found[:, 0] * 0 + self.version, "x": x}


def tagged(version):
    batch = torch.export.Dim("batch")
    shapes = ({0: batch, 1: torch.export.Dim("width")}, {0: batch})
    return fatwood.export(Tagged(version), (torch.ones(2, 3), torch.ones(2).long()), shapes)


if __name__ == "__main__":
    for version in (1, 2):
        tagged(version).save(Path(sys.argv[1], f"tagged_{version}.fw"))
    fatwood.export(torch.nn.Tanh(), torch.ones(2, 3)).save(Path(sys.argv[1], "fixed.fw"))

"""Wrote the programs beside it, which the native tests load: samples FOLDER.

version_1 has two of them as the first release wrote them, with no proof about their rows.
"""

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


class Centred(torch.nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Remembering(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(3))

    def forward(self, x):
        y = x + self.last
        self.last.copy_(x[-1])
        return y


class Masked(torch.nn.Module):
    def forward(self, x, mask):
        return x * 2, (x * mask).sum(1)


def tagged(version, **options):
    batch = torch.export.Dim("batch")
    shapes = ({0: batch, 1: torch.export.Dim("width")}, {0: batch})
    return fatwood.export(
        Tagged(version), (torch.ones(2, 3), torch.ones(2).long()), shapes, **options
    )


if __name__ == "__main__":
    for version in (1, 2):
        tagged(version).save(Path(sys.argv[1], f"tagged_{version}.fw"))
    for model in Centred(), Remembering():
        program = fatwood.export(model, torch.ones(2, 3), ({0: torch.export.Dim("batch")},))
        program.save(Path(sys.argv[1], f"{type(model).__name__.lower()}.fw"))
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    program = fatwood.export(Masked(), (torch.ones(2, 3), torch.ones(2, 3)), (sizes, sizes))
    program.save(Path(sys.argv[1], "masked.fw"))
    fatwood.export(torch.nn.Tanh(), torch.ones(2, 3)).save(Path(sys.argv[1], "fixed.fw"))

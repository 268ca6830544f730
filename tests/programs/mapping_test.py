"""Large programs, whose weights stay in their files."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import fatwood
from tests.stored import Stored

X = torch.randn(7, 1001, generator=torch.Generator().manual_seed(0))


class Large(nn.Module):
    """Its tensors have sizes that no alignment divides."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Linear(1001, 1003), nn.Tanh(), nn.Linear(1003, 1001))
        self.counts, self.mask = (
            nn.Buffer(torch.zeros(7, 1001)),
            nn.Buffer(torch.rand(7, 1001) > 0.5),
        )
        self.requires_grad_(False)

    def forward(self, x):
        return self.layers(x) * self.mask + self.counts.add_(1)


def saved(seed, path):
    fatwood.export(Large(seed), X).save(path)
    return path


@pytest.fixture
def path(tmp_path):
    return saved(0, tmp_path / "model.fw")


def mapped_names(program, path):
    maps = re.findall(rf"(\w+)-(\w+) .* {path}\n", Path("/proc/self/maps").read_text())
    ranges = [range(int(first, 16), int(end, 16)) for first, end in maps]
    tensors = program._native.stored().tensors()
    assert all(tensor.data_ptr() % 64 == 0 for tensor in tensors.values())
    return {name for name, x in tensors.items() if any(x.data_ptr() in span for span in ranges)}


def test_weights_are_the_files_own_pages_and_a_buffer_that_changes_is_not(path):
    before, program, model = path.read_bytes(), fatwood.load(path), Large(0)
    names = mapped_names(program, path)
    assert {"layers.0.weight", "layers.2.weight", "mask"} <= names
    assert "counts" not in names
    for _ in range(3):
        torch.testing.assert_close(program(X), model(X))
    assert path.read_bytes() == before
    assert torch.equal(safetensors.torch.load_file(path)["mask"], model.mask)


def test_the_file_is_let_go_with_the_program(path):
    descriptors = len(os.listdir("/proc/self/fd"))
    fatwood.load(path)(X)
    assert str(path) not in Path("/proc/self/maps").read_text()
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_a_writer_that_aligns_nothing_is_read_too(path, tmp_path):
    stored = Stored(path)
    stored.entries = {
        name: entry for name, entry in stored.entries.items() if "padding" not in name
    }
    program = fatwood.load(stored.write(tmp_path / "packed.fw"))
    mapped_names(program, tmp_path / "packed.fw")
    torch.testing.assert_close(program(X), Large(0)(X))


def test_damage_is_found(path, tmp_path):
    data, rng = path.read_bytes(), random.Random(0)
    for place in [len(data) - 1, *rng.sample(range(len(data)), 8)]:
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            (tmp_path / "bad.fw").write_bytes(damaged)
            with pytest.raises(fatwood.FormatError, match=r"Cannot load `.*bad.fw`"):
                fatwood.load(tmp_path / "bad.fw")


@pytest.mark.parametrize(
    "change",
    [lambda path: saved(1, path), Path.unlink, lambda path: os.utime(path, (1, 1))],
    ids=["save", "unlink", "touch"],
)
def test_a_loaded_program_keeps_its_weights(change, path):
    program = fatwood.load(path)
    change(path)
    torch.testing.assert_close(program(X), Large(0)(X))


def test_it_can_be_saved_over_its_own_file(path):
    fatwood.load(path).save(path)
    torch.testing.assert_close(fatwood.load(path)(X), Large(0)(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: shutil.copy(saved(1, path.with_name("new.fw")), path),
        lambda path: os.truncate(path, 9),
    ],
    ids=["copy", "truncate"],
)
def test_a_file_that_is_written_into_gives_an_error_and_no_wrong_result(change, path, tmp_path):
    program = fatwood.load(path)
    change(path)
    for use in (lambda: program(X), lambda: program.save(tmp_path / "other.fw")):
        with pytest.raises(fatwood.FormatError, match="has been written to since it was loaded"):
            use()

"""The core that examples/small_core builds for the quickstart, on x86-64."""

import ctypes
import runpy
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch

import fatwood
from tests.platforms import quickstart
from tests.platforms.quickstart import LINUX, WINDOWS, built, run


def test_it_trains_the_quickstart(tmp_path):
    output = run(LINUX, built("small_train", LINUX), cwd=quickstart.prepare(tmp_path))
    quickstart.assert_trained(output)


def test_it_trains_the_quickstart_on_windows(tmp_path):
    shutil.copy(built("small_core", WINDOWS), tmp_path)
    program = shutil.copy(built("small_train", WINDOWS), tmp_path)
    quickstart.assert_trained(run(WINDOWS, program, cwd=quickstart.prepare(tmp_path)))


def test_it_is_at_most_600_kb():
    assert built("small_core", LINUX).stat().st_size <= 600_000


@pytest.mark.parametrize("capability", ["avx2", "default"])
def test_it_trains_fresh_artifacts_as_the_whole_core_does(capability, tmp_path):
    folders = [tmp_path / name for name in ("train", "small_train")]
    runpy.run_path("examples/quickstart/quickstart.py")["run"](folders[0])
    shutil.copytree(*folders)
    for folder in folders:
        run(LINUX, built(folder.name, LINUX), cwd=folder, env={"ATEN_CPU_CAPABILITY": capability})
    whole, small = [safetensors.numpy.load_file(folder / "saved_from_c") for folder in folders]
    assert whole.keys() == small.keys()
    for name, expected in whole.items():
        np.testing.assert_allclose(small[name], expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (torch.nn.Conv1d(3, 3, 3), torch.float32),
        (torch.nn.Sequential(torch.nn.GELU(), torch.nn.Tanh()), torch.float32),
        (torch.nn.Linear(8, 8), torch.float64),
    ],
)
def test_another_program_is_refused_with_the_fix(model, dtype, tmp_path):
    example = torch.ones(3, 8, dtype=dtype)
    fatwood.export(model.to(dtype), (example,), portable=True).save(tmp_path / "other.fw")
    library = ctypes.CDLL(built("small_core", LINUX))
    library.fatwood_last_error.restype = ctypes.c_char_p
    path, program = bytes(tmp_path / "other.fw"), ctypes.c_void_p()
    assert library.fatwood_program_load(path, None, ctypes.byref(program)) == 4
    assert b"Add this one to its `programs`." in library.fatwood_last_error()


def test_it_shows_only_the_parts_that_were_asked_for():
    library = ctypes.CDLL(built("small_core", LINUX))
    names = ["module_train_step", "program_run", "batcher_create", "profile_start", "program_copy"]
    assert [hasattr(library, f"fatwood_{name}") for name in names] == [True] * 2 + [False] * 3

"""What a core for one application keeps, from the programs that it is given."""

import json
import random
from pathlib import Path

import pytest
import torch

import fatwood
from csrc.library import selection

HEADERS = sorted(Path("csrc/include/fatwood").iterdir())
QUICKSTART = sorted(Path("examples/small_core").glob("*.fw"))


def needs_of(model, example, path, **options):
    fatwood.export(model, (example,), **options).save(path)
    return selection.needs([path])


def test_it_keeps_the_ops_formulas_and_types_of_the_programs(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.ReLU())
    found = needs_of(model, torch.ones(2, 4), tmp_path / "a.fw", portable=True)
    assert {"aten::addmm", "fatwood::fused", "tanh", "relu"} <= found
    assert not found & {"training", "double", "float64", "bfloat16", "aten::convolution"}
    wide = needs_of(model.double(), torch.ones(2, 4).double(), tmp_path / "b.fw", portable=True)
    assert wide - found == {"double", "float64"}
    assert {"training", "fatwood::adamw_step_"} <= selection.needs(QUICKSTART)


def test_other_files_are_refused_with_the_fix(tmp_path):
    with pytest.raises(selection.ProgramError, match=r"not portable\. Export it again"):
        needs_of(torch.nn.Tanh(), torch.ones(2), tmp_path / "a.fw")
    with pytest.raises(selection.ProgramError, match="is a checkpoint, and no program"):
        selection.needs([Path("examples/small_core/checkpoint")])


def test_a_name_from_a_file_cannot_become_code(tmp_path):
    data = QUICKSTART[0].read_bytes().replace(b"aten::addmm", b"a\\n#error//")
    (tmp_path / "a.fw").write_bytes(data)
    with pytest.raises(selection.ProgramError, match="which no core has"):
        selection.needs([tmp_path / "a.fw"])


def test_damage_gives_a_message_or_plain_names(tmp_path):
    rng, whole, refused = random.Random(0), QUICKSTART[0].read_bytes(), 0
    for _ in range(300):
        start = rng.randrange(len(whole))
        filler = rng.choice([b"", b"1", b"[]", b"{}", b'"', b"null", b"\xff" * 8])
        (tmp_path / "a.fw").write_bytes(
            whole[:start] + filler + whole[start + len(filler) + rng.randrange(2) :]
        )
        try:
            assert "\\" not in json.dumps(sorted(selection.needs([tmp_path / "a.fw"])))
        except selection.ProgramError:
            refused += 1
    assert refused > 100


def test_each_part_adds_its_own_functions():
    least = set(selection.functions(HEADERS, []))
    assert {"fatwood_program_run", "fatwood_last_error", "fatwood_outputs_free"} <= least
    for part, name in {
        "batcher": "request_wait",
        "profiler": "mark",
        "sessions": "program_reset",
        "training": "module_export",
    }.items():
        assert f"fatwood_{name}" in set(selection.functions(HEADERS, [part])) - least

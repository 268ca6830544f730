"""A seeded sample of the OpInfo suite."""

import random

import pytest

from fatwood.training import api
from tests.differential import files, isolation, opinfo, report
from tests.differential.outcomes import Outcome

# Each of these has a kernel, a formula or a rule of Fatwood's own, and may not be refused.
ORDINARY = [
    "addmm",
    "linalg.det",
    "nn.functional.conv2d",
    "nn.functional.dropout",
    "nn.functional.gelu",
    "nn.functional.layer_norm",
    "softmax",
]


def run(checks):
    return list(report.rows_of(isolation.run(list(checks), opinfo.PATIENCE)))


def worse_than(outcome, rows):
    return "\n".join(str(row) for row in rows if row.result.outcome > outcome)


def test_ordinary_ops_are_right():
    rows = run(opinfo.checks(ORDINARY, seed=0))
    examples = [row for row in rows if row.result.call in ("capture", "example")]
    assert not worse_than(Outcome.refused, rows)
    assert not worse_than(Outcome.right, examples)
    assert {row.subject for row in examples} == set(ORDINARY)
    assert {row.column for row in examples} == set(opinfo.COLUMNS)


def test_a_sample_of_all_ops_has_nothing_wrong():
    rows = run(opinfo.checks(random.Random(0).sample(sorted(opinfo.OPS), 20), seed=0))
    assert not worse_than(Outcome.refused, rows)
    assert sum(row.result.outcome is Outcome.right for row in rows) > 0.8 * len(rows)


def test_ops_that_torch_traces_badly_have_nothing_wrong():
    names = ["_batch_norm_with_update", "masked_select", "sgn", "take_along_dim", "unsqueeze"]
    rows = run(opinfo.checks(names, seed=0))
    larger = {row.subject: row.result.outcome for row in rows if row.result.call == "larger size"}
    assert not worse_than(Outcome.refused, rows)
    assert larger["masked_select"] is larger["take_along_dim"] is Outcome.right


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_planted_fault_is_found(direction, monkeypatch):
    reloaded, gradients = files.reloaded_program, api.Module.input_gradients

    def program_that_is_off(*arguments):
        program = reloaded(*arguments)
        return lambda *inputs: [output + 1e-3 for output in program(*inputs)]

    def gradients_that_are_off(module):
        return {name: gradient + 1e-3 for name, gradient in gradients(module).items()}

    monkeypatch.setattr(files, "reloaded_program", program_that_is_off)
    monkeypatch.setattr(api.Module, "input_gradients", gradients_that_are_off)
    column = f"{direction}, transposed"
    rows = run(check for check in opinfo.checks(["sin"], seed=0) if check.column == column)
    assert [row.result.outcome for row in rows] == [Outcome.wrong]

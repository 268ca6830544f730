"""The suites are worth only as much as their power to tell a fault."""

import argparse
import os
import signal
import time

import pytest
import torch

from tests.differential import command, files, isolation, outcomes


class Doubling(torch.nn.Module):
    def forward(self, x):
        return 2 * x if len(x) > 2 else x


class Branching(torch.nn.Module):
    def forward(self, x):
        return x.numpy()


def call(model, size):
    return files.reloaded_program(model, (torch.ones(3),), None)(torch.ones(size))


def gives(found, expected, exact=None):
    references = [] if exact is None else [lambda: {"y": exact}]
    return lambda: outcomes.require_same({"y": found}, {"y": expected}, references=references)


def dies():
    os.kill(os.getpid(), signal.SIGKILL)


def dies_in_eager():
    with isolation.in_eager():
        dies()


def check(name, function):
    return isolation.Check(name, "export", lambda: [outcomes.judge(function, "example")])


ONES = torch.ones(3)
ZERO = torch.zeros(3)
TRIALS = {
    "equal": (gives(ONES, ONES), ["right"]),
    "guard": (lambda: call(Doubling(), 4), ["refused"]),
    "capture": (lambda: call(Branching(), 3), ["refused"]),
    "signal": (dies, ["crashed"]),
    "exit": (lambda: os._exit(0), ["crashed"]),
    "value": (gives(ONES + 1e-4, ONES), ["wrong"]),
    "nan": (gives(ONES * torch.nan, ONES, ONES.double()), ["wrong"]),
    "type": (gives(ONES.double(), ONES), ["wrong"]),
    "shape": (gives(ONES[None], ONES), ["wrong"]),
    "number": (gives(1, True), ["wrong"]),
    "missing": (lambda: outcomes.require_same({}, {"y": ONES}), ["wrong"]),
    "as accurate": (gives(ZERO - 1e-3, ZERO + 1e-3, ZERO.double()), ["right"]),
    "less accurate": (gives(ZERO - 1e-2, ZERO + 1e-3, ZERO.double()), ["wrong"]),
    "other ValueError": (lambda: int("x"), ["crashed"]),
    "RuntimeError": (lambda: ONES @ torch.ones(2), ["crashed"]),
    "eager's own crash": (dies_in_eager, []),
    "signal after that": (dies, ["crashed"]),
}


def outcomes_of(checks, patience):
    finished = isolation.run(checks, patience)
    return {check.subject: [one.outcome.name for one in results] for check, results in finished}


def test_each_outcome_is_told_from_the_others():
    checks = [check(name, function) for name, (function, _) in TRIALS.items()]
    assert outcomes_of(checks, 200) == {name: told for name, (_, told) in TRIALS.items()}


def test_a_hang_is_a_crash():
    assert outcomes_of([check("hang", lambda: time.sleep(600))], 0.2) == {"hang": ["crashed"]}


@pytest.mark.parametrize(("trial", "code"), [("equal", 0), ("value", 1), ("signal", 1)])
def test_the_exit_code_and_the_page_follow_the_results(trial, code, tmp_path, monkeypatch):
    page = tmp_path / "docs" / "coverage.md"
    page.parent.mkdir()
    page.write_text("Before\n<!-- ops: generated -->\nStale\n<!-- ops: end -->\nAfter\n")
    monkeypatch.setenv("BUILD_WORKSPACE_DIRECTORY", str(tmp_path))
    options = argparse.Namespace(columns=["export"], verbose=False, write_docs=True, portable=False)
    function, (outcome,) = TRIALS[trial]

    assert command.run([check(trial, function)], options, "ops", 200, "torch") == code

    cells = " | ".join(str(int(kind.name == outcome)) for kind in outcomes.Outcome)
    text = page.read_text()
    assert f"| Export | {cells} |" in text
    assert text.startswith("Before\n")
    assert text.endswith("After\n")
    assert "Stale" not in text

"""The check of torch's version that a wheel's packages get."""

import ast
import itertools
import sys
import types

import pytest

from tools.package import torch_check

STARTS = ["", "\ufeff", "#!/bin/python\n# coding: utf-8\n", "# no newline"]
HEADS = ["", '"""Café."""  # note\n', "'''a\nb'''\nfrom __future__ import (\n  annotations,\n)\n"]
BODIES = ["", "@staticmethod\ndef f(): pass\n", "if True:\r\n    x = 1\r\n"]


@pytest.mark.parametrize("parts", itertools.product(STARTS[:3], HEADS, BODIES))
def test_the_check_comes_first_and_nothing_else_changes(parts):
    source = "".join(parts).encode()
    before, after = ast.parse(source), ast.parse(torch_check.add_to(source))
    compile(after, "init", "exec")
    position = {HEADS[0]: 0, HEADS[1]: 1, HEADS[2]: 2}[parts[1]]
    assert ast.unparse(after.body.pop(position)) == "from . import _torch_check"
    assert ast.dump(after) == ast.dump(before)


def test_a_file_that_ends_in_a_comment():
    assert len(ast.parse(torch_check.add_to(STARTS[3].encode())).body) == 1


@pytest.mark.parametrize(
    ("stable", "found", "accepted"),
    [
        ("", "2.14.0+cpu", True),
        ("", "2.15.0", False),
        ("2.10", "2.16.0a0+git", True),
        ("2.10", "2.9.1", False),
    ],
)
def test_which_torch_is_accepted(monkeypatch, stable, found, accepted):
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(__version__=found))
    check = torch_check.source("2.14.1", stable)
    if accepted:
        exec(check, {"__package__": "demo"})
    else:
        with pytest.raises(
            ImportError, match=f"demo was built for torch {stable or '2.14.1'}.*torch {found}"
        ):
            exec(check, {"__package__": "demo"})

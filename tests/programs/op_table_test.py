from pathlib import Path

import pytest
import torch

from ops import generate, table

# The names that one argument has had. The table has them all, and each torch has one.
RENAMED = {"aten::_cdist_backward": {"grad", "grad_output"}}

TORCHS = [op for op in table.OPS if op.name.startswith("aten::")]


def test_the_docs_are_current():
    assert Path("docs/ops.md").read_text() == generate.render("docs")


def test_rows_are_sorted_and_differ():
    names = [op.name for op in table.OPS]
    assert names == sorted(set(names))


@pytest.mark.parametrize("op", TORCHS, ids=lambda op: op.name)
def test_a_row_agrees_with_torch(op):
    schemas = torch._C._jit_get_schemas_for_operator(op.name)
    arguments = {argument.name for schema in schemas for argument in schema.arguments}
    assert schemas
    unknown = {*op.writes, *op.dense, op.shaped_like, *op.affine.split()} - {*arguments, "", "|"}
    assert not unknown or unknown < RENAMED.get(op.name, set())
    assert not op.as_view or torch._C._jit_get_schemas_for_operator(op.as_view.split(".")[0])
    if op.cuda_only:
        assert not torch._C._dispatch_has_kernel_for_dispatch_key(op.name, "CPU")

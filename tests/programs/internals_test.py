"""Torch's private names are all in `fatwood._internals`, and this torch has each of them.

The sources are read and never imported, so these run on a torch for which nothing is built yet.
"""

from pathlib import Path

import pytest
import torch

from tests.programs import private_names

PACKAGE = Path("python/fatwood")
SOURCES = {path: path.read_text(encoding="utf-8") for path in sorted(PACKAGE.rglob("*.py"))}
INSIDE = {path: text for path, text in SOURCES.items() if "_internals" in path.parts}
OUTSIDE = {path: text for path, text in SOURCES.items() if path not in INSIDE}


@pytest.fixture(scope="module")
def lookups():
    return {path: private_names.Lookup(text) for path, text in INSIDE.items()}


def test_this_torch_has_every_name(lookups):
    missing = [f"{path}:{name}" for path, found in lookups.items() for name in found.missing]
    assert not missing, f"torch {torch.__version__} lacks:\n" + "\n".join(missing)
    assert sum(len(found.present) for found in lookups.values()) > 200


def test_no_other_module_uses_one(lookups):
    torchs = {name for found in lookups.values() for name in found.present}
    ours = {name for text in OUTSIDE.values() for name in private_names.defined_in(text)}
    uses = [
        f"{path}:{use}"
        for path, text in OUTSIDE.items()
        for use in private_names.uses_in(text, ours, torchs)
    ]
    assert not uses, "Move these to fatwood._internals:\n" + "\n".join(uses)
    assert len(OUTSIDE) > 100


@pytest.mark.parametrize(
    "source",
    [
        "import torch._gone",
        "from torch._C import _gone",
        "from torch.utils import _pytree as trees\nleaves = trees._gone",
        "def later():\n    return torch._C._autograd._gone()",
        "def base(tensor: torch.Tensor | None):\n    return tensor._gone",
        "def own(module: 'torch.nn.Module'):\n    return module._parameters, module._gone",
        "def untyped(tensor):\n    return tensor._gone",
        "Slot(torch.autograd, '_gone')",
        "names_in(torch._prims_common, 'should_swap', '_gone')",
        "if hasattr(torch, '_newer'):\n    torch._newer\nelse:\n    torch._gone",
    ],
)
def test_a_missing_name_is_named(source):
    (missing,) = private_names.Lookup(f"import torch\n{source}").missing
    assert "_gone" in missing


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.nn import _reduction",
        "from torch.fx.experimental import symbolic_shapes",
        "torch._mine",
        "import torch.distributed as dist\ndist.distributed_c10d._mine",
        "tensor._unheard_of",
        "self._unheard_of",
        "module._parameters",
        "getattr(tensor, '_base')",
        "getattr(tensor, '_unheard_of', None)",
        "vars(module)['_parameters']",
        "importlib.import_module('torch._dynamo')",
    ],
)
def test_a_stray_use_is_found(source):
    ours, torchs = {"_mine", "_parameters"}, {"_base", "_parameters"}
    assert private_names.uses_in(f"import torch\n{source}", ours, torchs)

"""The test file of `torch_opcheck_test`: runs `torch.library.opcheck` on each operator."""

import functools
import json
import os
import runpy
from typing import Any

import pytest
import torch

_SETTINGS = json.loads(os.environ["FATWOOD_OPCHECK"])


def _operators() -> list[str]:
    """Loads the extensions, before anything else can, and returns what they register."""
    before = set(torch._C._dispatch_get_all_op_names())
    for path in os.environ["FATWOOD_OPCHECK_EXTENSIONS"].split(":"):
        torch.ops.load_library(path)
    return sorted(set(torch._C._dispatch_get_all_op_names()) - before)


OPERATORS = _operators()
_NAMES = runpy.run_path(os.environ["FATWOOD_OPCHECK_SAMPLES"])


@functools.cache
def _samples(device: str) -> list[tuple[Any, ...]]:
    if "samples" not in _NAMES:
        pytest.fail("The samples file needs a function samples(device).", pytrace=False)
    return list(_NAMES["samples"](device))


def _name(operator: Any) -> str:
    return str((operator if hasattr(operator, "_schema") else operator.default).name())


def test_the_extensions_register_operators() -> None:
    assert OPERATORS
    assert not set(_SETTINGS["skip"]) - set(OPERATORS), "skip names an unknown operator"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name: str, device: str) -> None:
    if name in _SETTINGS["skip"]:
        pytest.skip("listed in skip")
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, device.upper()):
        pytest.skip(f"has no kernel for {device}")
    samples = [sample for sample in _samples(device) if _name(sample[0]) == name]
    assert samples, (
        f"samples({device!r}) yields nothing for {name}. Add a sample, or list it in skip."
    )
    checks = {"test_utils": _SETTINGS["checks"]} if _SETTINGS["checks"] else {}
    for sample in samples:
        torch.library.opcheck(*sample, **checks)

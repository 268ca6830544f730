"""Every formula of the op table against the op that it stands for."""

import math

import pytest
import torch

import fatwood
from ops.formulas import FORMULAS
from tests.devices import on_each_device
from tests.optimization.graphs import NUMBERS, FormulaCall

SPECIAL = [
    0.0,
    -0.0,
    1e-40,
    -1e-30,
    1e-4,
    20.0,
    -88.0,
    -100.0,
    89.0,
    1e3,
    math.inf,
    -math.inf,
    math.nan,
]


@on_each_device
@pytest.mark.parametrize("formula", [f for f in FORMULAS if f.ops != "-"], ids=lambda f: f.name)
def test_a_formula(formula, device, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its GELU has no infinities.
    torch.manual_seed(0)
    values = torch.cat([torch.tensor(SPECIAL * 20), torch.randn(2000) * 3])
    names = [each for each in formula.operands.split() if each not in NUMBERS]
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16):
        tensors = [values[torch.randperm(len(values))].to(device, dtype) for _ in names]
        tensors = [
            x > 0 if n in ("mask", "condition") else x for n, x in zip(names, tensors, strict=True)
        ]
        if formula.name.endswith("_backward"):  # A huge gradient would magnify the last digit.
            tensors[0] = tensors[0].clamp(-3, 3)
        if formula.name == "hardtanh_backward":  # Torch's own loops disagree about NaN.
            tensors[1] = tensors[1].nan_to_num()
        program = fatwood.export(FormulaCall(formula), (tensors,))
        assert f"{formula.name}(x0" in str(program)
        # In 16 bits, torch's own kernels differ in which steps they round.
        wide = [each.float() if each.itemsize == 2 else each for each in tensors]
        theirs = FormulaCall(formula)(wide)
        theirs = theirs.to(dtype) if theirs.is_floating_point() else theirs
        torch.testing.assert_close(program(tensors), theirs, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [("exp", torch.exp), ("log", torch.log), ("tanh", torch.tanh), ("erf", torch.erf)],
)
def test_the_hosts_functions_over_all_of_float32(name, oracle):
    x = torch.arange(-(2**31), 2**31, 1021).int().view(torch.float32)
    (ours,) = torch.ops.fatwood.fused([x], [], f"{name}(x0); float32(v0)")
    rtol = 2**-20 if name == "erf" else 2**-21
    torch.testing.assert_close(
        ours, oracle(x.double()).float(), rtol=rtol, atol=3e-45, equal_nan=True
    )


@on_each_device
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_sixteen_bit_floats_are_read_and_rounded_exactly(name, device):
    dtype = getattr(torch, name)
    every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    (wide,) = torch.ops.fatwood.fused([every], [], "copy(x0); float32(v0)")
    torch.testing.assert_close(wide, every.float(), rtol=0, atol=0, equal_nan=True)
    ties = wide[:-1] / 2 + wide[1:] / 2
    x = torch.cat([ties, ties.nextafter(wide[1:]), ties.nextafter(wide[:-1]), wide * 1.0003])
    (narrow,) = torch.ops.fatwood.fused([x], [], f"copy(x0); {name}(v0)")
    torch.testing.assert_close(narrow, x.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "code",
    [
        "",
        "neg(x0)",
        "neg(v0); float32(v0)",
        "neg(x0, x0); float32(v0)",
        "neg(x0); float32(x0)",
        "neg(x0); int64(v0)",
        "system(x0); float32(v0)",
        "neg(x0); float32(v0); } evil() {",
        "neg(x1); float32(v0)",
        "neg(x0); " * 200 + "float32(v0)",
    ],
)
def test_wrong_code_is_refused(code):
    with pytest.raises((RuntimeError, ValueError), match="fused code"):
        torch.ops.fatwood.fused([torch.ones(1)], [], code)


def test_the_formulas_of_version_1_are_still_there():
    names = """
        abs add addcdiv addcmul clamp clamp_max clamp_min copy cube div eq erf exp ge gelu
        gelu_backward gelu_tanh gelu_tanh_backward gt hardtanh hardtanh_backward le leaky_relu
        leaky_relu_backward log lt masked_fill maximum minimum mul native_dropout_backward ne
        neg reciprocal relu rsqrt rsub same sigmoid sigmoid_backward silu silu_backward sqrt
        square sub tanh tanh_backward threshold_backward to_bfloat16 to_float16 to_float32 where
    """
    assert set(names.split()) <= {each.name for each in FORMULAS}

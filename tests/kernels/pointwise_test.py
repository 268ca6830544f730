import itertools
import random
import re

import pytest
import torch

from tests.kernels.harness import ROWS, KernelError, check, check_refused, library, op_named, run
from tests.kernels.samples import COMPUTED, layouts, sample

aten = torch.ops.aten
INFINITY = float("inf")
EDGES = [0.0, -0.0, 1, -1, 0.5, 2.5, 3, -3, 1e-6, -1e-6, 30, -30, 200, -200]

# Torch does not tag these as pointwise, or not in every version.
UNTAGGED = re.compile(
    r"(floor_divide|rsub|masked_fill|threshold|hard(tanh|swish|sigmoid)|leaky_relu|[cg]?elu"
    r"|softplus|mish|silu|log_sigmoid(_forward)?|native_dropout_backward|__i?[lr]shift_|copysign"
    r"|bitwise_.*|eq|ne|[lg][te]|abs|lerp|pow)(_|_backward)?"
)


def is_pointwise(name):
    base = name.removeprefix("aten::").partition(".")[0]
    return UNTAGGED.fullmatch(base) or (
        base != "clone" and torch.Tag.pointwise in op_named(name).tags
    )


POINTWISE = list(filter(is_pointwise, (name for name in ROWS if name.startswith("aten::"))))


def operand(dtype, seed, edges):
    x = sample(3, 23, dtype=dtype, seed=seed)
    if not dtype.is_floating_point:
        return x if seed == 0 else x.masked_fill(x == 0, 1)
    x[0, : len(edges)] = torch.tensor(edges).roll(seed)
    return x


def arguments_for(op, dtype, rng, edges=EDGES):
    for place, parameter in enumerate(op._schema.arguments):
        kind = str(parameter.type)
        if parameter.name in ("mask", "condition"):
            value = sample(23, dtype=torch.bool)
        elif parameter.name == "value" and kind == "Tensor":
            value = torch.tensor(2)
        elif parameter.name == "buffer":
            value = operand(dtype, 1, edges).double().abs().neg().exp().to(dtype)
        elif "Tensor" in kind:
            value = operand(dtype, place, edges)
        elif "str" in kind:
            modes = [None, "trunc", "floor"] if "Optional" in kind else ["none", "tanh"]
            value = rng.choice(modes)
        elif kind == "bool":
            value = rng.random() < 0.5
        elif dtype == torch.bool:
            value = True
        else:
            value = place + (0.5 if dtype.is_floating_point and kind != "int" else 1)
        yield parameter.name, value


@pytest.mark.parametrize("name", POINTWISE)
def test_each_op(name):
    op, rng, checked = op_named(name), random.Random(name), 0
    others = rng.choice(COMPUTED[2:4]), rng.choice(COMPUTED[5:9])
    for dtype in (torch.float32, torch.float64, torch.int64, torch.bool, *others):
        kwargs = dict(arguments_for(op, dtype, rng))
        args = [kwargs.pop(x.name) for x in op._schema.arguments if not x.kwarg_only]
        if dtype not in ROWS[name].types:
            continue
        try:
            op(*(x.clone() if torch.is_tensor(x) else x for x in args), **kwargs)
        except (RuntimeError, TypeError):
            continue
        rough = {"rtol": 0.02, "atol": 0.02} if dtype in COMPUTED[2:4] else {}
        check(op, *args, **kwargs, **rough)
        checked += 1
    assert checked


def test_unary_ops_on_infinities_and_nan():
    x = torch.tensor([INFINITY, -INFINITY, float("nan"), 1e30, -1e30, 1e-30, 2, 0]).repeat(8)
    for name in POINTWISE:
        op = op_named(name)
        is_unary = all(parameter.has_default_value() for parameter in op._schema.arguments[1:])
        # Torch's GELU of an infinity depends on the library that computes it.
        if is_unary and torch.float32 in ROWS[name].types and not re.search("gelu|clamp", name):
            check(op, x)


def test_small_results_keep_their_precision():
    x = torch.cat([-torch.logspace(-9, 1.8, 99), torch.logspace(-9, 1.8, 99)])
    for op in (
        aten.elu,
        aten.softplus,
        aten.mish,
        aten.log_sigmoid_forward,
        aten.log1p,
        aten.expm1,
    ):
        check(op.default, x, rtol=2e-6, atol=0)


def test_waves_are_precise_near_their_zeros_and_far_out():
    zeros = (torch.arange(-3000, 3000).double() * 211 * torch.pi / 2).float()
    for x in (zeros, sample(2000), sample(2000) * 8e4, sample(99) * 1e12):
        for op in (aten.sin.default, aten.cos.default):
            torch.testing.assert_close(run(op, (x,))[0], op(x.double()).float(), rtol=4e-7, atol=0)


def test_types_are_promoted_as_in_torch():
    for first, second in itertools.product(COMPUTED, repeat=2):
        x = sample(5, dtype=first)
        for y in (sample(5, dtype=second, seed=1), sample(dtype=second, seed=1)):
            check(aten.mul.Tensor, x, y)
        check(aten.lt.Tensor, x, sample(5, dtype=second))
    for dtype, number in itertools.product(COMPUTED, (True, 3, 0.1)):
        for op in (aten.add.Tensor, aten.div.Tensor, aten.eq.Scalar):
            check(op, torch.tensor([0.1, 3, 1]).to(dtype), number)
        check(aten.mul.Tensor, sample(dtype=dtype), number)
    check(aten.mul.Tensor, torch.full((3,), 1e-3, dtype=torch.float16), 1e6)
    check(aten.add.Tensor, torch.tensor([2**62 + 1]), 2**62)
    check(aten.add_.Tensor, sample(3), sample(3, dtype=torch.float64))
    check(aten.where.self, sample(3) > 0, sample(3, dtype=torch.int32), sample())


def test_results_are_laid_out_as_in_torch():
    narrow = [sample(3, 1, 1), sample(5), sample(), sample(2, 1, 5, 4).mT]
    for x, y in itertools.product([*layouts(2, 3, 4, 5), *narrow], repeat=2):
        check(aten.sub.Tensor, x, y)
    for x, y in itertools.product(layouts(2, 3, 4, 5)[:3], repeat=2):
        check(aten.where.self, y > 0, x, y)
        check(aten.masked_fill.Scalar, x, y > 0, -INFINITY)
        check(aten.rsub.Tensor, x, y)
        for name in ("hardswish", "hardsigmoid", "silu", "mish", "sigmoid", "tanh", "gelu"):
            check(getattr(aten, f"{name}_backward").default, x, y, strides=name != "gelu")
        check(aten.threshold_backward.default, x, y, 0)
        check(aten.leaky_relu_backward.default, x, y, 0.1, False)
    check(aten.add.Tensor, sample(2, 0, 3), sample(3))


def test_many_tiles_on_threads():
    library.set_threads(3)
    for x in layouts(3, 41, 700)[:4]:
        check(aten.addcmul.default, x[..., :7], sample(7), sample(41, 7))
        check(aten.bitwise_and_.Tensor, x > 0, sample(41, 1) > 0)
        for y in (sample(700), sample(41, 1), sample(3, 1, 700, dtype=torch.int16)):
            check(aten.add.Tensor, x, y, alpha=2)
        check(aten.hardswish_.default, x)
    library.set_threads(1)


def test_operands_may_overlap_the_target():
    x = sample(40, 40)
    for pick in (
        lambda x: (x, x),
        lambda x: (x, x.t()),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x, x[0]),
    ):
        for op in (aten.mul_.Tensor, aten.copy_.default):
            target, other = pick(x.clone())
            expected = op(target.clone(), other.clone())
            run(op, (target, other), wanted="")
            assert torch.equal(target, expected)


def test_powers_and_quotients():
    for exponent in (2, 3, 0.5, -0.5, -1, -2, 1, 0, 1.7):
        check(aten.pow.Tensor_Scalar, sample(37), exponent)
    check(aten.pow.Tensor_Scalar, torch.arange(5), 0.5)
    check(aten.pow.Scalar, 2, sample(3, 4).t())
    check(aten.floor_divide.Scalar, torch.tensor([9, 255], dtype=torch.uint8), -2)
    for mode, dtype in itertools.product(("trunc", "floor"), (torch.float32, torch.int32)):
        check(
            aten.div.Tensor_mode,
            operand(dtype, 0, EDGES),
            operand(dtype, 1, EDGES),
            rounding_mode=mode,
        )
    check(aten.floor_divide.default, torch.tensor([1.0]), torch.tensor([0.1]))
    (lowest,) = run(aten.floor_divide.Scalar, (torch.tensor([-(2**63)]), -1))
    assert lowest.item() == -(2**63)


def test_optional_and_rare_arguments():
    x = sample(37)
    for bounds in ((None, 1), (-1, None), (2, 1), (float("nan"), 1)):
        check(aten.clamp.default, x, *bounds)
    check(aten.clamp.default, x.long(), -0.5, 1)
    check(aten.round.decimals, x * 99, decimals=-1)
    for is_result, scale in itertools.product((False, True), (1, 1.05)):
        check(aten.elu_backward.default, x.flip(0), 1.6, scale, 0.7, is_result, x)


def test_each_of_a_list_is_scaled():
    check(aten._foreach_mul_.Tensor, [sample(3, 4).t(), sample(), sample(0)], torch.tensor(0.3))
    check_refused(aten._foreach_mul_.Tensor, [sample(2)], sample(2))


def test_wrong_operands():
    whole = sample(3, dtype=torch.int64)
    check_refused(aten.add.Tensor, sample(3), sample(4))
    check_refused(aten.add_.Tensor, sample(3), sample(2, 3))
    check_refused(aten.add_.Tensor, whole, 0.5)
    check_refused(aten.add_.Tensor, sample(1).expand(3), 1)
    check_refused(aten.sub.Tensor, whole > 0, whole > 0)
    check_refused(aten.remainder.Scalar, whole, 0)
    check_refused(aten.pow.Tensor_Scalar, whole, -1)
    check_refused(aten.div.Tensor_mode, whole, whole, rounding_mode="up")
    check_refused(aten.bitwise_and.Scalar, whole, 0.5)
    check_refused(aten.clamp.default, whole)
    check_refused(aten.where.self, whole, whole, whole)
    check_refused(aten.gelu.default, sample(3), approximate="erf")
    with pytest.raises(KernelError, match="does not broadcast"):
        run(aten.add.Tensor, (sample(3), sample(3)), {"alpha": sample(2)})

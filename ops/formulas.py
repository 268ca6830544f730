"""The op table's elementwise ops, which the fusion pass may group.

A formula's text is C++ over the operands a, b, c and d of type R, which is float or double. The
CPU's loops and the CUDA kernels are both made from it. ops/math.h has its functions.

Programs' files name formulas, so a formula keeps its name and meaning for good.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Formula:
    name: str
    text: str
    operands: str = "self"  # The op's arguments that are a, b, c and d.

    # The ops that it stands for, in place or not, if not just the one of its own name.
    ops: str = ""

    # What the op's other arguments must be.
    when: Mapping[str, object] = field(default_factory=dict)

    compares: bool = False


def _compare(name: str, sign: str) -> Formula:
    return Formula(name, f"R(a {sign} b)", "self other", compares=True)


_BINARY = "self other"
_BACKWARD = "grad_output self"
_CLAMPED = "minimum(c, maximum(b, a))"  # In this order, a zero at a bound keeps its sign.
_INNER = "R(0.7978845608028654) * ({0} + R(0.044715) * {0} * {0} * {0})"  # Of GELU's tanh form.

FORMULAS = (
    Formula("abs", "absolute(a)"),
    Formula("add", "multiply_add(c, b, a)", "self other alpha"),
    Formula("addcdiv", "a + d * b / c", "self tensor1 tensor2 value"),
    Formula("addcmul", "a + d * b * c", "self tensor1 tensor2 value"),
    Formula("clamp", _CLAMPED, "self min max"),
    Formula("clamp_max", "minimum(b, a)", "self max", "clamp clamp_max", {"min": None}),
    Formula("clamp_min", "maximum(b, a)", "self min", "clamp clamp_min", {"max": None}),
    Formula(
        "copy",
        "a",
        ops="_to_copy",
        when={"layout": "strided", "device": "main", "memory_format": "preserve_format"},
    ),
    Formula("cube", "a * a * a", ops="pow", when={"exponent": 3}),
    Formula("div", "a / b", _BINARY, when={"rounding_mode": None}),
    _compare("eq", "=="),
    Formula("erf", "error_function(a)"),
    Formula("exp", "exponential(a)"),
    _compare("ge", ">="),
    Formula("gelu", "a * normal_share(a)", when={"approximate": "none"}),
    Formula(
        "gelu_backward",
        "a * (normal_share(b) + b * R(0.3989422804014327) * exponential(R(-0.5) * b * b))",
        _BACKWARD,
        when={"approximate": "none"},
    ),
    Formula(
        "gelu_tanh",
        f"R(0.5) * a * (1 + hyperbolic_tangent({_INNER.format('a')}))",
        ops="gelu",
        when={"approximate": "tanh"},
    ),
    Formula(
        "gelu_tanh_backward",
        f"a * gelu_slope(b, hyperbolic_tangent({_INNER.format('b')}))",
        _BACKWARD,
        "gelu_backward",
        {"approximate": "tanh"},
    ),
    _compare("gt", ">"),
    Formula("hardsigmoid", "ramp(a) / 6"),
    Formula("hardsigmoid_backward", "absolute(b) < 3 ? a * R(1.0 / 6) : R(0)", _BACKWARD),
    Formula("hardswish", "a * ramp(a) / 6"),
    Formula("hardswish_backward", "b <= -3 ? R(0) : b >= 3 ? a : a * (b / 3 + R(0.5))", _BACKWARD),
    Formula("hardtanh", _CLAMPED, "self min_val max_val"),
    Formula("hardtanh_backward", "b <= c || b >= d ? R(0) : a", f"{_BACKWARD} min_val max_val"),
    _compare("le", "<="),
    Formula("leaky_relu", "a > 0 ? a : a * b", "self negative_slope"),
    Formula("leaky_relu_backward", "b > 0 ? a : a * c", f"{_BACKWARD} negative_slope"),
    Formula("log", "logarithm(a)"),
    _compare("lt", "<"),
    Formula("masked_fill", "b != 0 ? c : a", "self mask value"),
    Formula("maximum", "maximum(a, b)", _BINARY),
    Formula("minimum", "minimum(a, b)", _BINARY),
    Formula("mul", "a * b", _BINARY),
    Formula("native_dropout_backward", "a * b * c", "grad_output mask scale"),
    _compare("ne", "!="),
    Formula("neg", "-a"),
    Formula("reciprocal", "1 / a"),
    Formula("relu", "a < 0 ? R(0) : a"),
    Formula("rsqrt", "1 / square_root(a)"),
    Formula("rsub", "multiply_add(-c, a, b)", "self other alpha"),
    Formula("same", "a", ops="pow", when={"exponent": 1}),
    Formula("sigmoid", "logistic(a)"),
    Formula("sigmoid_backward", "a * (1 - b) * b", "grad_output output"),
    Formula("silu", "a * logistic(a)"),
    Formula("silu_backward", "a * silu_slope(b, logistic(b))", _BACKWARD),
    Formula("sqrt", "square_root(a)"),
    Formula("square", "a * a", ops="pow", when={"exponent": 2}),
    Formula("sub", "multiply_add(-c, b, a)", "self other alpha"),
    Formula("tanh", "hyperbolic_tangent(a)"),
    Formula("tanh_backward", "a * (1 - b * b)", "grad_output output"),
    Formula("threshold_backward", "b <= c ? R(0) : a", f"{_BACKWARD} threshold"),
    # These three give a result the precision that it would have in memory.
    Formula("to_bfloat16", "R(from_bfloat16(to_bfloat16(float(a))))", ops="-"),
    Formula("to_float16", "R(from_float16(to_float16(float(a))))", ops="-"),
    Formula("to_float32", "R(float(a))", ops="-"),
    Formula("where", "a != 0 ? b : c", "condition self other"),
)

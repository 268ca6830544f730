"""Matches nodes with the op table's formulas, and writes the code of a fused op."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fatwood import _op_table
from fatwood._passes.analysis import Json, arguments, tagged

_FLOATS = {"float16", "bfloat16", "float32", "float64"}
_LOADED = _FLOATS | {"int64", "int32", "uint8", "bool"}

# The types whose every value a floating-point type holds.
_HOLDS = {
    "float16": {"float16", "uint8", "bool"},
    "bfloat16": {"bfloat16", "uint8", "bool"},
    "float32": {"float32", "float16", "bfloat16", "uint8", "bool"},
}

# Arguments that cannot change a result, whose type is known.
_IGNORED = {"dtype", "non_blocking", "pin_memory", "self_is_result"}


@dataclass(frozen=True)
class Step:
    formula: str
    operands: list[Any]
    result: Json
    precision: str  # The type that torch converts the operands to.
    origin: Json  # The node's source and module.


def _is_number(operand: Any) -> bool:
    return isinstance(operand, int | float) or any(tag in operand for tag in ("size", "float"))


def _fits_16_bits(number: float) -> bool:
    """In bfloat16's eight digits and float16's range."""
    fraction, exponent = math.frexp(number)
    return (fraction * 256).is_integer() and -13 <= exponent <= 16


def _rounds_by_device(
    formula: str, operands: Sequence[Any], precision: str, bindings: Mapping[int, Json]
) -> bool:
    """Whether torch's kernels disagree on rounding a lone number to 16 bits before they use it."""
    if precision not in ("float16", "bfloat16"):
        return False
    if formula in ("mul", "div"):
        tensors = (bindings[operand["value"]] for operand in tagged(list(operands), "value"))
        return any(
            tensor["type"] not in _HOLDS[precision] and all(size == 1 for size in tensor["shape"])
            for tensor in tensors
        )
    return formula in ("add", "sub", "rsub", "hardtanh_backward") and (
        any(tagged(list(operands), "size"))
        or not all(_fits_16_bits(x) for x in operands if isinstance(x, int | float))
    )


def match(node: Json, result: Json, bindings: Mapping[int, Json]) -> Step | None:
    """For a node whose result is floating-point, or compares such tensors of one type."""
    given = arguments(node)
    base = node["op"].partition(".")[0].removesuffix("_")
    for formula, names, conditions, compares in _op_table.FORMULAS.get(base, ()):
        operands: list[Any] = [given.get(name) for name in names]
        others = {k: v for k, v in given.items() if k not in names and k not in _IGNORED}
        if not all(isinstance(each, int | float | dict) for each in operands) or not all(
            value is None
            or (key in conditions and value in (conditions[key], {key: conditions[key]}))
            for key, value in others.items()
        ):
            continue
        types = {bindings[each["value"]]["type"] for each in tagged(operands, "value")}
        precision = next(iter(types)) if compares and len(types) == 1 else result["type"]
        if (
            types
            and types <= _LOADED
            and precision in _FLOATS
            and (not compares or result["type"] == "bool")
            and all(_is_number(each) or "value" in each for each in operands)
            and not _rounds_by_device(formula, operands, precision, bindings)
        ):
            origin = {key: node[key] for key in ("source", "module") if node.get(key)}
            return Step(formula, operands, result, precision, origin)
    return None


def inputs_of(steps: Sequence[Step]) -> list[int]:
    made = {step.result["value"] for step in steps}
    read = (each["value"] for step in steps for each in tagged(step.operands, "value"))
    return list(dict.fromkeys(value for value in read if value not in made))


def scalars_of(steps: Sequence[Step]) -> dict[str, Any]:
    """By their JSON."""
    numbers = (each for step in steps for each in step.operands if _is_number(each))
    return {json.dumps(each): int(each) if isinstance(each, bool) else each for each in numbers}


def code_for(
    steps: Sequence[Step],
    inputs: Sequence[int],
    stored: Sequence[Json],
    bindings: Mapping[int, Json],
) -> str:
    """Rounds wherever eager torch would have written a narrower type to memory."""
    register = "float64" if any(step.precision == "float64" for step in steps) else "float32"
    scalars = list(scalars_of(steps))
    names = {value: f"x{i}" for i, value in enumerate(inputs)}
    lines: dict[str, str] = {}
    exact = set(names.values())

    def emit(formula: str, *operands: str) -> str:
        return lines.setdefault(f"{formula}({', '.join(operands)})", f"v{len(lines)}")

    def rounded(name: str, precision: str) -> str:
        is_narrower = precision in _HOLDS and precision != register
        return emit(f"to_{precision}", name) if is_narrower else name

    def read(operand: Any, step: Step) -> str:
        compares = step.result["type"] == "bool"
        if _is_number(operand):  # Torch's arithmetic takes a number as a float, and no narrower.
            name = f"c{scalars.index(json.dumps(operand))}"
            return rounded(
                name, step.precision if compares or step.precision == "float64" else "float32"
            )
        name, own = names[operand["value"]], bindings[operand["value"]]["type"]
        name = name if name in exact else rounded(name, own)
        fits = own in _HOLDS.get(step.precision, _LOADED) or step.formula == "copy"
        return name if fits else rounded(name, step.precision)

    for step in steps:
        names[step.result["value"]] = emit(step.formula, *(read(x, step) for x in step.operands))
    stores = [f"{each['type']}({names[each['value']]})" for each in stored]
    return ("double: " if register == "float64" else "") + "; ".join([*lines, *stores])

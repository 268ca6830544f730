"""Matches nodes with the op table's formulas, and writes the code of a fused op."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fatwood import _op_table
from fatwood._graph import Computed, Node, Place, Value, masks, values_in
from fatwood._graph.code import FUSED, INPUT, SCALAR, STATEMENT, Code, Register, Statement, Store
from fatwood._graph.values import Operand, torch_name

_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_LOADED = _FLOATS | {torch.int64, torch.int32, torch.uint8, torch.bool}

# The types whose every value a floating-point type holds.
_HOLDS = {
    torch.float16: {torch.float16, torch.uint8, torch.bool},
    torch.bfloat16: {torch.bfloat16, torch.uint8, torch.bool},
    torch.float32: {torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.bool},
}

# Arguments that cannot change a result, whose type is known.
_IGNORED = {"dtype", "non_blocking", "pin_memory", "self_is_result"}


@dataclass(frozen=True)
class Step:
    formula: str
    operands: list[Operand]
    result: Value
    precision: torch.dtype  # The type that torch converts the operands to.
    node: Node


def _is_number(operand: Operand) -> bool:
    return isinstance(operand, int | float | Computed)


def _fits_16_bits(number: float) -> bool:
    """In bfloat16's eight digits and float16's range."""
    fraction, exponent = math.frexp(number)
    return not math.isfinite(number) or ((fraction * 256).is_integer() and -13 <= exponent <= 16)


def _rounds_by_device(formula: str, operands: list[Operand], precision: torch.dtype) -> bool:
    """Whether torch's kernels disagree on rounding a lone number to 16 bits before they use it."""
    if precision not in (torch.float16, torch.bfloat16):
        return False
    if formula in ("mul", "div"):
        return any(
            value.dtype not in _HOLDS[precision] and all(size == 1 for size in value.shape)
            for value in values_in(operands)
        )
    return formula in ("add", "sub", "rsub", "hardtanh_backward") and any(
        isinstance(operand, Computed) or not _fits_16_bits(operand)
        for operand in filter(_is_number, operands)
    )


def _as_in_table(operand: Operand) -> object:
    if isinstance(operand, torch.layout | torch.memory_format):
        return torch_name(operand)
    return operand.value if isinstance(operand, Place) else operand


def match(node: Node, result: Value) -> Step | None:
    """For a node whose result is floating-point, or compares such tensors of one type."""
    if node.op == FUSED and node.arguments["code"] == masks.code_for(result.dtype):
        return Step(masks.KEEP, node.operands[:2], result, torch.float32, node)
    for formula, names, conditions, compares in _op_table.FORMULAS.get(node.family, ()):
        operands = [node.arguments.get(name) for name in names]
        if not all(_is_number(operand) or isinstance(operand, Value) for operand in operands):
            continue
        if not all(
            operand is None or (name in conditions and _as_in_table(operand) == conditions[name])
            for name, operand in node.arguments.items()
            if name not in names and name not in _IGNORED
        ):
            continue
        types = {value.dtype for value in values_in(operands)}
        precision = next(iter(types)) if compares and len(types) == 1 else result.dtype
        if (
            types
            and types <= _LOADED
            and precision in _FLOATS
            and (not compares or result.dtype == torch.bool)
            and not _rounds_by_device(formula, operands, precision)
        ):
            return Step(formula, operands, result, precision, node)
    return None


def inputs_of(steps: Sequence[Step]) -> list[Value]:
    made = {step.result for step in steps}
    read = (value for step in steps for value in values_in(step.operands))
    return list(dict.fromkeys(value for value in read if value not in made))


def scalars_of(steps: Sequence[Step]) -> dict[str, Operand]:
    """By their `repr`, which tells 1 from 1.0, and 0.0 from -0.0."""
    numbers = (operand for step in steps for operand in step.operands if _is_number(operand))
    return {repr(number): int(number) if isinstance(number, bool) else number for number in numbers}


def code_for(steps: Sequence[Step], inputs: Sequence[Value], stored: Sequence[Value]) -> Code:
    """Rounds wherever eager torch would have written a narrower type to memory."""
    is_double = any(step.precision == torch.float64 for step in steps)
    widest = torch.float64 if is_double else torch.float32
    scalars = list(scalars_of(steps))
    registers = {value: Register(INPUT, number) for number, value in enumerate(inputs)}
    statements: dict[Statement, Register] = {}

    def emit(formula: str, *operands: Register) -> Register:
        fresh = Register(STATEMENT, len(statements))
        return statements.setdefault(Statement(formula, operands), fresh)

    def rounded(register: Register, precision: torch.dtype) -> Register:
        is_narrower = precision in _HOLDS and precision != widest
        return emit(f"to_{torch_name(precision)}", register) if is_narrower else register

    def read(operand: Operand, step: Step) -> Register:
        if _is_number(operand):  # Torch's arithmetic takes a number as a float, and no narrower.
            is_converted = step.result.dtype == torch.bool or step.precision == torch.float64
            register = Register(SCALAR, scalars.index(repr(operand)))
            return rounded(register, step.precision if is_converted else torch.float32)
        register = registers[operand]
        register = register if register.kind == INPUT else rounded(register, operand.dtype)
        fits = operand.dtype in _HOLDS.get(step.precision, _LOADED) or step.formula == "copy"
        return register if fits else rounded(register, step.precision)

    for step in steps:
        if step.formula == masks.KEEP:  # Neither its key nor its chance may be rounded.
            key, chance = step.operands
            operands = [registers[key], Register(SCALAR, scalars.index(repr(chance)))]
        else:
            operands = [read(operand, step) for operand in step.operands]
        registers[step.result] = emit(step.formula, *operands)
    stores = tuple(Store(value.dtype, registers[value]) for value in stored)
    return Code(tuple(statements), stores, widest)

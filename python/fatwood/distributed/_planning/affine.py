"""Says whether an op commutes with a mean, or with a sum, over versions of some of its operands."""

import re
from collections.abc import Container

from fatwood.distributed import _patterns
from fatwood.distributed._patterns import Call

_PRODUCTS = {"bmm", "convolution", "dot", "mm", "mv"}

# By op, and by formula in fused code: the operands that may vary together. `|` separates choices.
_OPS = {
    **dict.fromkeys(("cumsum", "diagonal", "flip", "gather", "masked_fill", "roll"), "self"),
    **dict.fromkeys(("_index_put_impl", "index_put"), "self values"),
    "_to_copy": "self",
    "addmm": "self mat1 | self mat2",
    "index_add": "self source",
    "scatter_add": "self src",
    "where": "self other",
}
_FORMULAS: dict[str, tuple[set[int], ...]] = {
    **dict.fromkeys(("add", "rsub", "sub"), ({0, 1},)),
    **dict.fromkeys(("copy", "div", "masked_fill", "neg", "same"), ({0},)),
    "mul": ({0}, {1}),
    "where": ({1, 2},),
}


def _is_affine_code(code: str, varying: set[str]) -> bool:
    for number, line in enumerate(code.removeprefix("double: ").split("; ")):
        formula, *operands = re.findall(r"\w+", line)
        if places := {i for i, name in enumerate(operands) if name in varying}:
            choices = ({0},) if "float" in formula else _FORMULAS.get(formula, ())
            if not any(places <= choice for choice in choices):
                return False
            varying.add(f"v{number}")
    return True


def is_affine(name: str, call: Call, varying: Container[int]) -> bool:
    """In those values, so that the mean of its results is its result for their means."""
    operands = [key for key, tensor in call.operands() if tensor.value in varying]
    if name == "fatwood::fused":
        inputs = {f"x{i}" for i, x in enumerate(call.arguments["inputs"]) if x.value in varying}
        return _is_affine_code(call.arguments["code"], inputs)
    rounds = any(x and not (x.dtype.is_floating_point or x.dtype.is_complex) for x in call.results)
    if rounds and name in ("_to_copy", "copy"):
        return False
    if name in _PRODUCTS:
        return len(operands) == 1
    row = _patterns.row_for(call, apart=True)
    choices = _OPS.get(name) or (row.linear if row else "")
    return any(set(operands) <= set(choice.split()) for choice in choices.split("|"))


def is_linear(name: str, call: Call, varying: Container[int]) -> bool:
    """For one that is affine: whether it adds nothing that does not vary, as far as is known."""
    if not all(tensor.value in varying for _, tensor in call.operands()):
        return False
    row = _patterns.row_for(call, apart=True)
    return name == "_to_copy" or bool(_patterns.pattern_of(call, row).linear)

"""Says whether an op commutes with a mean, or with a sum, over versions of some of its operands."""

from collections.abc import Container

from fatwood import _op_table
from fatwood._graph import Node, Value
from fatwood.distributed import _patterns
from fatwood.distributed._patterns import Call


def is_affine(node: Node, call: Call, varying: Container[Value]) -> bool:
    """In those values, so that the mean of its results is its result for their means."""
    operands = [key for key, tensor in call.operands() if tensor.value in varying]
    rounds = any(x and not (x.dtype.is_floating_point or x.dtype.is_complex) for x in call.results)
    if rounds and node.name in ("_to_copy", "copy"):
        return False
    row = _patterns.row_for(call, apart=True)
    choices = _op_table.AFFINE.get(node.family) or (row.linear if row else "")
    return any(set(operands) <= set(choice.split()) for choice in choices.split("|"))


def is_linear(node: Node, call: Call, varying: Container[Value]) -> bool:
    """For one that is affine: whether it adds nothing that does not vary, as far as is known."""
    if not all(tensor.value in varying for _, tensor in call.operands()):
        return False
    row = _patterns.row_for(call, apart=True)
    return node.name == "_to_copy" or bool(_patterns.pattern_of(call, row).linear)

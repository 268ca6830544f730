"""Masks that follow from a key, as dropout's do. docs/formats.md defines their elements."""

import torch

from fatwood._graph.code import FUSED, INPUT, SCALAR, STATEMENT, Code, Register, Statement, Store
from fatwood._graph.nodes import Node
from fatwood._graph.operators import overload_named
from fatwood._graph.values import Value

DRAW = "aten::bernoulli_.float"  # Torch's own way to make one.
# The op that draws a key, and its bound. A step gives this overload its own generator, where for
# the plain one it would have to borrow torch's, which other threads may be using.
KEY, KEYS = "aten::randint.generator", 2**63 - 1
KEEP = "keep"  # The statement of a fused op that makes a mask.
ATTENTION = "fatwood::fused_attention"


def code_for(dtype: torch.dtype) -> Code:
    """Of a fused op that makes a mask and nothing else."""
    statement = Statement(KEEP, (Register(INPUT, 0), Register(SCALAR, 0)))
    return Code((statement,), (Store(dtype, Register(STATEMENT, 0)),), torch.float32)


def node_for(key: Value, chance: float, mask: Value, origin: Node) -> Node:
    """`key` has the mask's shape."""
    args = [[key], [chance], code_for(mask.dtype)]
    return Node(FUSED, args, [[mask]], source=origin.source, module=origin.module)


def new_key() -> torch.Tensor:
    options = {"generator": None, "dtype": torch.int64, "device": torch.device("cpu")}
    key: torch.Tensor = overload_named(KEY)(KEYS, [], **options)
    return key

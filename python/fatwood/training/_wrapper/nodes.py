"""What the nodes of Dynamo's graphs are, and how one is run."""

import operator
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fatwood._internals import dynamo, eager
from fatwood._internals.dynamo import example_of as example_of

NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)

TORCH = os.path.dirname(torch.__file__) + os.sep

# These have a result, and also touch state that no trace sees.
_STATEFUL = re.compile(
    r"\w*(seed|rng_state)\w*|requires_grad_|detach_|set_|grad|register_hook"
    rf"|{dynamo.CHECKPOINT}|shallow_copy_data_"
)
_RESHAPES_IN_PLACE = re.compile(
    r"(t|transpose|swapaxes|swapdims|(un)?squeeze|as_strided|resize\w*)_"
)


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_number(node: Node) -> bool:
    return isinstance(example_of(node), NUMBERS)


def is_tensor(node: Node) -> bool:
    return isinstance(example_of(node), torch.Tensor)


def mark_wrapped_floats(graph: torch.fx.Graph) -> None:
    """To be called while Dynamo compiles."""
    for node in graph.find_nodes(op="placeholder"):
        node.meta["is_wrapped_float"] = dynamo.passes_float_as_tensor(node)


def is_wrapped_float(node: Node) -> bool:
    return bool(node.meta.get("is_wrapped_float"))


def is_weight(node: Node) -> bool:
    """Whether Dynamo found it in a module or a global, and not among the arguments."""
    return node.op == "get_attr" or not dynamo.is_argument(node)


def is_context(node: Node) -> bool:
    return bool(dynamo.CONTEXTS.fullmatch(name_of(node)))


def is_checkpoint(node: Node) -> bool:
    return name_of(node) == dynamo.CHECKPOINT


def reshapes_in_place(node: Node) -> bool:
    return bool(_RESHAPES_IN_PLACE.fullmatch(name_of(node)))


def needs_python(node: Node) -> bool:
    """Whether a program would lose what it does. That is assumed of all that is not known."""
    if node.op == "call_module" or _STATEFUL.fullmatch(name_of(node)):
        return True
    if isinstance(example_of(node), (torch.Tensor, tuple, list, *NUMBERS)):
        return False
    is_op = isinstance(node.target, eager.OpOverload | eager.OpOverloadPacket)
    is_operator = getattr(node.target, "__module__", "") == "_operator"
    return not (
        is_op or is_operator or is_context(node) or dynamo.STATEMENTS.fullmatch(name_of(node))
    )


def operands_of(node: Node) -> list[Node]:
    """Without the graphs that a node may take."""
    return [operand for operand in node.all_input_nodes if not is_subgraph(operand)]


def is_subgraph(node: Node) -> bool:
    return node.op == "get_attr" and not isinstance(attribute_of(node), torch.Tensor)


def attribute_of(node: Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def arguments_of(node: Node, value_of: Callable[[Node], Any]) -> tuple[Any, Any]:
    def find(operand: Node) -> Any:
        return attribute_of(operand) if is_subgraph(operand) else value_of(operand)

    return map_arg(node.args, find), map_arg(node.kwargs, find)


def evaluate(node: Node, value_of: Callable[[Node], Any]) -> Any:
    args, kwargs = arguments_of(node, value_of)
    if node.op == "call_method":
        return getattr(args[0], str(node.target))(*args[1:], **kwargs)
    function: Any = attribute_of(node) if node.op == "call_module" else node.target
    return function(*args, **kwargs)


def plain_path(path: str) -> str:
    """Such as "layers.0.weight", from Dynamo's "L['self']._modules['layers']..."."""
    words = re.findall(r"\w+", path)
    skipped = {"L", "G", "getattr", *eager.MODULE_DICTS}
    root, *rest = [word for word in words if word not in skipped] or [""]
    return ".".join(rest if root in ("self", "model", "fn", "kwargs") else [root, *rest])


def place_of(node: Node) -> tuple[str, str]:
    """The user's innermost line, or else that of torch's layer, and the module that it is in."""
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [line for line in lines if "_wrapper" + os.sep not in line[0]]
    lines = [line for line in lines if not line[0].startswith(TORCH)] or lines
    path, kind = [("", None), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    if not lines and (code := getattr(getattr(kind, "forward", None), "__code__", None)):
        lines = [(code.co_filename, code.co_firstlineno)]
    source = f"{os.path.basename(lines[-1][0])}:{lines[-1][1]}" if lines else node.name
    return source, plain_path(path)

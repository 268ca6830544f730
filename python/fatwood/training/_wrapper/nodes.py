"""What the nodes of Dynamo's graphs are, and how one is run."""

import operator
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)

TORCH = os.path.dirname(torch.__file__) + os.sep

# These set the thread's state, in pairs around the nodes that they apply to.
_CONTEXT = re.compile(
    r"_set_(fwd_)?grad_enabled|_(enter|exit)_(autocast|dual_level)|set_autocast_\w+"
    r"|clear_autocast_cache|\w+_(in|de)crement_nesting|_saved_tensors_hooks_(dis|en)able"
    r"|set_inplace_requires_grad_allowed|(push|pop)_dynamic_layer_stack|lazy_load_decompositions"
)
# These have no result, and a trace keeps all that they do.
_STATEMENT = re.compile(r"_check\w*|_assert\w*|_foreach_\w+_|_log_api_usage_once|__setitem__")
# These have a result, and also touch state that no trace sees.
_STATEFUL = re.compile(
    r"\w*(seed|rng_state)\w*|requires_grad_|detach_|set_|grad|register_hook"
    r"|tag_activation_checkpoint|shallow_copy_data_"
)
_RESHAPES_IN_PLACE = re.compile(
    r"(t|transpose|swapaxes|swapdims|(un)?squeeze|as_strided|resize\w*)_"
)


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def example_of(node: Node) -> Any:
    """The node's value in Dynamo's own trace."""
    return node.meta.get("example_value")


def is_number(node: Node) -> bool:
    return isinstance(example_of(node), NUMBERS)


def is_tensor(node: Node) -> bool:
    return isinstance(example_of(node), torch.Tensor)


def mark_wrapped_floats(graph: torch.fx.Graph) -> None:
    """Dynamo passes a float that changes as a tensor, and says so only while it compiles."""
    for node in graph.find_nodes(op="placeholder"):
        is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
        node.meta["is_wrapped_float"] = is_wrapped and not node.meta["grapharg"].is_tensor


def is_wrapped_float(node: Node) -> bool:
    return bool(node.meta.get("is_wrapped_float"))


def is_weight(node: Node) -> bool:
    """Whether Dynamo found it in a module or a global, and not among the arguments."""
    kind = getattr(getattr(node, "_dynamo_source", None), "guard_source", None)
    name = getattr(kind() if callable(kind) else kind, "name", "LOCAL")
    return node.op == "get_attr" or name != "LOCAL"


def is_context(node: Node) -> bool:
    return bool(_CONTEXT.fullmatch(name_of(node)))


def is_checkpoint(node: Node) -> bool:
    return name_of(node) == "tag_activation_checkpoint"


def reshapes_in_place(node: Node) -> bool:
    return bool(_RESHAPES_IN_PLACE.fullmatch(name_of(node)))


def needs_python(node: Node) -> bool:
    """Whether a program would lose what it does. That is assumed of all that is not known."""
    if node.op == "call_module" or _STATEFUL.fullmatch(name_of(node)):
        return True
    if isinstance(example_of(node), (torch.Tensor, tuple, list, *NUMBERS)):
        return False
    is_op = isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    is_operator = getattr(node.target, "__module__", "") == "_operator"
    return not (is_op or is_operator or is_context(node) or _STATEMENT.fullmatch(name_of(node)))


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
    skipped = {"L", "G", "getattr", "_modules", "_parameters", "_buffers"}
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

"""Tensors, ops, modules, autograd, and the modes of torch's dispatcher."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx._symbolic_trace import is_fx_symbolic_tracing as is_fx_symbolic_tracing
from torch.nn import _reduction
from torch.nn.attention import SDPBackend
from torch.utils import _device, _mode_utils, _python_dispatch, _pytree

from fatwood._internals import names_in

tree_leaves = _pytree.tree_leaves
tree_map_only = _pytree.tree_map_only

# Tensors.

check = torch._check
has_storage = torch._C._has_storage
is_wrapper_subclass = _python_dispatch.is_traceable_wrapper_subclass
make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
no_torch_function: Any = torch._C._disabled_torch_function_impl
# With this attribute, any tensor is an instance of nn.Parameter.
(IS_PARAMETER,) = names_in(torch.nn.parameter, "_is_param")


def memory_of(tensor: torch.Tensor) -> int:
    """The same for all tensors that share a storage, even one without data."""
    storage: torch.UntypedStorage = tensor.untyped_storage()
    return int(storage._cdata)


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def version_of(tensor: torch.Tensor) -> int:
    return tensor._version


def set_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    """Torch's own setter, for a subclass that overrides it."""
    vars(torch._C.TensorBase)["data"].__set__(tensor, data)


# Ops.

OpOverload = torch._ops.OpOverload
OpOverloadPacket = torch._ops.OpOverloadPacket
HigherOrderOperator = torch._ops.HigherOrderOperator
schema_named = torch._C._get_schema
reduction_number = _reduction.get_enum
local_scalar = torch.ops.aten._local_scalar_dense
zeros_without_memory = torch.ops.aten._efficientzerotensor.default
pack_padded_sequence = torch._pack_padded_sequence
pad_packed_sequence = torch._pad_packed_sequence
pad_sequence = torch._C._nn.pad_sequence


def schema_of(op: torch._ops.OpOverload) -> Any:
    return op._schema


def call_composite(op: torch._ops.OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs the C++ that writes an op in others. NotImplemented if it has none."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
    return op._op_dk(key, *args, **kwargs) if has_kernel else NotImplemented


ATTENTION_IS_ENABLED = {
    SDPBackend.MATH: torch._C._get_math_sdp_enabled,
    SDPBackend.FLASH_ATTENTION: torch._C._get_flash_sdp_enabled,
    SDPBackend.EFFICIENT_ATTENTION: torch._C._get_mem_efficient_sdp_enabled,
    SDPBackend.CUDNN_ATTENTION: torch._C._get_cudnn_sdp_enabled,
}

# Modules.

BatchNorm = torch.nn.modules.batchnorm._BatchNorm
MODULE_DICTS = names_in(torch.nn.Module, "_buffers", "_modules", "_parameters")
# The method that runs a module with its hooks, and the attribute that is called in its place.
MODULE_CALL, COMPILED_CALL = names_in(torch.nn.Module, "_call_impl", "_compiled_call_impl")


def parameters_of(module: torch.nn.Module) -> dict[str, Any]:
    """The module's own dict, without its children's."""
    return module._parameters


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    return module._buffers


def is_persistent(module: torch.nn.Module, buffer: str) -> bool:
    return buffer not in module._non_persistent_buffers_set


def uncompiled(module: torch.nn.Module) -> torch.nn.Module | None:
    """What torch.compile made it from, if it did. `isinstance` would import Dynamo."""
    if type(module).__name__ != "OptimizedModule":
        return None
    compiled: torch._dynamo.OptimizedModule = module  # type: ignore[assignment]
    return compiled._orig_mod


# Autograd.

backward_pass_id = torch._C._current_graph_task_id
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
running_node = torch._C._current_autograd_node
run_backward = torch.autograd.graph._engine_run_backward
replaying_views = torch.autograd.grad_mode._force_original_view_tracking


def gradient_hooks(tensor: torch.Tensor) -> Iterable[Callable[..., Any]]:
    return (tensor._backward_hooks or {}).values()


def has_accumulation_hooks(tensor: torch.Tensor) -> bool:
    return bool(tensor._post_accumulate_grad_hooks)


def has_saving_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def number_of(node: torch.autograd.graph.Node) -> int:
    """Each thread numbers its nodes as it makes them."""
    return node._sequence_nr()


def last_node_number() -> int:
    return torch._C._autograd._get_sequence_nr() - 1


def after_backward_pass(callback: Callable[[], Any]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


# Modes.

TorchDispatchMode = _python_dispatch.TorchDispatchMode
in_functorch_transform = torch._C._are_functorch_transforms_active
no_dispatch = _mode_utils.no_dispatch
without_dispatch_modes = _python_dispatch._disable_current_modes
without_torch_function = torch._C.DisableTorchFunction
_BATCHED_GRADIENTS = torch._C._dispatch_key_parse("VmapMode")


def ops_are_observed() -> bool:
    """Whether a tracer, a mode or a transform is at work, which must see each of torch's ops."""
    modes = torch._C._is_torch_function_mode_enabled() and not all(
        isinstance(mode, _device.DeviceContext)
        for mode in torch.overrides._get_current_function_mode_stack()
    )
    return bool(
        modes
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._dispatch_tls_is_dispatch_key_included(_BATCHED_GRADIENTS)
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
    )

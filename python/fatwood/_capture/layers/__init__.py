"""Torch functions that are traced as something else, since their own C++ cannot be traced."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from fatwood._capture.layers import attention, cells, indexing, losses, packing, recurrent, sampling
from fatwood._capture.layers.packing import check_forward_args as check_forward_args
from fatwood._internals import eager

# Each takes its function's arguments, and may return NotImplemented to leave the call as it is.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **attention.SUBSTITUTES,
    **cells.SUBSTITUTES,
    **indexing.SUBSTITUTES,
    **losses.SUBSTITUTES,
    **packing.SUBSTITUTES,
    **recurrent.SUBSTITUTES,
    **sampling.SUBSTITUTES,
}


class _Substituting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        substitute, kwargs = SUBSTITUTES.get(func), kwargs or {}
        result = substitute(*args, **kwargs) if substitute else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result


def run_backward(*args: Any, **kwargs: Any) -> Any:
    """Activation checkpointing runs layers again in here, where the tracer sees no function."""
    with _Substituting():
        return eager.run_backward(*args, **kwargs)

"""The state of torch that decides which ops a block runs."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._device import DeviceContext

_ATTENTION = {
    SDPBackend.MATH: torch._C._get_math_sdp_enabled,
    SDPBackend.FLASH_ATTENTION: torch._C._get_flash_sdp_enabled,
    SDPBackend.EFFICIENT_ATTENTION: torch._C._get_mem_efficient_sdp_enabled,
    SDPBackend.CUDNN_ATTENTION: torch._C._get_cudnn_sdp_enabled,
}


class Settings(NamedTuple):
    records_gradients: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    attention: tuple[bool, ...]

    @staticmethod
    def now() -> "Settings":
        kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        return Settings(
            torch.is_grad_enabled(),
            tuple([(kind, torch.get_autocast_dtype(kind)) for kind in kinds]),
            tuple([is_enabled() for is_enabled in _ATTENTION.values()]),
        )

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        before = Settings.now()
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.records_gradients))
            for kind in {*dict(self.autocast), *dict(before.autocast)}:
                dtype = dict(self.autocast).get(kind)
                stack.enter_context(torch.autocast(kind, dtype, bool(dtype), cache_enabled=False))
            if self.attention != before.attention:
                pairs = zip(_ATTENTION, self.attention, strict=True)
                stack.enter_context(sdpa_kernel([kernel for kernel, is_on in pairs if is_on]))
            yield


def ops_are_observed() -> bool:
    """Whether a tracer, a mode or a transform is at work, which must see each of torch's ops."""
    modes = torch._C._is_torch_function_mode_enabled() and not all(
        isinstance(mode, DeviceContext)
        for mode in torch.overrides._get_current_function_mode_stack()
    )
    return bool(
        modes
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
    )

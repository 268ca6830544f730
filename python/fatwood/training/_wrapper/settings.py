"""The state of torch that decides which ops a block runs."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn.attention import sdpa_kernel

from fatwood._internals import eager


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
            tuple([is_enabled() for is_enabled in eager.ATTENTION_IS_ENABLED.values()]),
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
                pairs = zip(eager.ATTENTION_IS_ENABLED, self.attention, strict=True)
                stack.enter_context(sdpa_kernel([kernel for kernel, is_on in pairs if is_on]))
            yield

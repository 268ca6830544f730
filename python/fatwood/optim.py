"""Optimizers for torch's own training loop. They need `--config=training`."""

from collections.abc import Callable
from typing import overload

import torch
from torch.optim.optimizer import ParamsT

from fatwood import _C, _build

__all__ = ["AdamW"]


class AdamW(torch.optim.Optimizer):
    """`torch.optim.AdamW` on Fatwood's fused step. Either can load the other's `state_dict`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        _build.require_interop("fatwood.optim.AdamW")
        rates = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        for name, value in rates.items():
            if not value >= 0:
                raise ValueError(f"{name} is {value}, and must be at least 0.")
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas is {betas}, and must be two numbers from 0 to below 1.")
        super().__init__(
            params, {**rates, "betas": betas, "amsgrad": amsgrad, "maximize": maximize}
        )

    @overload
    def step(self, closure: None = None) -> None: ...

    @overload
    def step(self, closure: Callable[[], float]) -> float: ...

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Updates every parameter that has a gradient, and returns the closure's loss."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                _C.adamw_step_group(
                    group["params"],
                    self.state,
                    float(group["lr"]),
                    float(group["betas"][0]),
                    float(group["betas"][1]),
                    group["eps"],
                    group["weight_decay"],
                    group["amsgrad"],
                    group["maximize"],
                )
        return loss

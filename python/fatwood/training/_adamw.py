from collections.abc import Sequence

import torch

from fatwood import _build


@torch.no_grad()
def adamw_step(
    params: Sequence[torch.Tensor],
    grads: Sequence[torch.Tensor],
    exp_avgs: Sequence[torch.Tensor],
    exp_avg_sqs: Sequence[torch.Tensor],
    steps: Sequence[int],
    *,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
    maximize: bool = False,
    max_exp_avg_sqs: Sequence[torch.Tensor] = (),
) -> None:
    """Takes one AdamW step in place, in one pass over all the tensors of one device.

    `steps` has the number of this step for each parameter, counting from 1. Giving
    `max_exp_avg_sqs` turns on AMSGrad. The operator is `torch.ops.fatwood.adamw_step_`.
    """
    _build.require_training_apis("adamw_step")
    lists = [list(each) for each in (params, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs)]
    # With no tensor at all, the dispatcher has no device to go by.
    if any(lists):
        torch.ops.fatwood.adamw_step_(
            *lists,
            list(steps),
            lr=lr,
            beta1=betas[0],
            beta2=betas[1],
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
        )

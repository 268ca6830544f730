import torch

import fatwood
import ops  # noqa: F401


def test_our_operator_and_fatwoods_optimizer_share_a_process():
    weight = torch.ones(2, requires_grad=True)
    torch.ops.downstream.twice(weight).sum().backward()
    fatwood.optim.AdamW([weight], lr=0.5, weight_decay=0).step()
    torch.testing.assert_close(weight.detach(), torch.full((2,), 0.5))

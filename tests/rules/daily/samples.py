import torch


def samples(device):
    yield torch.ops.daily.twice, (torch.randn(3, device=device),)
    yield torch.ops.daily.lies_.default, (), {"x": torch.randn(3, device=device)}

"""Seeded tensors of each type, in the layouts that kernels get wrong."""

import torch

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
COMPUTED = [*FLOATS, *INTEGERS, torch.bool]


def sample(*shape, dtype=torch.float32, seed=0):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) * 3
    if dtype == torch.bool:
        return values > 0
    return (values.abs() if dtype == torch.uint8 else values).to(dtype)


def layouts(*shape, dtype=torch.float32, seed=0):
    """Row-major, reversed, with its second dimension last, with gaps, and expanded."""
    x = sample(*shape, dtype=dtype, seed=seed)
    backwards = list(reversed(range(len(shape))))
    return [
        x,
        x.permute(backwards).contiguous().permute(backwards),
        x.movedim(1, -1).contiguous().movedim(-1, 1),
        sample(*shape[:-1], 2 * shape[-1] + 1, dtype=dtype, seed=seed)[..., 1::2],
        x[:, :1].expand(shape),
    ]

"""Fourier transforms. A last dimension holds the real part, and maybe the imaginary one."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import symbolic
from fatwood.onnx._ops.registry import Fixed, Sizes, op, positive


def _numbers(x: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return wide[..., 0] if x.size(-1) == 1 else torch.complex(wide[..., 0], wide[..., 1])


def _transform(x: Tensor, axis: int, inverse: int, onesided: int) -> Tensor:
    if onesided and not x.is_complex():
        return torch.view_as_real(torch.fft.rfft(x, dim=axis))
    y = (torch.fft.ifft if inverse else torch.fft.fft)(x, dim=axis).resolve_conj()
    return torch.view_as_real(y.narrow(axis, 0, y.size(axis) // 2 + 1) if onesided else y)


@op("DFT")
def _dft(
    x: Tensor,
    length: Sizes | None = None,
    axis: Fixed | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Any:
    along = positive(axis[0] if axis else -2, x.dim())
    if inverse and onesided:
        size = length[0] if length else None
        return torch.fft.irfft(_numbers(x), size, along).unsqueeze(-1).to(x.dtype)
    if length:
        symbolic.require(length[0] >= 1)
        larger = functional.pad(x, [0, 0] * (x.dim() - along - 1) + [0, length[0]])
        x = larger.narrow(along, 0, length[0])
    return _transform(_numbers(x), along, inverse, onesided).to(x.dtype)


@op("STFT")
def _stft(
    x: Tensor,
    step: Fixed,
    window: Tensor | None = None,
    length: Fixed | None = None,
    *,
    onesided: int,
) -> Tensor:
    size = window.size(0) if window is not None else length[0] if length else x.size(1)
    frames = _numbers(x if x.dim() == 3 else x.unsqueeze(-1)).unfold(1, size, step[0])
    return _transform(frames if window is None else frames * window, 2, 0, onesided).to(x.dtype)

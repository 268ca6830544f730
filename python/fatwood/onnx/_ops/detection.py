"""The ops of object detectors, which torch lacks. csrc/operators has their kernels."""

from typing import Any

import torch
from torch import Tensor

from fatwood.onnx._ops.registry import choose, op

_native = torch.ops.fatwood


def _kept_boxes(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty((torch.library.get_ctx().new_dynamic_size(), 3), dtype=torch.int64)


def _aligned(
    x: Tensor, regions: Tensor, images: Tensor, height: int, width: int, *_: Any
) -> Tensor:
    return x.new_empty(regions.size(0), x.size(1), height, width)


def _keep_inputs(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.settings = inputs[3:]


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """As in torchvision, the regions get none."""
    return _native.roi_align_backward(gradient, *ctx.saved_tensors, *ctx.settings), *[None] * 8


torch.library.register_fake("fatwood::non_max_suppression", _kept_boxes)
torch.library.register_fake("fatwood::roi_align", _aligned)
torch.library.register_fake("fatwood::roi_align_backward", lambda _, x, *rest: x.new_empty(x.shape))
torch.library.register_autograd("fatwood::roi_align", _gradients, setup_context=_keep_inputs)


@op("NonMaxSuppression")
def _suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int,
) -> Any:
    return _native.non_max_suppression(
        boxes.detach(), scores.detach(), most, overlap, least, bool(center_point_box)
    )


@op("RoiAlign")
def _roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Any:
    shifts = {"half_pixel": True, "output_half_pixel": False}
    return _native.roi_align(
        x,
        regions,
        images,
        output_height,
        output_width,
        sampling_ratio,
        spatial_scale,
        choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts),
        choose("mode", mode, {"avg": False, "max": True}),
    )

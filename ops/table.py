"""The op table: all that Fatwood knows about an op beyond its schema.

An op with no row runs through torch's dispatcher as it was traced. A name covers every overload.
formulas.py has the elementwise ops, and sharding.py the rules for splitting ops across ranks.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Op:
    name: str

    # Why no program may hold it, as the end of "it ...".
    refused: str = ""

    cuda_only: bool = False

    # Its results share memory with its first argument, though its schema does not say so.
    aliases: bool = False

    # The rank of its result depends on which sizes are 1, so each run checks the result's shape.
    squeezes: bool = False

    # Arguments that it changes, though its schema does not say so.
    writes: tuple[str, ...] = ()

    # Arguments that are made contiguous, since its kernel or its traced gradient assumes so.
    dense: tuple[str, ...] = ()

    # Its kernel and its gradient must agree on whether this matrix argument is contiguous.
    tests_layout: str = ""

    # Tracing it tests sizes only to choose a kernel, which it does again whenever it runs.
    unguarded: bool = False

    # Torch cannot trace it with symbolic sizes. This argument gives its result's shape.
    shaped_like: str = ""

    # It changes a tensor's sizes or strides in place, and is captured as this view.
    as_view: str = ""


_STATISTICS = ("running_mean", "running_var")
_FILES = "reads or writes files"
_STORAGE = "reaches a tensor's memory without a check of its bounds"

OPS = (
    # Torch 2.11 calls the first argument `grad`.
    Op("aten::_cdist_backward", dense=("grad", "grad_output", "x1", "x2", "cdist")),
    Op("aten::_cdist_forward", dense=("x1", "x2")),
    Op("aten::_cudnn_rnn", cuda_only=True),
    Op("aten::_efficient_attention_forward", cuda_only=True),
    Op("aten::_embedding_bag", dense=("indices", "offsets")),
    Op("aten::_embedding_bag_backward", dense=("indices", "offsets")),
    Op("aten::_embedding_bag_forward_only", dense=("indices", "offsets")),
    Op("aten::_flash_attention_forward", cuda_only=True),
    Op("aten::_fused_dropout", cuda_only=True),
    Op("aten::_linalg_det", tests_layout="A"),
    Op("aten::_linalg_slogdet", tests_layout="A"),
    Op("aten::_linalg_solve_ex", tests_layout="A"),
    Op("aten::_pdist_backward", dense=("self", "pdist")),
    Op("aten::_pdist_forward", dense=("self",)),
    Op("aten::_reshape_alias", refused=_STORAGE),
    Op("aten::_scaled_dot_product_cudnn_attention", cuda_only=True),
    Op("aten::_scaled_dot_product_efficient_attention", cuda_only=True),
    Op("aten::_scaled_dot_product_flash_attention", cuda_only=True),
    Op("aten::_thnn_fused_gru_cell", cuda_only=True),
    Op("aten::_thnn_fused_lstm_cell", cuda_only=True),
    Op("aten::_transformer_encoder_layer_fwd", shaped_like="src"),  # Torch 2.11 has no rule.
    Op("aten::_unsafe_view", aliases=True),
    Op("aten::_upsample_nearest_exact1d_backward", shaped_like="input_size"),
    Op("aten::_upsample_nearest_exact3d_backward", shaped_like="input_size"),
    Op("aten::_weight_norm_interface", dense=("v", "g")),
    Op("aten::_weight_norm_interface_backward", dense=("grad_w", "saved_v", "saved_g")),
    Op("aten::as_strided_", as_view="aten::as_strided"),
    Op("aten::convolution", unguarded=True),
    Op("aten::convolution_backward", unguarded=True),
    Op("aten::cudnn_batch_norm", cuda_only=True, writes=_STATISTICS, dense=("input",)),
    Op("aten::cudnn_batch_norm_backward", cuda_only=True, dense=("input", "grad_output")),
    Op("aten::cudnn_convolution", cuda_only=True),
    Op("aten::fractional_max_pool3d_backward", shaped_like="self"),
    Op("aten::from_file", refused=_FILES),
    Op("aten::hardshrink_backward", shaped_like="self"),
    Op("aten::mkldnn_rnn_layer", dense=("input", "hx_", "cx_")),
    Op("aten::mkldnn_rnn_layer_backward", dense=("input", "hx_", "cx_tmp")),
    Op("aten::multi_margin_loss_backward", shaped_like="self"),
    Op("aten::multilabel_margin_loss_backward", shaped_like="self"),
    Op("aten::native_batch_norm", writes=_STATISTICS),
    Op("aten::native_group_norm", dense=("input",)),
    Op("aten::native_group_norm_backward", dense=("grad_out", "input")),
    Op("aten::resize_", refused="changes the size of a tensor's memory"),
    Op("aten::resize_as_", refused="changes the size of a tensor's memory"),
    Op("aten::save", refused=_FILES),
    Op("aten::set_", refused=_STORAGE),
    Op("aten::softshrink_backward", shaped_like="self"),
    Op("aten::squeeze", squeezes=True),
    Op("aten::squeeze_", as_view="aten::squeeze"),
    Op("aten::squeeze_copy", squeezes=True),
    Op("aten::t_", as_view="aten::t"),
    Op("aten::transpose_", as_view="aten::transpose.int"),
    Op("aten::unsafe_chunk", aliases=True),
    Op("aten::unsafe_split", aliases=True),
    Op("aten::unsafe_split_with_sizes", aliases=True),
    Op("aten::unsqueeze_", as_view="aten::unsqueeze"),
    Op("aten::upsample_bicubic2d_backward", shaped_like="input_size"),
    Op("aten::upsample_bilinear2d_backward", shaped_like="input_size"),
    Op("aten::upsample_linear1d_backward", shaped_like="input_size"),
    Op("aten::upsample_nearest1d_backward", shaped_like="input_size"),
    Op("aten::upsample_nearest3d_backward", shaped_like="input_size"),
    Op("aten::upsample_trilinear3d_backward", shaped_like="input_size"),
)

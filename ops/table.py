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

    # Its result is its argument again, so it needs no node.
    is_identity: bool = False

    # It answers a question about a tensor while the model is traced, so it needs no node.
    is_query: bool = False

    # The same, for sizes and strides, which need no kernel either. Torch 2.11's C++ asks these.
    reads_sizes: bool = False

    # Its plain overload gives a view of another shape, which only some strides allow.
    reshapes: bool = False

    # It is not torch's, and yet takes tensors of any strides. So the ops before it may be fused.
    any_strides: bool = False

    # It is not torch's, and yet its results follow from its arguments, and it does nothing else.
    is_pure: bool = False

    # Its results are row-major whatever its arguments are ("own"), or whenever they all are
    # ("following"). The second kind may be given images that have their channels last.
    layout: str = ""

    # Its result has only elements of its first argument: all of them in their order ("kept"), some
    # or copies of them in their order ("picked"), or all of them in another order ("reordered").
    elements: str = ""

    # It reduces a tensor to its "least" or its "greatest" element. False is less than true.
    extreme: str = ""

    # Whether its result rises (1) or falls (-1) with each operand, where that is a truth value.
    slopes: tuple[int, ...] = ()

    # Operands in which it is affine together, if sharding.py's `linear` does not say so. Choices
    # are separated by `|`. A pipeline may then apply it to each micro-batch's estimate of a mean.
    affine: str = ""


_STATISTICS = ("running_mean", "running_var")
_FILES = "reads or writes files"
_STORAGE = "reaches a tensor's memory without a check of its bounds"

OPS = (
    Op("aten::_adaptive_avg_pool2d", layout="following"),
    Op("aten::_adaptive_avg_pool2d_backward", layout="following"),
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
    Op("aten::_has_compatible_shallow_copy_type", is_query=True),
    Op("aten::_index_put_impl", affine="self values"),
    Op("aten::_is_all_true", extreme="least"),
    Op("aten::_is_any_true", extreme="greatest"),
    Op("aten::_linalg_det", tests_layout="A"),
    Op("aten::_linalg_slogdet", tests_layout="A"),
    Op("aten::_linalg_solve_ex", tests_layout="A"),
    Op("aten::_local_scalar_dense", elements="kept"),
    Op("aten::_log_softmax", layout="own"),
    Op("aten::_native_batch_norm_legit_no_training", layout="following"),
    Op("aten::_pdist_backward", dense=("self", "pdist")),
    Op("aten::_pdist_forward", dense=("self",)),
    Op("aten::_prelu_kernel", layout="following"),
    Op("aten::_reshape_alias", refused=_STORAGE, reshapes=True),
    Op("aten::_scaled_dot_product_cudnn_attention", cuda_only=True),
    Op("aten::_scaled_dot_product_efficient_attention", cuda_only=True),
    Op("aten::_scaled_dot_product_flash_attention", cuda_only=True),
    Op("aten::_softmax", layout="own"),
    Op("aten::_thnn_fused_gru_cell", cuda_only=True),
    Op("aten::_thnn_fused_lstm_cell", cuda_only=True),
    Op("aten::_to_copy", affine="self"),
    Op("aten::_transformer_encoder_layer_fwd", shaped_like="src"),  # Torch 2.11 has no rule.
    Op("aten::_unsafe_view", aliases=True, reshapes=True, elements="kept"),
    Op("aten::_upsample_nearest_exact1d_backward", shaped_like="input_size"),
    Op("aten::_upsample_nearest_exact3d_backward", shaped_like="input_size"),
    Op("aten::_weight_norm_interface", dense=("v", "g")),
    Op("aten::_weight_norm_interface_backward", dense=("grad_w", "saved_v", "saved_g")),
    Op("aten::addmm", affine="self mat1 | self mat2", layout="own"),
    Op("aten::alias", is_identity=True, elements="kept"),
    Op("aten::all", extreme="least"),
    Op("aten::amax", extreme="greatest"),
    Op("aten::amin", extreme="least"),
    Op("aten::any", extreme="greatest"),
    Op("aten::as_strided_", as_view="aten::as_strided"),
    Op("aten::avg_pool2d", layout="following"),
    Op("aten::avg_pool2d_backward", layout="following"),
    Op("aten::bitwise_and", slopes=(1, 1)),
    Op("aten::bitwise_not", slopes=(-1,)),
    Op("aten::bitwise_or", slopes=(1, 1)),
    Op("aten::bmm", affine="self | mat2", layout="own"),
    Op("aten::cat", layout="following"),
    Op("aten::clone", elements="kept"),
    Op("aten::constant_pad_nd", layout="following"),
    Op("aten::contiguous", elements="kept"),
    Op("aten::convolution", unguarded=True, affine="input | weight | bias", layout="following"),
    Op("aten::convolution_backward", unguarded=True, layout="following"),
    Op("aten::cudnn_batch_norm", cuda_only=True, writes=_STATISTICS, dense=("input",)),
    Op("aten::cudnn_batch_norm_backward", cuda_only=True, dense=("input", "grad_output")),
    Op("aten::cudnn_convolution", cuda_only=True),
    Op("aten::cumsum", affine="self"),
    Op("aten::detach", is_identity=True),
    Op("aten::detach_", is_identity=True),
    Op("aten::diagonal", affine="self"),
    Op("aten::dot", affine="self | tensor"),
    Op("aten::elu", layout="following"),
    Op("aten::expand", elements="picked"),
    Op("aten::flip", affine="self"),
    Op("aten::fractional_max_pool3d_backward", shaped_like="self"),
    Op("aten::from_file", refused=_FILES),
    Op("aten::gather", affine="self"),
    Op("aten::ge", slopes=(1, -1)),
    Op("aten::gt", slopes=(1, -1)),
    Op("aten::hardshrink_backward", shaped_like="self"),
    Op("aten::index_add", affine="self source"),
    Op("aten::index_put", affine="self values"),
    Op("aten::is_pinned", is_query=True),
    Op("aten::is_same_size", is_query=True),
    Op("aten::le", slopes=(-1, 1)),
    Op("aten::logical_and", slopes=(1, 1)),
    Op("aten::logical_not", slopes=(-1,)),
    Op("aten::logical_or", slopes=(1, 1)),
    Op("aten::lt", slopes=(-1, 1)),
    Op("aten::masked_fill", affine="self"),
    Op("aten::max", extreme="greatest"),
    Op("aten::max_pool2d_with_indices", layout="following"),
    Op("aten::max_pool2d_with_indices_backward", layout="following"),
    Op("aten::mean", layout="following"),
    Op("aten::min", extreme="least"),
    Op("aten::mish", layout="following"),
    Op("aten::mkldnn_rnn_layer", dense=("input", "hx_", "cx_")),
    Op("aten::mkldnn_rnn_layer_backward", dense=("input", "hx_", "cx_tmp")),
    Op("aten::mm", affine="self | mat2", layout="own"),
    Op("aten::multi_margin_loss_backward", shaped_like="self"),
    Op("aten::multilabel_margin_loss_backward", shaped_like="self"),
    Op("aten::mv", affine="self | vec"),
    Op("aten::native_batch_norm", writes=_STATISTICS, layout="following"),
    Op("aten::native_batch_norm_backward", layout="following"),
    Op("aten::native_group_norm", dense=("input",)),
    Op("aten::native_group_norm_backward", dense=("grad_out", "input")),
    Op("aten::native_layer_norm", layout="own"),
    Op("aten::new_empty", layout="own"),
    Op("aten::new_full", layout="own"),
    Op("aten::new_ones", layout="own"),
    Op("aten::new_zeros", layout="own"),
    Op("aten::numel", reads_sizes=True),
    Op("aten::permute", elements="reordered"),
    Op("aten::repeat", elements="picked"),
    Op("aten::reshape", elements="kept"),
    Op("aten::resize_", refused="changes the size of a tensor's memory"),
    Op("aten::resize_as_", refused="changes the size of a tensor's memory"),
    Op("aten::roll", affine="self"),
    Op("aten::save", refused=_FILES),
    Op("aten::scatter_add", affine="self src"),
    Op("aten::select", elements="picked"),
    Op("aten::set_", refused=_STORAGE),
    Op("aten::size", reads_sizes=True),
    Op("aten::slice", elements="picked"),
    Op("aten::softshrink_backward", shaped_like="self"),
    Op("aten::squeeze", squeezes=True, elements="kept"),
    Op("aten::squeeze_", as_view="aten::squeeze"),
    Op("aten::squeeze_copy", squeezes=True),
    Op("aten::storage_offset", reads_sizes=True),
    Op("aten::stride", reads_sizes=True),
    Op("aten::sum", layout="following"),
    Op("aten::t", elements="reordered"),
    Op("aten::t_", as_view="aten::t"),
    Op("aten::transpose", elements="reordered"),
    Op("aten::transpose_", as_view="aten::transpose.int"),
    Op("aten::unsafe_chunk", aliases=True),
    Op("aten::unsafe_split", aliases=True),
    Op("aten::unsafe_split_with_sizes", aliases=True),
    Op("aten::unsqueeze", elements="kept"),
    Op("aten::unsqueeze_", as_view="aten::unsqueeze"),
    Op("aten::upsample_bicubic2d_backward", shaped_like="input_size"),
    Op("aten::upsample_bilinear2d", layout="following"),
    Op("aten::upsample_bilinear2d_backward", shaped_like="input_size", layout="following"),
    Op("aten::upsample_linear1d_backward", shaped_like="input_size"),
    Op("aten::upsample_nearest1d_backward", shaped_like="input_size"),
    Op("aten::upsample_nearest2d", layout="following"),
    Op("aten::upsample_nearest2d_backward", layout="following"),
    Op("aten::upsample_nearest3d_backward", shaped_like="input_size"),
    Op("aten::upsample_trilinear3d_backward", shaped_like="input_size"),
    Op("aten::view", reshapes=True, elements="kept"),
    Op("aten::where", affine="self other"),
    Op("fatwood::cached_attention", any_strides=True),
    Op("fatwood::ctc_loss", any_strides=True),
    Op("fatwood::ctc_loss_backward", any_strides=True),
    Op("fatwood::fused", any_strides=True, layout="following"),
    Op("fatwood::fused_attention", any_strides=True),
    Op("fatwood::fused_attention_backward", any_strides=True),
    Op("fatwood::integer_convolution", any_strides=True, is_pure=True, layout="following"),
    Op("fatwood::integer_mm", any_strides=True, is_pure=True, layout="own"),
    Op("fatwood::linear_cross_entropy", any_strides=True),
    Op("fatwood::next_positions", any_strides=True),
    Op("fatwood::onnx_recurrent", any_strides=True),
    Op("fatwood::onnx_recurrent_backward", any_strides=True),
    Op("fatwood::packing", any_strides=True),
    Op("fatwood::quantize", any_strides=True, is_pure=True, layout="following"),
    Op("fatwood::quantize_dynamically", any_strides=True, is_pure=True, layout="following"),
    Op("fatwood::quantized_convolution", any_strides=True, is_pure=True, layout="following"),
    Op("fatwood::quantized_cross_entropy", any_strides=True),
    Op("fatwood::quantized_embedding", any_strides=True, is_pure=True, layout="own"),
    Op("fatwood::quantized_mm", any_strides=True, is_pure=True, layout="own"),
    Op("fatwood::quantized_transposed_mm", any_strides=True, is_pure=True, layout="own"),
    Op("fatwood::recurrent", any_strides=True),
    Op("fatwood::recurrent_backward", any_strides=True),
    Op("fatwood::unpacking", any_strides=True),
    Op("fatwood_comm::box", is_pure=True),
)

"""The op table's sharding rules, from which each op's SBP signatures follow.

A rule labels the dimensions of an op's tensors. To split a label gives a signature: operands and
results that have it are split there, other operands are broadcast, and other results are partial
sums. Every op with a rule also runs with all tensors broadcast.

Most rules are equations, as in "self:mk mat2:kn -> mn". Labels align with the last dimensions, and
a size of 1 broadcasts. A tensor that is not named is never split.

    a to z  a label                         *  any number of labels
    _       a dimension that stays whole    ~  any number of those
    H       heads: a label of which a tensor may have a multiple, whose neighbours form groups
    +       before an operand's labels: it is added to the result, so it is a partial sum too
    /c      after a result's labels: it does not depend on c, so it is broadcast when c is split

A single term, such as "*", is for all the op's tensors. The other rules depend on arguments:

    along      Each dimension but `dim`, if all tensors have one size there.
    reduce     The same, and `dim` is summed over.
    slice      The same as along, and `dim` too if the slice is all of it.
    pieces     The same as along, and within each piece if the pieces are equal.
    rows       Each dimension before `normalized_shape`.
    permute    Each dimension, to where it goes.
    reshape    Each factor of a dimension that both shapes have.
    pick       The same as along, and the index's own dimension if the result has it.
    index      Each dimension that is not indexed, and those of the indices.
    pad        Each dimension that is not padded.
    repeat     Each dimension, and each count of copies.
    whole      None.

The same rules prove that a program keeps the rows of a batch apart, for the batcher and pipelines.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sharding:
    ops: str  # In place or not. An op takes the first row that fits it.
    rule: str

    # Operands that give partial sums if they are such and the others are broadcast. Choices are
    # separated by `|`. The others must be numbers of moderate size, since terms that are each
    # scaled to an infinity add up to NaN.
    linear: str = ""

    # The argument that has the result's sizes, and gets those of the rank's piece.
    sized: str = ""

    # What the op's other arguments must be.
    when: Mapping[str, object] = field(default_factory=dict)

    # It reads its operand's shape and not its values.
    shape_only: bool = False


# Stands for any op without a row that torch tags as pointwise.
POINTWISE = "pointwise"

_LOSSES = "binary_cross_entropy binary_cross_entropy_with_logits huber_loss mse_loss smooth_l1_loss"
_DENSE = {"groups": 1, "transposed": False}
_NO_DROPOUT = {"dropout_p": 0.0}  # A backward kernel draws the mask again, for the same pieces.
_HEADS = "query:bH__ key:bH__ value:bH__ attn_mask:bH__ attn_bias:bH__"
_ATTENTIONS = (
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
)

SHARDINGS = (
    # Elementwise.
    Sharding("add rsub sub", "*", "self other"),
    Sharding("alias clone contiguous detach neg zero", "*", "self"),
    Sharding("copy", "*", "self src"),
    Sharding("div", "*", "self", when={"rounding_mode": None}),
    Sharding("mul", "*", "self | other"),
    Sharding("_to_copy fill masked_fill native_dropout native_dropout_backward where", "*"),
    Sharding(
        "elu_backward gelu gelu_backward hardsigmoid hardsigmoid_backward hardswish "
        "hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward "
        "log_sigmoid_backward mish_backward silu silu_backward softplus_backward",
        "*",
    ),
    Sharding("bernoulli normal normal_functional uniform", "*", when={"size": None}),
    Sharding(
        "empty_like full_like ones_like rand_like randn_like zeros_like", "*", shape_only=True
    ),
    Sharding("empty full ones rand randint randn zeros", "*", sized="size"),
    Sharding(POINTWISE, "*"),
    # Views, and their gradients.
    Sharding("_unsafe_view reshape squeeze unsqueeze", "reshape", "self"),
    Sharding("view", "reshape", "self", when={"dtype": None}),
    Sharding("view", "*_"),
    Sharding("permute t transpose", "permute", "self"),
    Sharding("expand", "*", "self", "size"),
    Sharding("select unbind", "along", "self"),
    Sharding("select_backward", "along", "grad_output", "input_sizes"),
    Sharding("select_scatter", "along", "self src"),
    Sharding("slice", "slice", "self"),
    Sharding("slice_backward", "slice", "grad_output", "input_sizes"),
    Sharding("slice_scatter", "slice", "self src"),
    Sharding("split", "pieces", "self", "split_size"),
    Sharding("split_with_sizes", "pieces", "self", "split_sizes"),
    Sharding("cat", "pieces", "tensors"),
    Sharding("stack", "along", "tensors"),
    # Along dimensions.
    Sharding("sum", "reduce", "self"),
    Sharding(
        "_log_softmax _log_softmax_backward_data _safe_softmax _softmax _softmax_backward_data all "
        "amax amin any argmax argmin cumprod cumsum flip gather linalg_vector_norm logsumexp prod "
        "roll scatter scatter_add sort std topk var var_mean",
        "along",
    ),
    Sharding("max min", "along", when={"other": None}),
    Sharding(
        "_fused_rms_norm _fused_rms_norm_backward native_layer_norm native_layer_norm_backward",
        "rows",
    ),
    Sharding("tril triu", "*__", "self"),
    # Products.
    Sharding("addmm", "self:+mn mat1:mk mat2:kn -> mn"),
    Sharding("baddbmm", "self:+bmn batch1:bmk batch2:bkn -> bmn"),
    Sharding("bmm", "self:bmk mat2:bkn -> bmn"),
    Sharding("dot", "self:k tensor:k -> _"),
    Sharding("mm", "self:mk mat2:kn -> mn"),
    Sharding("mv", "self:mk vec:k -> m"),
    Sharding("convolution", "input:nc~ weight:oc~ bias:+o -> no~", when=_DENSE),
    Sharding("convolution", "input:n~ -> n~"),
    Sharding(
        "convolution_backward",
        "grad_output:no~ input:nc~ weight:oc~ -> nc~ oc~ o/c",
        when=_DENSE,
    ),
    Sharding("convolution_backward", "grad_output:n~ input:n~ -> n~ ~ ~"),
    Sharding(" ".join(_ATTENTIONS), f"{_HEADS} -> bH__ bH~{' ~/bH' * 7}", when=_NO_DROPOUT),
    Sharding(
        " ".join(f"{name}_backward" for name in _ATTENTIONS),
        f"grad_out:bH__ grad_out_:bH__ out:bH__ logsumexp:bH~ {_HEADS} -> bH__ bH__ bH__ bH__",
        when=_NO_DROPOUT,
    ),
    # A plan gives each head a seed of its own.
    Sharding("fatwood::fused_attention", f"{_HEADS} seed:bH -> bH__ bH_"),
    Sharding(
        "fatwood::fused_attention_backward",
        f"grad_out:bH__ logsumexp:bH_ {_HEADS} seed:bH -> bH__ bH__ bH__",
    ),
    # A quantised weight is never split.
    Sharding(
        "fatwood::integer_mm fatwood::quantized_mm fatwood::quantized_transposed_mm",
        "input:m_ -> m_",
    ),
    Sharding("fatwood::integer_convolution fatwood::quantized_convolution", "input:n~ -> n~"),
    Sharding("fatwood::quantized_embedding", "indices:* -> *_"),
    Sharding("fatwood::quantize", "input:* -> *"),
    # Other layers, and losses.
    Sharding("embedding", "weight:_e indices:* -> *e"),
    Sharding(
        "embedding_dense_backward",
        "grad_output:*e indices:* -> _e",
        when={"scale_grad_by_freq": False},
    ),
    Sharding(
        "_adaptive_avg_pool2d _adaptive_avg_pool2d_backward avg_pool2d avg_pool2d_backward "
        "max_pool2d_with_indices max_pool2d_with_indices_backward upsample_bilinear2d "
        "upsample_nearest2d",
        "*__",
    ),
    Sharding("upsample_bilinear2d_backward upsample_nearest2d_backward", "*__", sized="input_size"),
    Sharding("nll_loss_forward", "self:n_ target:n -> n n"),
    Sharding("nll_loss_backward", "grad_output:n self:n_ target:n -> n_"),
    Sharding("nll_loss2d_forward", "self:n_hw target:nhw -> nhw nhw"),
    Sharding("nll_loss2d_backward", "grad_output:nhw self:n_hw target:nhw -> n_hw"),
    Sharding(
        f"{_LOSSES} binary_cross_entropy_backward huber_loss_backward mse_loss_backward "
        "smooth_l1_loss_backward",
        "*",
    ),
    Sharding(
        "_local_scalar_dense allclose arange constant_pad_nd equal index index_add index_put "
        "index_select is_nonzero repeat scalar_tensor",
        "whole",
    ),
)

_NORMS = "_native_batch_norm_legit cudnn_batch_norm native_batch_norm"
_CHANNELS = "weight:c bias:c running_mean:c running_var:c"
_STATES = "input:_n_ h:n_ c:n_"

# Rules that only prove rows apart, and come before the others there. No tensor is split by them.
# `sized` may name several arguments.
APART = (
    # Elementwise.
    Sharding(
        "_conj _neg_view _prelu_kernel binomial cauchy celu complex elu exponential floor_divide "
        "geometric hardshrink log_normal log_sigmoid_forward mish poisson polar random "
        "soft_margin_loss softplus softshrink threshold",
        "*",
    ),
    Sharding(
        "fake_quantize_per_tensor_affine_cachemask "
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
        "self:* -> * *",
    ),
    Sharding("fatwood::fused", "*"),
    Sharding("bucketize", "self:* -> *"),
    Sharding("isin", "elements:* -> *"),
    Sharding("randint_like", "*", shape_only=True),
    Sharding("new_empty new_full new_ones new_zeros", "*", sized="size", shape_only=True),
    Sharding("new_empty_strided", "*", sized="size stride", shape_only=True),
    # Views and indices.
    Sharding("unsafe_split", "pieces", "self", "split_size"),
    Sharding("unsafe_split_with_sizes", "pieces", "self", "split_sizes"),
    Sharding("unfold", "n~", "self"),
    Sharding("view_as_complex", "self:*_ -> *"),
    Sharding("view_as_real", "self:* -> *_"),
    Sharding("index_add index_copy index_fill", "pick"),
    Sharding("index_select", "pick", "self"),
    Sharding("_unsafe_index index", "index", "self"),
    Sharding("_index_put_impl _unsafe_index_put index_put", "index"),
    Sharding("constant_pad_nd", "pad", "self"),
    Sharding("repeat", "repeat", "self", "repeats"),
    # Along dimensions.
    Sharding("mean", "reduce", "self"),
    Sharding("nansum", "reduce"),
    Sharding(
        "_fft_c2c _fft_c2r _fft_r2c aminmax count_nonzero cummax cummin glu kthvalue linalg_cross "
        "logcumsumexp median mode nanmedian norm scatter_reduce std_mean",
        "along",
    ),
    Sharding("multinomial", "*_"),
    # Products.
    Sharding("_cdist_forward _euclidean_dist", "x1:*p_ x2:*r_ -> *pr"),
    Sharding("_int_mm", "self:m_ mat2:_n -> mn"),
    Sharding("_trilinear", "i1:n_ i3:n_ -> n_", when={"expand1": [1, 3], "expand3": [1, 2]}),
    Sharding("addmv", "self:m mat:m_ -> m"),
    Sharding("linalg_cholesky_ex linalg_inv_ex", "self:*__ A:*__ -> *__ *"),
    Sharding(" ".join(_ATTENTIONS), f"{_HEADS} -> bH__ bH~{' ~/bH' * 7}"),
    Sharding(
        " ".join(f"{name}_backward" for name in _ATTENTIONS),
        f"grad_out:bH__ grad_out_:bH__ out:bH__ logsumexp:bH~ {_HEADS} -> bH__ bH__ bH__ bH__",
    ),
    # Other layers, and losses.
    Sharding(_NORMS, f"input:nc~ {_CHANNELS} -> nc~{' ~/nc' * 3}", when={"training": False}),
    Sharding(_NORMS, f"input:_c~ {_CHANNELS} -> _c~ c c ~/c"),
    Sharding("_native_batch_norm_legit_no_training", f"input:nc~ {_CHANNELS} -> nc~ ~/nc ~/nc"),
    Sharding("native_group_norm", "input:n~ -> n~ n_ n_", sized="N"),
    Sharding("reflection_pad1d replication_pad1d", "*_"),
    Sharding("adaptive_max_pool2d reflection_pad2d replication_pad2d", "*__"),
    Sharding(
        "_adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d max_pool3d_with_indices pixel_shuffle "
        "pixel_unshuffle reflection_pad3d replication_pad3d",
        "*___",
    ),
    Sharding("max_unpool2d", "*__"),
    Sharding(
        "_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d "
        "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_bicubic2d upsample_linear1d "
        "upsample_nearest1d upsample_nearest3d upsample_trilinear3d",
        "nc~",
    ),
    Sharding("channel_shuffle cudnn_grid_sampler grid_sampler_2d grid_sampler_3d", "n~"),
    Sharding("affine_grid_generator", "n~", sized="size"),
    Sharding("col2im", "self:*__ -> *___"),
    Sharding("im2col", "self:*___ -> *__"),
    Sharding(
        "mkldnn_rnn_layer",
        "input:_n_ hx_:n_ cx_:n_ -> _n_ n_ n_ ~/n",
        when={"batch_first": False, "batch_sizes": []},
    ),
    Sharding("fatwood::recurrent", f"{_STATES} -> _n_ n_ n_ ~/n", when={"batch_sizes": None}),
    Sharding("fatwood::onnx_recurrent", f"{_STATES} lengths:n -> _n_ n_ n_ ~/n"),
    Sharding(
        "fatwood::ctc_loss",
        "log_probs:_n_ targets:n_ input_lengths:n target_lengths:n -> n ~/n",
    ),
    Sharding("multi_margin_loss", "self:n_ target:n -> n"),
    Sharding("multilabel_margin_loss_forward", "self:n_ target:n_ -> n n_"),
)

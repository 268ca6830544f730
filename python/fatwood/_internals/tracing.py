"""Tensors without data, symbolic sizes, and the parts of torch that a trace replaces."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import _meta_registrations, _prims_common, _refs
from torch._dispatch import python as python_dispatcher
from torch._subclasses import fake_impls, fake_tensor
from torch.fx.experimental import sym_node, symbolic_shapes
from torch.utils._sympy import functions, interp, numbers, reference, value_ranges

from fatwood._internals import Slot, names_in

# Tensors without data.

FakeTensor = fake_tensor.FakeTensor
FakeTensorMode = fake_tensor.FakeTensorMode
NeedsValues = fake_tensor.DataDependentOutputException
ShapeNeedsValues = fake_tensor.DynamicOutputShapeException
UnsupportedOperator = fake_tensor.UnsupportedOperatorException
with_python_kernels = python_dispatcher.enable_python_dispatcher
FAKE_TENSOR_LOG = logging.getLogger(fake_tensor.__name__)


def with_true_types(op: str, results: Any) -> Any:
    """Torch 2.11 gives the places and counts of unique values the type of those values."""
    if op not in ("aten::_unique2", "aten::unique_consecutive", "aten::unique_dim"):
        return results
    return (results[0], *(result.long() for result in results[1:]))


# Symbolic sizes.

ShapeEnv = symbolic_shapes.ShapeEnv
DYNAMIC = symbolic_shapes.DimDynamic.DYNAMIC
QuestionNeedsValues = symbolic_shapes.GuardOnDataDependentSymNode
statically_known_true = symbolic_shapes.statically_known_true
unbacked_symbols = symbolic_shapes.free_unbacked_symbols
Max, Mod, PythonMod = functions.Max, functions.Mod, functions.PythonMod
INFINITY = numbers.int_oo
ValueRanges = value_ranges.ValueRanges
bounds_of = value_ranges.bound_sympy

# What capture overrides or uses of these classes.
names_in(
    symbolic_shapes.ShapeEnv,
    "create_symbol",
    "create_symintnode",
    "deferred_runtime_asserts",
    "evaluate_sym_node",
    "guard_or_defer_runtime_assert",
    "guards",
    "is_unbacked_symint",
    "replace",
    "suppress_guards",
    "var_to_range",
)
names_in(sym_node.SymNode, "expr", "hint", "pytype", "shape_env")


class SizeSource(torch._guards.Source):
    @property
    def name(self) -> str:
        return "size"


def current_shapes() -> Any:
    """Those of the trace that this thread is in, or None."""
    fakes: Any = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return fakes and fakes.shape_env


def examples_in(shapes: symbolic_shapes.ShapeEnv) -> dict[Any, Any]:
    """The example's value of each symbol that follows from the inputs' sizes."""
    return shapes.backed_var_to_val


def evaluate(formula: Any, values: dict[Any, Any]) -> Any:
    """A sympy expression, with numbers that may be symbolic for its symbols."""
    return interp.sympy_interp(reference.PythonReferenceAnalysis, values, formula)


# Torch's functions that ask about sizes, as the stack shows them.

# These compare a size with the bounds of a part of it.
ASK_FOR_BOUNDS = {
    *names_in(fake_impls, "_compute_slice_index", "slice_forward"),
    *names_in(_refs, "diagonal"),
}
# These only choose the strides of a result, as its kernel does again whenever it runs.
ASK_FOR_LAYOUT = names_in(
    _prims_common,
    "are_strides_like_channels_last_or_false",
    "check_contiguous_sizes_strides",
    "ge",
    "is_channels_last_contiguous_2d",
    "is_channels_last_contiguous_3d",
    "should_swap",
)
# It joins dimensions until their product fits. Joining more of them than it must does no harm.
(ASKS_FOR_RESHAPE,) = names_in(_refs, "_reshape_view_helper_core_alg")
(DEMANDS,) = names_in(torch, "_check_with")
# These only pass a question on.
RELAY_FUNCTIONS = {"__bool__"}
if hasattr(torch._C, "_is_contiguous_or_false"):  # The loops over strides are in C++.
    ASK_FOR_LAYOUT += names_in(_prims_common, "is_contiguous")
else:
    RELAY_FUNCTIONS.update(names_in(_prims_common, "eval_eager"))
RELAY_FILES = (sym_node.__file__, symbolic_shapes.__file__)
# These stand between a call of a tensor's method and `__torch_function__`.
OVERRIDING_FILES = (torch.overrides.__file__, torch._tensor.__file__)

# What a trace replaces.

BACKWARD_PASS = Slot(torch.autograd, "_engine_run_backward")
CAUSAL_MASK_TEST = Slot(torch.nn.modules.transformer, "_detect_is_causal_mask")
# It rounds a pool's size down, as `//` does. In torch 2.11 it also asks whether there is a
# remainder, which would become a guard.
POOL_DIVISION = Slot(_meta_registrations, "div_rtn")
ATTENTION_FAST_PATH = Slot(torch.backends.mha, "_is_fastpath_enabled")
# What makes `is_compiling` and `is_exporting` true: a context for the thread, or in older versions
# a global flag for each function.
EXPORTING_FLAGS: dict[Callable[[], bool], Slot] = {}
exporting: Callable[[], Any] = contextlib.nullcontext
if hasattr(torch.compiler, "_session_flags"):
    exporting = functools.partial(
        torch.compiler._session_flags, torch.compiler._IS_COMPILING, torch.compiler._IS_EXPORTING
    )
else:
    EXPORTING_FLAGS[torch.compiler.is_compiling] = Slot(torch.compiler, "_is_compiling_flag")
    EXPORTING_FLAGS[torch.compiler.is_exporting] = Slot(torch.compiler, "_is_exporting_flag")
# Newer distributions leave their checks to an op when exporting, which raises another error.
DISTRIBUTION_CHECKS: dict[Slot, Callable[..., bool]] = {}
if hasattr(torch.distributions.distribution, "_all_true_or_runtime_assert"):
    _check = Slot(torch.distributions.distribution, "_all_true_or_runtime_assert")
    DISTRIBUTION_CHECKS[_check] = lambda valid, message: bool(torch._is_all_true(valid))
RESAMPLERS = [
    Slot(torch._C._nn, "_upsample_nearest_exact1d"),
    Slot(torch._C._nn, "_upsample_nearest_exact2d"),
    Slot(torch._C._nn, "_upsample_nearest_exact3d"),
    Slot(torch._C._nn, "upsample_bicubic2d"),
    Slot(torch._C._nn, "upsample_bilinear2d"),
    Slot(torch._C._nn, "upsample_linear1d"),
    Slot(torch._C._nn, "upsample_nearest1d"),
    Slot(torch._C._nn, "upsample_nearest2d"),
    Slot(torch._C._nn, "upsample_nearest3d"),
    Slot(torch._C._nn, "upsample_trilinear3d"),
]

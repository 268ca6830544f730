"""Runs a model on tensors without data, and records the ops that reach torch's dispatcher.

Autograd runs above the recorder, so a backward pass is recorded like any other code. In-place ops
and views stay what they are, and a program runs the kernels that eager torch would.
"""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from fatwood import _op_table
from fatwood._capture import errors, layers, modes, patches
from fatwood._capture.branches import Choices
from fatwood._capture.errors import CaptureError
from fatwood._capture.patches import assigned
from fatwood._capture.questions import Questions
from fatwood._capture.recorder import Recorder, named_arguments
from fatwood._capture.shapes import Shapes
from fatwood._capture.sizes import Guard
from fatwood._capture.stand_ins import StandIns
from fatwood._capture.symbolic import SYMBOLIC, require
from fatwood._graph import Builder, Value, masks
from fatwood._internals import eager, tracing
from fatwood._internals.eager import tree_leaves, tree_map_only
from fatwood._portable.decomposer import Decomposer

T = TypeVar("T")

# Tracing replaces some of torch's functions while it runs.
ONE_AT_A_TIME = threading.RLock()


def _explain(error: Exception) -> str | None:
    """None for an error of the model's own."""
    if isinstance(error, CaptureError):
        return str(error)
    if isinstance(error, tracing.QuestionNeedsValues | tracing.NeedsValues):
        return (
            "It needs a tensor's values in Python, as a branch on them does, and a program has "
            "one path for all values. Use torch.where or a mask."
        )
    if isinstance(error, tracing.ShapeNeedsValues):
        return f"Torch cannot tell the shapes that {error.func} returns. Call it outside the model."
    text = str(error)
    if isinstance(error, tracing.UnsupportedOperator) or "no fake impl" in text:
        return (
            f"The shapes of an op's results are unknown: {text}\nGive the op a Meta kernel, or use "
            "torch.library.register_fake."
        )
    if "numpy" in text or "data pointer" in text:
        return "It reads a tensor's memory outside torch. Use torch's ops, or make it a custom op."
    return None


class Tracer:
    def __init__(
        self, graph: Builder, device: torch.device, choices: Choices | None = None
    ) -> None:
        self._graph = graph
        self.shapes = Shapes()
        self.stand_ins = StandIns(graph, device, self.shapes)
        self._recorder = Recorder(graph, self.stand_ins)
        self.questions = Questions(
            graph, self.stand_ins, self._recorder, self.shapes, choices or Choices()
        )
        self._ops = modes.Ops(self._record)
        self._decomposer = None
        if graph.settings.get("portable"):
            self._decomposer = Decomposer(
                graph, self._recorder, self.shapes, self._ops, self._infer
            )

    def solve(self, symbol: Any) -> Any:
        return self.shapes.replace(symbol)

    def guards(self) -> list[Guard]:
        return self.questions.guards() + self.shapes.all_guards()

    def value_of(self, tensor: torch.Tensor) -> Value:
        return self.stand_ins.value_of(tensor)

    def run_traced(self, function: Callable[[], T]) -> T:
        try:
            # Torch's caches keep the shapes alive, so those may not keep the model afterwards.
            with (
                assigned(self.shapes, "decide", self.questions.decide),
                patches.as_if_exporting(),
                self.stand_ins.mode,
                self._ops,
                modes.Functions(self._call),
            ):
                result = function()
        except errors.Frozen as error:
            raise errors.located(str(error), error) from None
        except Exception as error:
            raise errors.located(_explain(error), error) from error
        self._recorder.settle_views()
        return result

    @staticmethod
    def gradients(
        outputs: Sequence[torch.Tensor], seeds: Sequence[Any], inputs: Sequence[torch.Tensor]
    ) -> Sequence[torch.Tensor | None]:
        with torch.autograd.set_multithreading_enabled(False):
            return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)

    @staticmethod
    def differentiably() -> Any:
        """Has autograd redo views with view ops, and not with the strides that it saw."""
        return eager.replaying_views(True)

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Sees each call of a torch function from Python, before autograd does."""
        with contextlib.nullcontext() if func is torch.autograd.grad else modes.unwatched():
            result = self._call_or_answer(func, args, kwargs)
            self.questions.note_call(func, args, result)
            return result

    def _call_or_answer(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if getattr(func, "__name__", "") == "__set__" and func.__self__.__name__ == "data":
            raise CaptureError("It assigns to a tensor's `data`. Use `tensor.data.copy_(...)`.")
        if any(map(self.stand_ins.has_one_for, tree_leaves((args, kwargs)))):
            args, kwargs = tree_map_only(torch.Tensor, self.stand_ins.swapped, (args, kwargs))
        if args and eager.is_wrapper_subclass(args[0]):
            return self._call_keeping_sizes(func, args, kwargs)
        if (result := self.questions.answer(func, args, kwargs)) is not NotImplemented:
            return result
        if substitute := layers.SUBSTITUTES.get(func):
            result = substitute(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if func is torch.Tensor.contiguous and len(args) == 1 and not kwargs:
            return self._recorder.add_contiguous(args[0])
        return self._call_keeping_sizes(func, args, kwargs)

    def _call_keeping_sizes(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Some ops' C++ cannot take symbolic sizes. Torch has those in Python too."""
        nodes = self._graph.stage.nodes
        first, self.shapes.has_refused = len(nodes), False
        try:
            if func is not torch.autograd.grad:  # It can run only once.
                with assigned(self.shapes, "may_fix_sizes", False):
                    return func(*args, **kwargs)
        except Exception as error:
            if not (
                self.shapes.has_refused or "symbolic sizes" in str(error) or "SymInt" in str(error)
            ):
                raise
        del nodes[first:]
        with tracing.with_python_kernels():
            return func(*args, **kwargs)

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Sees each op, after autograd and autocast."""
        if not isinstance(func, eager.OpOverload):
            raise CaptureError(f"It uses {func}, and a program has no control flow.")
        if func is eager.zeros_without_memory:  # sgn's gradient. It would have no memory.
            func = torch.ops.aten.zeros.default
        base = eager.schema_of(func).name
        if any(map(eager.is_wrapper_subclass, tree_leaves((args, kwargs)))):
            return NotImplemented  # Its class turns the op into others, on plain tensors.
        if base in ("aten::allclose", "aten::equal"):
            if base == "aten::equal" and args[0].shape != args[1].shape:
                return False
            with self._ops:
                same = torch.eq(*args) if base == "aten::equal" else torch.isclose(*args, **kwargs)
                return bool(eager.local_scalar(same.all()))
        if base == "aten::_local_scalar_dense" and not modes.is_traced(args[0]):
            with eager.no_dispatch():
                return func(*args)
        if base == "aten::_local_scalar_dense" and self.questions.truth_of(args[0]) is not None:
            return self.questions.truth_of(args[0])
        if base == "aten::lift_fresh":  # torch.tensor(...). The result remembers small values.
            result, source = func(*args), self.value_of(args[0])
            self._recorder.add("aten::clone", [source], [self.stand_ins.define(result)])
            return result
        args, kwargs = tree_map_only(torch.Tensor, self.stand_ins.fake, (args, kwargs))
        if (
            func.namespace in ("prim", "profiler")
            or base.startswith("aten::sym_")
            or base in _op_table.READS_SIZES
        ):
            return func(*args, **kwargs)
        if base in _op_table.AS_VIEW:
            self._refuse_reshaping_callers(args[0])
        if "batch_norm" in base:
            _require_channels(named_arguments(func, args, kwargs))
        if base.startswith("aten::as_strided"):
            offset = named_arguments(func, args, kwargs).get("storage_offset")
            self._recorder.check_strides(args[0], offset is not None)

        result = self._decomposer.call(func, args, kwargs) if self._decomposer else NotImplemented
        if result is not NotImplemented:
            return result
        result = self._infer(func, args, kwargs)
        is_known = base == "aten::_local_scalar_dense" and not isinstance(result, SYMBOLIC)
        if base in _op_table.IS_IDENTITY:
            self.stand_ins.equate(result, args[0])
        elif base not in _op_table.IS_QUERY and not is_known:
            self._add_call(func, args, kwargs, result)
        return result

    def _infer(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The op's results, without data."""
        base = eager.schema_of(func).name
        with contextlib.ExitStack() as stack:
            stack.enter_context(tracing.with_python_kernels())
            stack.enter_context(assigned(self.shapes, "in_kernel", True))
            if base in _op_table.UNGUARDED:
                stack.enter_context(self.shapes.suppress_guards())
            if base in _op_table.SHAPED_LIKE:
                like = named_arguments(func, args, kwargs)[_op_table.SHAPED_LIKE[base]]
                return args[0].new_empty(getattr(like, "shape", like))
            if func.name() == masks.KEY:  # Torch's rule for it takes no symbolic sizes.
                return torch.empty(
                    args[1], dtype=kwargs.get("dtype") or torch.int64, device=kwargs.get("device")
                )
            return tracing.with_true_types(base, func(*args, **kwargs))

    def _refuse_reshaping_callers(self, tensor: torch.Tensor) -> None:
        """The program takes a view in the op's place, which the tensor's owner would never see."""
        if self.stand_ins.is_given(tensor):
            raise CaptureError(
                "It changes the shape or the strides of an input or a weight in place. Take a "
                "view, as `x = x.unsqueeze(0)` does."
            )

    def _add_call(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        named = named_arguments(func, args, kwargs)
        self.questions.note_op(func, named, result)
        if eager.schema_of(func).name not in _op_table.AS_VIEW:
            for copied in self._recorder.note_writes(func, named):
                self.questions.rely_on_strides(copied)
        if self._graph.stage.name == "backward" and torch.Tag.nondeterministic_seeded in func.tags:
            _refuse_drawing_again(func, named)
        self._recorder.add_call(func, args, kwargs, result)


def _refuse_drawing_again(func: Any, named: dict[str, Any]) -> None:
    is_attention = any(given.name == "dropout_p" for given in eager.schema_of(func).arguments)
    # Attention's backward kernels are given the seed of their forward pass.
    if not is_attention or (named.get("dropout_p") and "backward" not in func.name()):
        raise CaptureError(
            "Its backward pass draws random numbers, as activation checkpointing does over "
            "dropout. Turn checkpointing off."
        )


def _require_channels(named: dict[str, Any]) -> None:
    """Batch norm's kernels trust these sizes, and its rule for shapes lets them broadcast."""
    for name in ("weight", "bias", "running_mean", "running_var"):
        if named.get(name) is not None and "input" in named:
            require(named[name].numel() == named["input"].size(1))

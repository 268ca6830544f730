"""Records each op that the core lacks as others that it has.

It works below autograd, so it sees backward ops too. A decomposition runs under the tracer like
any other code, so its own ops come here in turn, and get the model's line.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fatwood import _op_table
from fatwood._capture.errors import CaptureError
from fatwood._capture.patches import assigned
from fatwood._capture.recorder import Recorder
from fatwood._capture.shapes import Shapes
from fatwood._graph import Builder
from fatwood._internals import decompositions, eager
from fatwood._internals.eager import tree_leaves
from fatwood._portable import core, definitions, gradients, prims, results, writes

# Some decompositions call their own op with simpler arguments, so only a depth ends every circle.
_MAX_DEPTH = 24


class _DeadEndError(Exception):
    """A decomposition has come to an op that the core lacks, and that has none itself."""


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _is_left_to_tracer(op: Any) -> bool:
    """It records these as other ops, or not at all."""
    base = eager.schema_of(op).name
    tables = (_op_table.AS_VIEW, _op_table.IS_IDENTITY, _op_table.IS_QUERY)
    return op.name() in _op_table.RESHAPES or any(base in table for table in tables)


def _form_of(op: Any, arguments: Any) -> object:
    """A decomposition that comes to its own op in the same form goes in a circle."""
    leaves = tree_leaves(arguments)
    return op, [(x.dtype, x.dim()) if isinstance(x, Tensor) else type(x) for x in leaves]


def _ways(op: Any) -> list[Callable[..., Any] | None]:
    """In the order that they are tried."""
    own = definitions.DEFINITIONS.get(op.name()) or gradients.DEFINITIONS.get(op.name())
    return [own, writes.plain_form(op), decompositions.TABLE.get(op)]


class Decomposer:
    """`tracing` has ops recorded again. `infer` gives an op's results, and records nothing."""

    def __init__(
        self,
        graph: Builder,
        recorder: Recorder,
        shapes: Shapes,
        tracing: contextlib.AbstractContextManager[Any],
        infer: Callable[[Any, Any, dict[str, Any]], Any],
    ) -> None:
        self._graph, self._recorder, self._shapes = graph, recorder, shapes
        self._tracing, self._infer = tracing, infer
        self._open: list[object] = []  # The forms of the ops that are being decomposed.

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """NotImplemented has the op recorded as it is.

        That goes for one with no decomposition too, since the passes may yet fold or drop it.
        """
        if decompositions.is_composite(op):  # Only autograd's layer would have taken it apart.
            with self._tracing, assigned(self._shapes, "in_decomposition", False):
                return op.decompose(*args, **kwargs)
        tensors = _tensors_in((args, kwargs))
        if _is_left_to_tracer(op) or core.takes(op.name(), tensors):
            return NotImplemented
        if translation := prims.DEFINITIONS.get(op.name()):
            with self._tracing:
                return translation(*args, **kwargs)

        form = _form_of(op, (args, kwargs))
        if form not in self._open and len(self._open) < _MAX_DEPTH:
            with assigned(self, "_open", [*self._open, form]):
                result = self._decompose(op, args, kwargs, tensors)
            if result is not NotImplemented:
                return result
        if self._open:
            raise _DeadEndError(op.name())
        return NotImplemented

    def _decompose(self, op: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        # Inferring would make a write to a known number twice, or name a size that nothing finds.
        is_mutable = eager.schema_of(op).is_mutable
        has_form = not (is_mutable or op.is_view or torch.Tag.dynamic_output_shape in op.tags)
        expected = self._infer(op, args, kwargs) if has_form else None
        nodes = self._graph.stage.nodes
        first = len(nodes)
        for function in filter(None, _ways(op)):
            try:
                with self._decomposing():
                    result = function(*args, **kwargs)
                    if result is NotImplemented:
                        raise _DeadEndError(op.name())
                    if op.is_view:
                        result = results.as_view(result, tensors[0])
                    elif has_form:
                        with assigned(self._shapes, "in_decomposition", False):
                            result = results.as_new(result, expected, tensors)
            except CaptureError:
                raise
            except Exception:  # Torch's decompositions take fewer arguments than its kernels do.
                del nodes[first:]
                continue
            for tensor in _tensors_in(result) if has_form else ():
                self._recorder.take_as_new(tensor)
            self._share_origin(first)
            return result
        return NotImplemented

    @contextlib.contextmanager
    def _decomposing(self) -> Iterator[None]:
        with (
            self._tracing,
            eager.without_torch_function(),
            assigned(self._shapes, "in_decomposition", True),
            assigned(self._shapes, "may_fix_sizes", True),
        ):
            yield

    def _share_origin(self, first: int) -> None:
        """The nodes of a derived gradient come from a backward pass that has no lines."""
        nodes = self._graph.stage.nodes
        for index in range(first + 1, len(nodes)):
            if not nodes[index].source:
                origin = nodes[first]
                nodes[index] = replace(nodes[index], source=origin.source, module=origin.module)

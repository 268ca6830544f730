"""Writes the calls of ops that the tracer has seen as nodes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from fatwood import _op_table
from fatwood._capture import errors
from fatwood._capture.errors import CaptureError
from fatwood._capture.stand_ins import StandIns
from fatwood._capture.symbolic import expression
from fatwood._graph import Builder, Node, Value
from fatwood._graph.operators import CHECK_STRIDES
from fatwood._graph.values import Operand, Result
from fatwood._internals import eager


def named_arguments(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    names = (parameter.name for parameter in eager.schema_of(func).arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}


class Recorder:
    def __init__(self, graph: Builder, stand_ins: StandIns) -> None:
        self._graph, self._stand_ins = graph, stand_ins
        self._views: dict[int, list[Value]] = {}  # By storage, since the last write to it.
        self._view_ops: dict[Value, str] = {}  # The op that each view needs, as far as is known.
        self._copies: dict[int, torch.Tensor] = {}  # By storage: what a reshape had to copy.
        self._last_clone: tuple[torch.Tensor, torch.Tensor] | None = None
        self._origins: dict[int, tuple[str, str]] = {}  # By autograd's sequence number.

    def add(
        self,
        op: str,
        args: list[Operand],
        results: list[Result],
        kwargs: Mapping[str, Operand] | None = None,
    ) -> None:
        """A node of the backward pass gets the line and the module of its forward one."""
        if running := eager.running_node():
            origin = self._origins.get(eager.number_of(running), ("", ""))
        else:
            origin = errors.current_source(), errors.current_module()
            self._origins.setdefault(eager.last_node_number(), origin)
        self._graph.stage.nodes.append(Node(op, args, results, kwargs or {}, *origin))

    def check_strides(self, tensor: torch.Tensor, with_offset: bool) -> None:
        offset = tensor.storage_offset() if with_offset else None
        self.add(CHECK_STRIDES, self._stand_ins.operand([tensor, tensor.stride(), offset]), [])

    def add_contiguous(self, tensor: torch.Tensor) -> torch.Tensor:
        """Whether it copies is known only as the program runs."""
        source, nodes = self._stand_ins.value_of(tensor), self._graph.stage.nodes
        if tensor.is_contiguous():
            result: torch.Tensor = torch.ops.aten.alias(tensor)
            self.add("aten::contiguous", [source], [self._stand_ins.define(result)])
        else:
            result = torch.Tensor.contiguous(tensor)
            nodes[-1] = replace(nodes[-1], op="aten::contiguous", args=[source], kwargs={})
        return result

    def add_call(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        schema, name, operand = eager.schema_of(func), func.name(), self._stand_ins.operand
        base = schema.name
        if base == "aten::_unsafe_view" and self._last_clone and self._last_clone[1] is args[0]:
            self._copies[eager.memory_of(result)] = self._last_clone[0]
        self._last_clone = (args[0], result) if base == "aten::clone" else None

        contiguous = _op_table.DENSE.get(base, ())
        operands = [
            self._as_traced(argument)
            if parameter.name == _op_table.TESTS_LAYOUT.get(base)
            else self._dense(argument)
            if parameter.name in contiguous
            else operand(argument)
            for parameter, argument in zip(schema.arguments, args, strict=False)
        ]
        keywords = {key: operand(argument) for key, argument in kwargs.items()}
        options = {parameter.name for parameter in schema.arguments if parameter.kwarg_only}
        if "device" in options:
            keywords["device"] = operand(result.device)
            if "dtype" in options:
                keywords["dtype"] = result.dtype  # Whatever the default is by then.

        is_view_now = base in _op_table.AS_VIEW
        returned = [result] if len(schema.returns) == 1 else result or []
        results = [
            None
            if kind.alias_info and kind.alias_info.is_write and not is_view_now
            else self._stand_ins.define(made)
            for kind, made in zip(schema.returns, returned, strict=True)
        ]
        if is_view_now:
            name = name.replace(base, _op_table.AS_VIEW[base])
        if name in _op_table.RESHAPES:
            self.add("aten::view", operands[:2], results)
            view = self._stand_ins.value_of(result)
            self._views.setdefault(eager.memory_of(result), []).append(view)
            self._view_ops[view] = "aten::reshape"
        else:
            self.add(name, operands, results, keywords)

    def note_writes(self, func: Any, named: dict[str, Any]) -> list[torch.Tensor]:
        """Gives those whose reshaped copy it writes to. With other strides, that is a view."""
        schema, copied = eager.schema_of(func), []
        unmarked = _op_table.WRITES.get(schema.name, ()) if named.get("training") else ()
        written = [
            named.get(parameter.name)
            for parameter in schema.arguments
            if parameter.name in unmarked
            or (parameter.alias_info and parameter.alias_info.is_write)
        ]
        for tensor in filter(torch.is_tensor, eager.tree_leaves(written) if written else ()):
            if self._stand_ins.is_of_constant(tensor):
                raise CaptureError(
                    "It changes a tensor that is neither an input nor a weight of the model. Make "
                    "it a buffer with register_buffer."
                )
            storage = eager.memory_of(tensor)
            if storage in self._copies:
                copied.append(self._copies.pop(storage))
            self._view_ops |= dict.fromkeys(self._views.pop(storage, ()), "aten::view")
        return copied

    def take_as_new(self, tensor: torch.Tensor) -> None:
        """It is one op's result to the model, so no write to it is meant for what it views."""
        self._views.pop(eager.memory_of(tensor), None)
        self._copies.pop(eager.memory_of(tensor), None)

    def settle_views(self) -> None:
        """Inputs may have any strides. A view that nothing writes to can be a copy if it must."""
        for stage in self._graph.stages:
            for index, node in enumerate(stage.nodes):
                if node.op in ("aten::view", "aten::reshape"):
                    op = self._view_ops.get(node.results[0], node.op)
                    stage.nodes[index] = node if op == node.op else replace(node, op=op)

    def _dense(self, tensor: torch.Tensor) -> Value:
        result = self._graph.value(tensor.dtype, map(expression, tensor.shape))
        self.add("aten::contiguous", [self._stand_ins.value_of(tensor)], [result])
        return result

    def _as_traced(self, matrices: torch.Tensor) -> Value:
        """Contiguous if it is so in the trace, and otherwise column-major, which is not."""
        if matrices.is_contiguous():
            return self._dense(matrices)
        value, shape = self._stand_ins.value_of(matrices), list(map(expression, matrices.shape))
        flipped = [*shape[:-2], shape[-1], shape[-2]]
        for op, args, sizes in (
            ("aten::transpose.int", [-2, -1], flipped),
            ("aten::contiguous", [], flipped),
            ("aten::transpose.int", [-2, -1], shape),
        ):
            source, value = value, self._graph.value(matrices.dtype, sizes)
            self.add(op, [source, *args], [value])
        return value

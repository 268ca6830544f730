"""What a model's Python asks about tensors that have no data, and the guards behind the answers."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture import branches, draws, errors
from fatwood._capture.errors import CaptureError
from fatwood._capture.recorder import Recorder
from fatwood._capture.shapes import Shapes
from fatwood._capture.sizes import Guard
from fatwood._capture.stand_ins import StandIns
from fatwood._capture.symbolic import expression
from fatwood._graph import Builder
from fatwood._internals import eager, tracing
from fatwood._internals.eager import tree_leaves

_ORDERS = {f"aten::{name}": getattr(operator, name) for name in ("ge", "gt", "le", "lt")}
_ORDINARY_COUNT = sympy.Integer(7)
_STRIDES = (Tensor.dim_order, Tensor.storage_offset, Tensor.stride)
# Tests for NaN and infinity, with whether they hold for ordinary numbers.
_FINITE = {"isfinite": True, "isinf": False, "isnan": False}
_JOINS = {"all", "any", "__and__", "__or__"}
_JOINS |= {f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("and", "or")}
_NEGATIONS = ("__invert__", "bitwise_not", "logical_not")


def _asked_by_model() -> bool:
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "__torch_function__":
        frame = frame.f_back
    while frame.f_back.f_code.co_filename.endswith(tracing.OVERRIDING_FILES):
        frame = frame.f_back
    return errors.is_model_code(frame.f_back)


class Questions:
    def __init__(
        self,
        graph: Builder,
        stand_ins: StandIns,
        recorder: Recorder,
        shapes: Shapes,
        choices: branches.Choices,
    ) -> None:
        self._graph, self._stand_ins, self._recorder = graph, stand_ins, recorder
        self._shapes, self._choices = shapes, choices
        self._claims: list[tuple[branches.Site, Any, str]] = []
        self._ranges: dict[Any, tuple[float, float]] = {}  # Of draws, by storage or by symbol.
        self._truths: dict[int, bool] = {}  # Of their comparisons that are certain, by storage.
        self._when_finite: dict[int, bool] = {}  # By the tensor's id.
        self._tested: dict[tuple[int, int], bool] = {}
        self._asked_in_call = 0
        self._usual: bool | None = None
        self._count: Tensor | None = None
        self.counters: set[int] = set()  # The ids of cumulative batch norms' counts.
        self.counts: set[Any] = set()  # The sizes that ops such as nonzero find.
        self.on_strides: Callable[[], None] = lambda: None

    def guards(self) -> list[Guard]:
        found, raised = [], self._choices.raised
        for site, claim, source in self._claims:
            if site not in self._choices.free:
                found.append((claim, f"{source}, or {raised[site]}" if site in raised else source))
        return found

    def decide(self, asked: Any) -> bool | None:
        """A question about a number that the program reads from a tensor."""
        if asked.is_Relational and asked.rhs.is_Number and asked.lhs in self._ranges:
            certain = draws.outcome(asked.func, *self._ranges[asked.lhs], float(asked.rhs))
            if certain is not None:
                return certain
        if errors.is_translating():
            return None
        self._asked_in_call += 1  # One call of torch's may make several checks in C++.
        site, choices = (branches.current_site(), self._asked_in_call), self._choices
        usual = self._for_ordinary_sizes(asked) if self._usual is None else self._usual
        answer = choices.ask(site, bool(usual), usual is not None, False)
        if answer is None:
            return None
        claim = asked if answer else sympy.Not(asked)
        if site in choices.behind:
            way = next(x for at, x, _ in reversed(self._claims) if at == choices.behind[site])
            claim = sympy.Or(sympy.Not(way), claim) if way != sympy.true else claim
        elif site not in choices.free:
            self._shapes.guard_or_defer_runtime_assert(claim, "")
        self._claims.append((site, claim, errors.current_source()))
        return answer

    def _for_ordinary_sizes(self, asked: Any) -> bool | None:
        """A detector asks whether it has found no box, or thousands."""
        found = {symbol for symbol in asked.free_symbols if self._shapes.is_unbacked_symint(symbol)}
        if not found or not found <= self.counts:
            return None
        outcome = self._shapes.at_examples(asked.xreplace(dict.fromkeys(found, _ORDINARY_COUNT)))
        return bool(outcome) if outcome in (sympy.true, sympy.false) else None

    def answer(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """For a call from Python. NotImplemented leaves it to torch."""
        name, self._asked_in_call = getattr(func, "__name__", ""), 0
        if self._count is not None and name != "__get__":
            return self._cumulative_batch_norm(func, args, kwargs)
        if func is Tensor.__float__ and id(args[0]) in self.counters:
            self._count = args[0]
            return math.nan
        if func is Tensor.__bool__:
            return self._truth(args[0])
        if func in (Tensor.__format__, Tensor.__repr__):
            return "..."  # As in the message of a check.
        if func is Tensor.is_contiguous and _asked_by_model():
            return self._is_contiguous(args[0], func(*args, **kwargs))
        if func in _STRIDES and _asked_by_model():
            self.rely_on_strides(args[0], with_offset=func is Tensor.storage_offset)
        if func in (Tensor.data_ptr, Tensor.is_set_to) and _asked_by_model():
            raise CaptureError(
                "It asks where a tensor lies in memory, which differs from call to call. Leave "
                "that out, or put it in a custom op."
            )
        return NotImplemented

    def _truth(self, tensor: Tensor) -> bool:
        """`a or b` may test one tensor twice."""
        key = id(tensor), eager.version_of(tensor)
        if key not in self._tested:
            self._usual = self._when_finite.get(id(tensor))
            try:
                self._tested[key] = bool(tensor if tensor.dtype == torch.bool else tensor != 0)
            finally:
                self._usual = None
        return self._tested[key]

    def note_call(self, func: Any, args: Any, result: Any) -> None:
        """A test for NaN is taken to find none, so that code which mends them can be captured."""
        name = getattr(func, "__name__", "")
        if name in _FINITE:
            self._when_finite[id(result)] = _FINITE[name]
        elif name in _JOINS or name in _NEGATIONS:
            known = {self._when_finite.get(id(x)) for x in args if isinstance(x, Tensor)}
            if len(known) == 1 and (usual := known.pop()) is not None:
                self._when_finite[id(result)] = usual != (name in _NEGATIONS)

    def note_op(self, func: Any, named: dict[str, Any], result: Any) -> None:
        """Follows uniform draws, since layer drop compares one with a rate that is often 0."""
        name, first = eager.schema_of(func).name, named.get("self")
        memory = eager.memory_of(first) if isinstance(first, Tensor) else None
        if eager.schema_of(func).is_mutable:
            for tensor in filter(torch.is_tensor, tree_leaves(named)):
                self._ranges.pop(eager.memory_of(tensor), None)
                self._truths.pop(eager.memory_of(tensor), None)
        if torch.Tag.dynamic_output_shape in func.tags or func.namespace != "aten":
            for tensor in filter(torch.is_tensor, tree_leaves(result)):
                self.counts.update(
                    x for x in map(expression, tensor.shape) if isinstance(x, sympy.Symbol)
                )
        if name in ("aten::rand", "aten::uniform_") and eager.base_of(result) is None:
            bounds = named.get("from", 0.0), named.get("to", 1.0)
            self._ranges[eager.memory_of(result)] = bounds
        elif name == "aten::_local_scalar_dense" and memory in self._ranges:
            self._ranges[expression(result)] = self._ranges[memory]
        elif name in _ORDERS and memory in self._ranges:
            certain = draws.outcome(_ORDERS[name], *self._ranges[memory], named["other"])
            if certain is not None:
                self._truths[eager.memory_of(result)] = certain

    def truth_of(self, tensor: Tensor) -> bool | None:
        return self._truths.get(eager.memory_of(tensor))

    def _is_contiguous(self, tensor: Tensor, traced: Any) -> bool:
        self.on_strides()
        site = branches.current_site()
        answer = self._choices.ask(site, bool(traced), True, True)
        if site in self._choices.free:
            self._claims.append((site, sympy.true, ""))
        else:
            self.rely_on_strides(tensor, for_all_sizes=bool(traced))
        return bool(traced) if answer is None else answer

    def rely_on_strides(
        self, tensor: Tensor, with_offset: bool = False, for_all_sizes: bool = False
    ) -> None:
        """The traced strides are eager torch's as long as the inputs' are those of the trace."""
        self.on_strides()
        stages, source = self._graph.stages, errors.current_source()
        needed = {self._stand_ins.value_of(tensor)}
        for node in reversed([node for stage in stages for node in stage.nodes]):
            if not needed.isdisjoint(node.defines):
                needed.update(node.reads)
        given = (input.value for stage in stages for input in stage.inputs)
        inputs = [self._stand_ins.tensor_of(value) for value in given if value in needed]
        for input in inputs:
            self._recorder.check_strides(input, with_offset)
        for size in () if for_all_sizes else [n for x in (tensor, *inputs) for n in x.shape]:
            if isinstance(size, torch.SymInt):  # A dimension of size 1 has any stride.
                self._shapes.conditions.append((sympy.Ne(expression(size), 1), source))

    def _cumulative_batch_norm(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """With `momentum=None`, the rate is 1 over a count, and the op takes only a constant."""
        count, self._count = self._count, None
        if func is not functional.batch_norm or count is None:
            raise CaptureError("It needs the count of a batch norm in Python. Give it a momentum.")
        input, *running = args
        batch = [torch.zeros_like(statistic) for statistic in running]
        result: Tensor = func(input, batch[0], batch[1], **{**kwargs, "momentum": 1.0})
        with torch.no_grad():
            for statistic, latest in zip(running, batch, strict=True):
                statistic.add_((latest - statistic) / count)
        return result

"""Runs a block as one program, or else as several, with torch's own ops between them."""

import functools
import itertools
import operator
import threading
import typing
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.fx import GraphModule, Node

from fatwood import _C
from fatwood._capture.errors import CaptureError
from fatwood._internals import dynamo
from fatwood._internals.eager import has_saving_hooks, ops_are_observed
from fatwood.training._wrapper import masks, nodes, saving, shortcut
from fatwood.training._wrapper.blocks import Block, Chain, DivisionError, Function
from fatwood.training._wrapper.boundary import Boundary
from fatwood.training._wrapper.capture import Call, Captured
from fatwood.training._wrapper.lineage import Lineage
from fatwood.training._wrapper.operands import Operands
from fatwood.training._wrapper.policy import MAX_CAPTURES, TOO_MANY_CAPTURES, Policy
from fatwood.training._wrapper.replay import Replay
from fatwood.training._wrapper.settings import Settings
from fatwood.training._wrapper.step import Step

_requires_grad = operator.attrgetter("requires_grad")


def function_for(module: GraphModule, policy: Policy, is_last: bool) -> Callable[..., Any]:
    """`is_last` says that the model returns the graph's outputs, and does not go on with them."""
    graph = module.graph
    held = [x for x in graph.find_nodes(op="get_attr", sort=False) if not nodes.is_subgraph(x)]
    body = [node for node in graph.nodes if node.op.startswith("call_")]
    last = graph.find_nodes(op="output")[0]
    block = Block([*graph.find_nodes(op="placeholder"), *held], body, last.all_input_nodes)
    apart = list(filter(nodes.needs_python, body))
    function = _divided(block, apart, policy, is_last) if apart else Piece(block, policy, is_last)
    is_flat = isinstance(last.args[0], tuple | list) and list(last.args[0]) == block.outputs

    def run(*args: Any) -> Any:
        outputs = function([*args, *map(nodes.attribute_of, held)] if held else args)
        if is_flat:
            return tuple(outputs)
        return nodes.arguments_of(last, dict(zip(block.outputs, outputs, strict=True)).get)[0][0]

    return run


def _divided(block: Block, apart: Collection[Node], policy: Policy, is_last: bool) -> Function:
    eager = {*apart, *filter(nodes.is_context, block.body)}
    for node in block.body:
        if node.target is operator.getitem and node.args[0] in eager:
            eager.update([] if nodes.is_tensor(node.all_input_nodes[0]) else [node])
    parts: list[tuple[Block, Function]] = []
    for is_eager, run in itertools.groupby(block.body, eager.__contains__):
        part = block.part(list(run))
        if is_eager:
            parts.append((part, _eagerly(part, policy)))
        else:
            is_final = is_last and set(part.outputs) <= set(block.outputs)
            parts.append((part, Piece(part, policy, is_final)))
    return Chain(block, parts)


def _eagerly(block: Block, policy: Policy) -> Function:
    """A checkpoint stays torch's own, around programs, so that it saves memory as when eager."""
    bodies = {
        node: function_for(nodes.attribute_of(node.all_input_nodes[0]), policy, is_last=False)
        for node in filter(nodes.is_checkpoint, block.body)
    }
    plainly = masks.evaluator_for(block, policy.options.passes)

    def evaluate(node: Node, value_of: Callable[[Node], Any]) -> Any:
        if node not in bodies:
            return plainly(node, value_of)
        (module, *args), kwargs = nodes.arguments_of(node, value_of)
        if context := dynamo.checkpoint_context_of(module):
            kwargs = {**kwargs, "context_fn": context}
        # Dynamo has made arguments of the weights. Torch would refuse a buffer that has changed.
        passed = [
            index
            for index, operand in enumerate(node.args[1:])
            if not (isinstance(operand, Node) and nodes.is_weight(operand))
        ]
        weights = [None if index in passed else value for index, value in enumerate(args)]

        def body(*given: Any) -> Any:
            found = dict(zip(passed, given, strict=True))
            return bodies[node](*[found.get(index, value) for index, value in enumerate(weights)])

        return torch.utils.checkpoint.checkpoint(body, *[args[i] for i in passed], **kwargs)

    return functools.partial(block, evaluate=evaluate)


@dataclass
class _Family:
    """The programs that differ only in their sizes, and in the outputs that get gradients."""

    programs: list[Captured] = field(default_factory=list)
    roots: tuple[int, ...] | None = None  # Those of the last backward pass.
    failures: dict[tuple[int, ...] | None, str] = field(default_factory=dict)  # By roots.


class Piece:
    """A block that is taken for one program, until its capture shows otherwise."""

    def __init__(self, block: Block, policy: Policy, is_last: bool) -> None:
        self._block, self._policy, self._is_last = block, policy, is_last
        self._instead: Function | None = None
        self._operands: Operands | None = None
        self._families: dict[Hashable, _Family] = {}
        self._shortcut: shortcut.Shortcut | None = None  # For the last call's program.
        self._captures = 0
        self._capturing = threading.RLock()

    @functools.cached_property
    def _boundary(self) -> Boundary:
        return Boundary(self._block)

    def __call__(self, args: Sequence[Any]) -> Sequence[Any]:
        if self._instead:
            return self._instead(args)
        if ops_are_observed():
            return self._block(args)
        if self._shortcut and (outputs := self._again(self._shortcut, args)) is not None:
            return outputs
        try:
            run = self._prepare(args)
        except DivisionError as division:
            if division.reason:
                self._policy.report(division.reason)
            run = self._instead = _divided(self._block, division.apart, self._policy, self._is_last)
        except CaptureError as error:
            self._policy.report(str(error))
            run = self._in_torch
        return run(args)

    def _again(self, last: shortcut.Shortcut, args: Sequence[Any]) -> Sequence[Any] | None:
        boundary = self._boundary
        try:
            outputs = last([args[i] for i in boundary.positions])
        except _C.GuardError as error:
            return self._after_refusal(args, str(error))
        if outputs is None or boundary.is_plain:
            return outputs
        return self._completed(dict(zip(self._block.inputs, args, strict=True)), outputs)

    def _completed(self, known: dict[Node, Any], outputs: list[Tensor]) -> Sequence[Any]:
        """The block's outputs, from the program's."""
        known.update(zip(self._boundary.returned, outputs, strict=True))
        return [self._boundary.value_of(node, known) for node in self._block.outputs]

    def _in_torch(self, args: Sequence[Any]) -> Sequence[Any]:
        return self._block(args, masks.evaluator_for(self._block, self._policy.options.passes))

    def _after_refusal(self, args: Sequence[Any], reason: str) -> Sequence[Any]:
        outputs = self._in_torch(args)  # First, since the fault may be the model's own.
        self._policy.report(reason)
        return outputs

    def _prepare(self, args: Sequence[Any]) -> Function:
        boundary = self._boundary
        if not boundary.core.body:
            return self._block
        used = [args[i] for i in boundary.positions]
        operands = self._operands = self._operands or self._first_operands(used)
        call = Call(operands, used, Settings.now())
        given, numbers = operands.given(used)
        key = (call.settings, operands.fixed, numbers, bytes(map(_requires_grad, given)))
        family = self._families.get(key)
        if not family:
            self._check_count()
            family = self._families.setdefault(key, _Family())
        count = len(family.programs)
        try:
            captured = self._program(family, call, given, family.roots)
        except (CaptureError, DivisionError) as error:
            if not (operands.can_be_fixed and str(error)) or self._captures >= MAX_CAPTURES:
                raise
            self._operands = Operands(boundary.core, used, fixed=True)
            return self._prepare(args)
        is_saved = self._policy.options.save_to is not None and len(family.programs) > count
        if is_saved and not call.settings.records_gradients:
            whole = Operands(self._block, args, operands.fixed, carries_numbers=False)
            stored = saving.for_inference(Call(whole, args, call.settings), self._policy)
            saving.write(stored, self._policy)
        if shortcut.suits(captured) and not has_saving_hooks():
            flags = list(map(_requires_grad, given))
            self._shortcut = usual = shortcut.Shortcut(call, captured, numbers, flags)
            return typing.cast(Function, functools.partial(self._again, usual))
        return functools.partial(self._run, family, call, captured, given)

    def _first_operands(self, args: Sequence[Any]) -> Operands:
        """Dynamo guards the types, so one look is enough."""
        core = self._boundary.core
        for node, value in zip(core.inputs, args, strict=True):
            if isinstance(value, Tensor):
                is_dense = value.layout == torch.strided and not value.is_nested
                is_plain = is_dense and type(value) in (Tensor, torch.nn.Parameter)
            else:
                is_plain = value is None or isinstance(value, int | float | torch.Size)
            if not is_plain:
                users = [user for user in core.body if node in user.all_input_nodes]
                raise DivisionError(
                    users,
                    f"Cannot capture {nodes.place_of(users[0])[0]}. It uses a "
                    f"{type(value).__name__}, and a program takes only plain, dense tensors.",
                )
        return Operands(core, args)

    def _check_count(self) -> None:
        if self._captures >= MAX_CAPTURES:
            raise CaptureError(TOO_MANY_CAPTURES)

    def _run(
        self,
        family: _Family,
        call: Call,
        captured: Captured,
        given: list[Tensor],
        args: Sequence[Any],
    ) -> Sequence[Any]:
        boundary = self._boundary
        known = {} if boundary.is_plain else dict(zip(self._block.inputs, args, strict=True))

        def view_at(index: int, outputs: list[Tensor]) -> Any:
            known.update(zip(boundary.returned, outputs, strict=True))
            return boundary.value_of(boundary.core.outputs[index], known)

        try:
            if call.settings.records_gradients and captured.lineage.groups:
                is_guess = family.roots is None and len(captured.lineage.differentiable) > 1
                replay = Replay(call, captured, given, is_guess)
                for_roots = functools.partial(self._for_roots, family, captured)
                step = Step(replay, captured.lineage, for_roots)
                outputs = step.forward(captured, view_at)
            else:
                outputs = captured.stages.forward(given)[0]
        except _C.GuardError as error:  # On strides or values. The program has changed nothing.
            return self._after_refusal(args, str(error))
        return outputs if boundary.is_plain else self._completed(known, outputs)

    def _for_roots(
        self, family: _Family, used: Captured, replay: Replay, roots: tuple[int, ...]
    ) -> Captured | None:
        if ops_are_observed():
            return None
        if roots == used.roots:
            family.roots = roots
            return used
        try:
            return self._program(family, replay.call, replay.given, roots)
        except (CaptureError, DivisionError) as error:
            self._policy.report(str(error))
            return None

    def _program(
        self, family: _Family, call: Call, given: list[Tensor], roots: tuple[int, ...] | None
    ) -> Captured:
        with self._capturing:
            for captured in family.programs:
                if roots in (None, captured.roots) and captured.stages.accepts(given):
                    break
            else:
                captured = self._capture(family, call, given, roots)
                family.programs.insert(0, captured)
            family.roots = roots
            return captured

    def _capture(
        self, family: _Family, call: Call, given: list[Tensor], roots: tuple[int, ...] | None
    ) -> Captured:
        if roots in family.failures:
            raise CaptureError(family.failures[roots])
        self._check_count()
        self._captures += 1
        options, count = self._policy.options, len(self._boundary.returned)
        choose_roots = self._likely_roots if roots is None else lambda *_: roots
        try:
            captured = Captured(call, count, choose_roots, options.passes)
            if not captured.stages.accepts(given):
                raise CaptureError(
                    "Cannot capture the model for inputs of these sizes and strides."
                )
        except CaptureError as error:
            family.failures[roots] = str(error)
            raise
        if options.save_to is not None and call.settings.records_gradients:
            saving.write(captured.stored, self._policy)
        return captured

    def _likely_roots(self, lineage: Lineage, outputs: Sequence[Tensor]) -> tuple[int, ...]:
        """The outputs that will probably get a gradient. A wrong guess costs one more capture."""
        if not self._is_last:
            return tuple(sorted(lineage.differentiable))
        last = lineage.last_outputs()
        return tuple([i for i in last if outputs[i].dim() == 0] or last)

"""Runs an op on global tensors: picks its cheapest signature, boxes, and runs it on the pieces."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fatwood._internals import eager
from fatwood._internals.eager import tree_leaves, tree_map_only
from fatwood.distributed import (
    _costs,
    _decompositions,
    _job,
    _patterns,
    _random,
    _signatures,
    _transfer,
)
from fatwood.distributed._layout import ABSENT, Codes, Layout, Placement, brief, volume
from fatwood.distributed._patterns import Call, Pattern

_IN_PLACE = "Use the form without `_`, or change the layout first with `to_global`."


class SignatureError(ValueError):
    """An op has no signature that fits the layouts of its global tensors."""


@functools.lru_cache(maxsize=4096)
def _cheapest(
    pattern: Pattern,
    placement: Placement,
    given: tuple[Codes, ...],
    sizes: tuple[int, ...],
    kept: tuple[tuple[int, Codes], ...],
) -> tuple[Codes, ...] | None:
    """Of the signatures in which the tensors in `kept` have those codes."""
    mesh, costs = placement.shape, _costs.costs_for(placement)
    every = _signatures.signatures(pattern, _signatures.leading_splits(pattern), mesh, True)
    fitting = [each.codes for each in every if all(each.codes[i] == x for i, x in kept)]
    if not fitting:
        return None
    times = np.zeros(len(fitting))
    for i, (codes, size) in enumerate(zip(given, sizes, strict=True)):
        times += _costs.boxing_times(size or 1, mesh, costs, [codes], [x[i] for x in fitting])[0]
    return fitting[int(times.argmin())]


def _refuse(call: Call, pattern: Pattern, layouts: Sequence[Layout], advice: str) -> SignatureError:
    names = [name for name, _ in call.operands()]
    lines = [f"No signature of {call.op.name()} fits its inputs. {advice}", "The inputs:"]
    lines += [f"  {name}: {layout}" for name, layout in zip(names, layouts, strict=True)]
    lines.append("Its signatures, on each axis:")
    for codes, _ in _signatures.on_one_axis(pattern, _signatures.leading_splits(pattern)):
        operands = (f"{name}: {brief((code,))}" for name, code in zip(names, codes, strict=False))
        lines.append(f"  ({', '.join(operands)}) -> {brief(codes[len(names) :]) or 'nothing'}")
    return SignatureError("\n".join(lines))


def _lifted(kind: Any, tensor: torch.Tensor, placement: Placement) -> Any:
    if isinstance(tensor, kind):
        return tensor
    is_held = _job.rank() in placement._flat
    return kind(
        tensor if is_held else tensor.new_empty(ABSENT), Layout.whole(tensor.shape, placement)
    )


def _without_data(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The op's results as meta tensors."""

    def like(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    args, kwargs = tree_map_only(torch.Tensor, like, (args, kwargs))
    return op(*args, **(kwargs | {"device": "meta"} if "device" in kwargs else kwargs))


def _shape_depends_on_values(op: Any, arguments: dict[str, Any]) -> bool:
    if op is torch.ops.aten.index.Tensor:
        masks = torch.bool, torch.uint8
        return any(each is not None and each.dtype in masks for each in arguments["indices"])
    return torch.Tag.dynamic_output_shape in op.tags


def run(kind: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`kind` is the class GlobalTensor."""
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    placement = next(each for each in tensors if isinstance(each, kind)).placement
    # Gradient formulas make plain tensors of their own, which are the same on every rank.
    if not eager.running_node() and any(
        each.dim() and not isinstance(each, kind) for each in tensors
    ):
        raise ValueError(  # Python's operators would hide a TypeError.
            f"{op.name()} has both global and local tensors. Make the local ones global with "
            "to_global, or the global ones local with to_local."
        )
    lift = functools.partial(_lifted, kind, placement=placement)
    args, kwargs = tree_map_only(torch.Tensor, lift, (args, kwargs))
    if (device := kwargs.get("device")) and device.type != placement.type:
        raise ValueError(f"A global tensor moves to {device} by `to_global(placement=...)`.")

    arguments = _decompositions.named_arguments(op, args, kwargs)
    found = _decompositions.decomposed(op, arguments)
    if found is NotImplemented:
        found = _decompositions.composed(op, args, kwargs)
    if found is not NotImplemented:
        return tree_map_only(torch.Tensor, lift, found)
    if torch.Tag.inplace_view in op.tags and op is not torch.ops.aten.detach_.default:
        raise ValueError(
            f"{op.name()} reshapes a global tensor in place. Use the form without `_`."
        )
    if _shape_depends_on_values(op, arguments):
        raise ValueError(f"The shape of {op.name()} depends on values. Use it on `to_local()`.")

    makes_tensors = any("Tensor" in str(each.type) for each in eager.schema_of(op).returns)
    shaped = _without_data(op, args, kwargs) if makes_tensors else None
    results = [x if isinstance(x, torch.Tensor) else None for x in tree_leaves(shaped)]
    call = Call(op, arguments, results)
    return _Operation(kind, call, placement).run(len(args), set(kwargs), shaped)


class _Operation:
    def __init__(self, kind: Any, call: Call, placement: Placement) -> None:
        self._kind, self._call = kind, call
        self._row = _patterns.row_for(call)
        self._operands: list[Any] = [each for _, each in call.operands()]
        aliases = {each.name: each.alias_info for each in eager.schema_of(call.op).arguments}
        marks = [aliases[name] for name, _ in call.operands()]
        self._written = [i for i, mark in enumerate(marks) if mark and mark.is_write]
        self._is_view = any(marks) and not self._written
        shapes = call.shapes()
        chosen = self._signature(placement)
        layouts = [Layout(shape, placement, x) for shape, x in zip(shapes, chosen, strict=True)]
        self._inputs, self._outputs = layouts[: len(marks)], layouts[len(marks) :]

    def _signature(self, placement: Placement) -> tuple[Codes, ...]:
        pattern = _patterns.pattern_of(self._call, self._row)
        layouts = [each._layout for each in self._operands]
        # Without a row it would gather everything on every rank, which is for the user to ask.
        kept = [(i, x.codes) for i, x in enumerate(layouts) if i in self._written or not self._row]
        if self._written and len(pattern.shapes) > len(layouts):  # Its result is that operand.
            kept.append((len(layouts), layouts[self._written[0]].codes))
        if any(each.placement != placement for each in layouts):
            advice = "They are on different placements. Bring them to one with `to_global`."
        elif any(self._operands[i]._origin for i in self._written):
            advice = f"It changes a view that boxing has made a copy. {_IN_PLACE}"
        else:
            sizes = tuple(each.numel() * each.element_size() for each in self._operands)
            if chosen := _cheapest(
                pattern, placement, tuple(x.codes for x in layouts), sizes, tuple(kept)
            ):
                return chosen
            advice = (
                f"It changes an input in place, which cannot be boxed. {_IN_PLACE}"
                if self._row
                else "The op table has no rule for it. Broadcast them with `to_global(sbp=...)`."
            )
        raise _refuse(self._call, pattern, layouts, advice)

    def _on_pieces(self, positional: int, keywords: set[str]) -> Any:
        call, rank = self._call, _job.rank()
        pieces = iter(
            _transfer.convert(each._piece(), each._layout, layout)
            for each, layout in zip(self._operands, self._inputs, strict=True)
        )
        given = tree_map_only(torch.Tensor, lambda _: next(pieces), list(call.arguments.values()))
        made = [each for each in call.results if each is not None]
        shapes = [each.local_shape(rank) for each in self._outputs]
        if made and not any((p := each.piece(rank)) and volume(p.box) for each in self._outputs):
            like = self._operands[0]._local  # Many kernels refuse empty tensors.
            return [like.new_empty(n, dtype=x.dtype) for n, x in zip(shapes, made, strict=True)]
        if not self._inputs[0].piece(rank):
            raise ValueError(
                f"Rank {rank} is outside {self._inputs[0].placement}, so it has no value for "
                f"{call.op.name()}. Bring the tensor there with `to_global`."
            )
        op, changes = _patterns.for_pieces(call, self._row, shapes)
        if op is not call.op:
            return op(given[0], **changes)
        named = dict(zip(call.arguments, given, strict=True)) | changes
        return op(*list(named.values())[:positional], **{key: named[key] for key in keywords})

    def run(self, positional: int, keywords: set[str], shaped: Any) -> Any:
        with contextlib.ExitStack() as stack:
            if self._call.is_random() and any(max(each.codes) >= 0 for each in self._outputs):
                generator = self._call.arguments.get("generator")
                stack.enter_context(_random.apart(generator, self._operands[0].device))
            returned = self._on_pieces(positional, keywords)
        for i in self._written:
            self._operands[i]._writes[0] += 1
        if not self._outputs:
            return returned
        pieces = [each for each in tree_leaves(returned) if isinstance(each, torch.Tensor)]
        if len(pieces) == len(self._call.results):  # Some kernels give more than was asked for.
            pieces = [
                x for x, like in zip(pieces, self._call.results, strict=True) if like is not None
            ]
        if self._call.is_random():
            pieces = list(map(_transfer.equalize, pieces, self._outputs))
        if self._written:
            targets = tuple(self._operands[i] for i in self._written)
            if self._call.is_random():
                targets[0]._local.copy_(pieces[0])
            return targets if len(self._outputs) > 1 else targets[0]
        origin = self._origin_of(pieces) if self._is_view else None
        pairs = zip(pieces, self._outputs, strict=False)

        def wrap(like: torch.Tensor) -> Any:
            tensor = self._kind(*next(pairs), like.stride(), origin)
            if self._is_view:
                tensor._writes = self._operands[0]._writes
            return tensor

        return tree_map_only(torch.Tensor, wrap, shaped)

    def _origin_of(self, views: list[torch.Tensor]) -> Any:
        """Nothing, unless they are copies."""
        base = self._operands[0]
        is_copy = base._layout != self._inputs[0] or any(
            each.numel() and each.untyped_storage() is not base._local.untyped_storage()
            for each in views
        )
        return base._origin or ((base._writes, base._writes[0]) if is_copy else None)

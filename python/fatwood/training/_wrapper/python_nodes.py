"""Runs an autograd.Function that cannot be traced as two nodes, which call back into Python."""

import contextlib
import uuid
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood import _trees
from fatwood._capture import tracer
from fatwood._capture.errors import CaptureError
from fatwood.training._wrapper import signature

_nodes: "weakref.WeakValueDictionary[str, Node]" = weakref.WeakValueDictionary()


def _form(value: Any) -> Any:
    return value if value is None else (tuple(value.shape), value.dtype, value.device)


def _holds_tensors(value: Any) -> bool:
    parts = (_trees.children(value) or {}).values()
    return isinstance(value, Tensor | torch.nn.Module) or any(map(_holds_tensors, parts))


class Node:
    """One call of a Function. Its results' shapes come from having run it on real tensors."""

    def __init__(self, function: Any, args: Sequence[Any], returned: Any) -> None:
        self.name = f"{function.__qualname__}#{uuid.uuid4().hex[:8]}"
        self._function = function
        self._autocast = signature.of_autocast()
        self._args = [Tensor if isinstance(each, Tensor) else each for each in args]
        self._wanted = [each.requires_grad for each in args if isinstance(each, Tensor)]
        self._is_tuple = isinstance(returned, tuple)
        results = returned if self._is_tuple else [returned]
        if any(map(_holds_tensors, self._args)) or not all(
            each is None or isinstance(each, Tensor) for each in results
        ):
            raise CaptureError(
                f"Cannot capture the model. {function.__qualname__} cannot be traced, so it must "
                "take its tensors as arguments of their own, and return only tensors."
            )
        self._forms = list(map(_form, results))
        self.differentiable = [each.requires_grad for each in results if each is not None]
        _nodes[self.name] = self

    def trace(self, args: Sequence[Any]) -> Any:
        tensors = iter(_Traced.apply(self, *filter(torch.is_tensor, args)))  # type: ignore[no-untyped-call]
        results = tuple(form and next(tensors) for form in self._forms)
        return results if self._is_tuple else results[0]

    def empty_results(self) -> list[Tensor]:
        forms = filter(None, self._forms)
        return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in forms]

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The last result is empty. It carries the Function's graph, for as long as the run lives."""
        with tracer.above_autograd(), torch.enable_grad(), signature.autocasting(self._autocast):
            pairs = zip(tensors, self._wanted, strict=True)
            leaves = [each.detach().requires_grad_(wanted) for each, wanted in pairs]
            copies = iter([each.clone() for each in leaves])
            args = [next(copies) if each is Tensor else each for each in self._args]
            returned = self._function.apply(*args)
        results = returned if self._is_tuple else [returned]
        if list(map(_form, results)) != self._forms:
            raise RuntimeError(
                f"The Python node {self.name} returned other shapes or types than when it was "
                "captured. Call it outside the wrapped model."
            )
        if any(each._version for each in filter(torch.is_tensor, args)):
            raise RuntimeError(f"The Python node {self.name} changes its input. Have it use a copy.")
        results = [each for each in results if each is not None]
        token: Any = torch.empty(0)
        token.graph = leaves, results
        return [*(each.detach().clone() for each in results), token]

    def backward(self, token: Any, gradients: Sequence[Tensor]) -> list[Tensor]:
        leaves, results = token.graph
        rows = zip(results, gradients, strict=True)
        roots, seeds = zip(*(row for row in rows if row[0].requires_grad), strict=True)
        wanted = [each for each in leaves if each.requires_grad]
        with tracer.above_autograd():
            found = torch.autograd.grad(roots, wanted, seeds, materialize_grads=True)
        return [each.detach().clone() for each in found]


def _find(name: str) -> Node:
    if name not in _nodes:
        raise RuntimeError(f"The Python node {name} runs only in the wrapper that captured it.")
    return _nodes[name]


@torch.library.custom_op("fatwood_python::forward", mutates_args=())
def _forward(node: str, tensors: list[Tensor]) -> list[Tensor]:
    return _find(node).forward(tensors)


@torch.library.custom_op("fatwood_python::backward", mutates_args=())
def _backward(node: str, token: Tensor, gradients: list[Tensor], like: list[Tensor]) -> list[Tensor]:
    return _find(node).backward(token, gradients)


_forward.register_fake(lambda node, tensors: [*_find(node).empty_results(), torch.empty(0)])
_backward.register_fake(lambda node, token, seeds, like: [x.new_empty(x.shape) for x in like])


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, node: Node, *tensors: Tensor) -> Any:
        *results, ctx.token = _forward(node.name, list(tensors))
        ctx.name, ctx.like = node.name, [each for each in tensors if each.requires_grad]
        pairs = zip(results, node.differentiable, strict=True)
        ctx.mark_non_differentiable(*(each for each, is_able in pairs if not is_able))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        found = iter(_backward(ctx.name, ctx.token, list(gradients), ctx.like))
        return tuple(next(found) if wanted else None for wanted in ctx.needs_input_grad)


def probe(functions: Collection[type], run_eagerly: Callable[[], object]) -> list[Node]:
    """The calls of those Functions in one eager run, in order."""
    nodes: list[Node] = []
    depth = 0

    def note(function: type, args: Sequence[Any], apply: Callable[[], Any]) -> Any:
        nonlocal depth
        depth += function in functions
        returned = apply()
        depth -= function in functions
        if function in functions and not depth:
            nodes.append(Node(function, args, returned))
        return returned

    if functions:
        with tracer.intercepting_functions(note):
            run_eagerly()
    return nodes


@contextlib.contextmanager
def in_place_of(functions: Collection[type], nodes: Sequence[Node]) -> Iterator[None]:
    coming = iter(nodes)
    with tracer.intercepting_functions(
        lambda function, args, apply: next(coming).trace(args) if function in functions else apply()
    ):
        yield

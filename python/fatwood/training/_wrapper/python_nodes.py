"""Runs an autograd.Function that cannot be traced as two nodes, which call back into Python."""

import contextlib
import functools
import inspect
import traceback
import uuid
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd import Function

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
        _nodes[self.name] = self

    def trace(self, ctx: Any, args: Sequence[Any]) -> Any:
        """In the place of the Function's `forward`."""
        tensors = list(filter(torch.is_tensor, args))
        *made, token = _forward(self.name, tensors)
        ctx.traced = self.name, token, [each for each in tensors if each.requires_grad]
        coming = iter(made)
        results = tuple(form and next(coming) for form in self._forms)
        return results if self._is_tuple else results[0]

    def empty_results(self) -> list[Tensor]:
        forms = filter(None, self._forms)
        return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in forms]

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The last result is empty. It carries the Function's graph, while the run lives."""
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
            raise RuntimeError(
                f"The Python node {self.name} changes its input. Have it use a copy."
            )
        results = [each for each in results if each is not None]
        token: Any = torch.empty(0)
        token.graph = leaves, results
        return [*(each.detach().clone() for each in results), token]

    def backward(self, token: Any, gradients: Sequence[Tensor]) -> list[Tensor]:
        leaves, results = token.graph
        rows = zip(results, gradients, strict=True)
        pairs = [(result, seed) for result, seed in rows if result.requires_grad]
        wanted = [each for each in leaves if each.requires_grad]
        with tracer.above_autograd():
            if not pairs:
                return [torch.zeros_like(each) for each in wanted]
            roots, seeds = zip(*pairs, strict=True)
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
def _backward(
    node: str, token: Tensor, gradients: list[Tensor], like: list[Tensor]
) -> list[Tensor]:
    return _find(node).backward(token, gradients)


_forward.register_fake(lambda node, tensors: [*_find(node).empty_results(), torch.empty(0)])
_backward.register_fake(lambda node, token, seeds, like: [x.new_empty(x.shape) for x in like])


def _trace_backward(ctx: Any, *gradients: Tensor | None) -> Any:
    name, token, like = ctx.traced
    found = iter(_backward(name, token, [each for each in gradients if each is not None], like))
    return tuple(next(found) if wanted else None for wanted in ctx.needs_input_grad)


def _subclasses(kind: type) -> Iterator[Any]:
    each: type
    for each in kind.__subclasses__():
        yield from (each, *_subclasses(each))


def function_behind(error: CaptureError) -> type | None:
    """The outermost Function in whose forward or backward a trace failed."""
    owners = {
        getattr(inspect.unwrap(getattr(kind, name)), "__code__", None): kind
        for kind in _subclasses(Function)
        for name in vars(kind).keys() & {"forward", "backward", "setup_context"}
    }
    for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__):
        if frame.f_code in owners:  # It may be inherited, and then the context knows better.
            context = frame.f_locals.get("ctx")
            return getattr(context, "_forward_cls", owners[frame.f_code])  # type: ignore[no-any-return]
    return None


@contextlib.contextmanager
def _replaced(functions: Collection[type], methods: Callable[[Any], Any]) -> Iterator[None]:
    """Autograd looks these up at each call. `apply` would not do: callers keep aliases of it."""
    with tracer.ONE_AT_A_TIME, contextlib.ExitStack() as stack:
        for kind, named in [(kind, methods(kind)) for kind in functions]:
            for name, method in named.items():
                stack.enter_context(mock.patch.object(kind, name, staticmethod(method)))
        yield


def probe(functions: Collection[type], run_eagerly: Callable[[], object]) -> list[Node]:
    """The calls of those Functions in one eager run, in order."""
    nodes: list[Node] = []

    def noting(kind: Any) -> Any:
        own, takes_context = kind.forward, kind.setup_context == Function.setup_context

        @functools.wraps(own)
        def forward(*args: Any) -> Any:
            first = len(nodes)
            returned = own(*args)
            nodes[first:] = [Node(kind, args[takes_context:], returned)]  # Without those inside it.
            return returned

        return {"forward": forward}

    if functions:
        with _replaced(functions, noting):
            run_eagerly()
    return nodes


def in_place_of(
    functions: Collection[type], nodes: Sequence[Node]
) -> contextlib.AbstractContextManager[None]:
    coming = iter(nodes)
    methods = {
        "forward": lambda ctx, *args: next(coming).trace(ctx, args),
        "backward": _trace_backward,
        "setup_context": Function.setup_context,
    }
    return _replaced(functions, lambda kind: methods)

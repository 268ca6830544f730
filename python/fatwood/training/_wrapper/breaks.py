"""Why Dynamo left parts of a frame to Python, and whether the user is to hear of it."""

import collections
import inspect
import linecache
import re
import traceback
import types
from collections.abc import Iterator
from typing import Any

import torch

from fatwood._internals import dynamo
from fatwood.training._wrapper import nodes

_NEEDS_VALUES = re.compile(r"data[- ]dependent|Tensor\.(numpy|tolist)\(\)", re.IGNORECASE)


def methods_of_functions(kind: Any = torch.autograd.Function) -> Iterator[types.CodeType]:
    """The forward and backward methods of every autograd.Function."""
    for child in kind.__subclasses__():
        methods = [inspect.unwrap(child.forward), inspect.unwrap(child.backward)]
        yield from (method.__code__ for method in methods if hasattr(method, "__code__"))
        yield from methods_of_functions(child)


def _is_library_or_check(frame: traceback.FrameSummary) -> bool:
    """A user cannot rewrite torch's own line, and need not rewrite a test that only raises."""
    following = linecache.getline(frame.filename, (frame.lineno or 0) + 1)
    only_raises = re.match(r"assert\b|if\b.*:\s*raise\b", f"{frame.line} {following}")
    return bool(only_raises) or frame.filename.startswith(nodes.TORCH)


class Logs:
    """Finds lists that grow from call to call. Dynamo would compile for each of their lengths."""

    def __init__(self) -> None:
        self._lengths: dict[int, set[int]] = collections.defaultdict(set)

    def keeps_growing(self, log: list[Any]) -> bool:
        self._lengths[id(log)].add(len(log))
        return len(self._lengths[id(log)]) > 2


class Breaks:
    """Of one compile."""

    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self.failure = ""  # For the first part that needs a tensor's values.
        self.extends_log = False  # In the frame itself, and not in one that it calls.

    def note(self, error: Any) -> None:
        if self.failure or not _NEEDS_VALUES.search(str(error).partition("Hint:")[0]):
            return
        stack = dynamo.stack_of(error)
        lines = {(x.co_filename, n) for x in methods_of_functions() for *_, n in x.co_lines()}
        if any((frame.filename, frame.lineno) in lines for frame in stack):
            return  # An autograd.Function may do as it likes.
        if stack and _is_library_or_check(stack[-1]):
            return
        place = f"{stack[-1].filename}:{stack[-1].lineno}\n    {stack[-1].line}" if stack else "it."
        self.failure = (
            f"Cannot capture {place}\nIt needs a tensor's values in Python, as a branch on them "
            "does, and a program has one path for all values. Use torch.where or a mask."
        )

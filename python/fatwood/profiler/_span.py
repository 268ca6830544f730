import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from fatwood import _C

_Function = TypeVar("_Function", bound=Callable[..., Any])


class span(_C.Span):
    """Times a block or, as a decorator, each call. Outside a profile it records nothing.

    A decorated coroutine or generator is timed from its first step to its last.
    """

    __slots__ = ()

    def __call__(self, function: _Function) -> _Function:
        name = self.name

        def plain(*args: Any, **kwargs: Any) -> Any:
            with _C.Span(name):
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with _C.Span(name):
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with _C.Span(name):
                return (yield from function(*args, **kwargs))

        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        return cast(_Function, functools.wraps(function)(wrapper))

    def __reduce__(self) -> tuple[type["span"], tuple[str]]:
        return span, (self.name,)

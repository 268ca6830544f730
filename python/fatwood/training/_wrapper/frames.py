"""Runs a model under Dynamo, with a cache, a limit and graphs that belong to one wrapper."""

import collections
import inspect
import itertools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fatwood._internals import dynamo, eager
from fatwood.training._wrapper import backend, saving, strictness
from fatwood.training._wrapper.breaks import Breaks, Logs, methods_of_functions
from fatwood.training._wrapper.policy import MAX_CAPTURES, TOO_MANY_CAPTURES, Options, Policy

_numbers = itertools.count()


def _forward(model: Any, args: Any, kwargs: Any) -> Any:
    return type(model).forward(model, *args, **kwargs)


class _Backend:
    """Dynamo keeps this and its results for good, so only `functions` owns the programs."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.functions: list[Callable[..., Any]] = []

    def __call__(self, module: torch.fx.GraphModule, examples: Any) -> Callable[..., Any]:
        functions, index = self.functions, len(self.functions)
        functions.append(backend.function_for(module, self._policy))
        return lambda *args: functions[index](*args)


Key = tuple[types.CodeType, int]  # Code, and the id of the module of which it is a method.


class _Compiler:
    """Is asked about each frame for which Dynamo has nothing cached."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._counts = collections.Counter[Key]()
        self._states: dict[types.CodeType, dict[str, Any]] = {}
        self._logs = Logs()
        self.guards: list[Any] = []
        self.skipped: dict[Key, bool] = {}  # With its callees?
        self.newly_skipped: list[Key] = []

    def around(self, convert: Any) -> "_Compiler":
        self._convert = convert
        setattr(self, dynamo.INNER_CALLBACK, convert)
        return self

    def __call__(self, frame: Any, entry: Any, shared_state: Any) -> Any:
        code, convert = frame.f_code, self._convert
        owner = frame.f_locals.get("self") if code.co_name == "forward" else None
        owner = owner if isinstance(owner, torch.nn.Module) else None
        key = code, id(owner)
        if key in self.skipped:
            return dynamo.in_python(self.skipped[key])
        # Dynamo starts at no layer of torch's, which a loop that it gave up would leave all eager.
        if owner is None and (dynamo.skips(code) or code.co_flags & inspect.CO_GENERATOR):
            return convert(frame, entry, shared_state)
        if owner is not None and dynamo.skips(code) and not list(owner.parameters()):
            return self._skip(key, with_callees=False)
        if code in methods_of_functions():  # It could not be traced in its caller.
            return self._skip(key, with_callees=True)
        if self._counts[key] >= MAX_CAPTURES:
            self._policy.report(TOO_MANY_CAPTURES)
            return dynamo.in_python(with_callees=True)
        return self._compile(frame, entry, key)

    def _compile(self, frame: Any, entry: Any, key: Key) -> Any:
        code, convert = frame.f_code, self._convert
        breaks = Breaks(self._logs)
        try:
            with strictness.strictly(code, breaks):
                result = convert(frame, entry, self._states.setdefault(code, {}))
        except Exception as error:
            reason = str(error).partition("\n\nSet TORCHDYNAMO_VERBOSE")[0]
            self._policy.report(f"Dynamo cannot follow {code.co_qualname}. {reason}")
            return self._skip(key, with_callees=False)
        if breaks.failure:
            self._policy.report(breaks.failure)
        if breaks.extends_log:
            return self._skip(key, with_callees=False)
        if (guard := dynamo.guard_of(result)) is not None:
            self._counts[key] += 1
            self.guards.append(guard)
        elif dynamo.marks_code(result):
            return self._skip(key, dynamo.skips_callees(result))
        return result

    def _skip(self, key: Key, with_callees: bool) -> Any:
        self.skipped[key] = with_callees
        self.newly_skipped.append(key)
        return dynamo.in_python(with_callees)


def _forget(functions: list[Any], guards: list[Any]) -> None:
    """Dynamo's cache hangs on code objects, which outlive a wrapper."""
    functions.clear()
    for guard in guards:
        dynamo.forget(guard, "Its TorchModule is gone.")
    guards.clear()


class Runner:
    def __init__(self, model: torch.nn.Module, options: Options) -> None:
        self.model, self.options = model, options
        self._policy = Policy(type(model).__name__, options)
        self._may_be_lazy = True
        graphs = _Backend(self._policy)
        self._compiler = _Compiler(self._policy)
        context = dynamo.context_for(graphs, self._compiler.around)
        # Dynamo files its cache under the code, and the sizes that it has seen under the name.
        code = _forward.__code__.replace(co_name=f"forward_{next(_numbers)}")
        scope = {"__name__": __name__, "__builtins__": __builtins__}
        self._compiled = context(types.FunctionType(code, scope))
        weakref.finalize(self, _forget, graphs.functions, self._compiler.guards).atexit = False

    # A larger model may be under Dynamo, and leave this call to Python.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._may_be_lazy:  # Then this call gives the parameters their shapes.
            self._may_be_lazy = any(map(torch.nn.parameter.is_lazy, self.model.parameters()))
        if self._may_be_lazy or eager.ops_are_observed() or eager.is_fx_symbolic_tracing():
            return _forward(self.model, args, kwargs)
        compiler, token = self._compiler, saving.arguments.set([args, kwargs])
        try:
            result = self._compiled(self.model, args, kwargs)
        except Exception:
            # The fault may be in this call's inputs, which must not spoil later calls.
            self._policy.reason = ""
            for key in compiler.newly_skipped:
                compiler.skipped.pop(key, None)
            raise
        finally:
            saving.arguments.reset(token)
            compiler.newly_skipped = []
        self._policy.warn(stacklevel=6)
        return result

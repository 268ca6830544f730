"""Runs a model on tensors without data, and records the ops that reach torch's dispatcher.

Autograd runs above the recorder, so a backward pass is recorded like any other code. In-place ops
and views stay what they are, and a program runs the kernels that eager torch would.
"""

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from fatwood import _op_table
from fatwood._capture import errors, layers, patches, weights
from fatwood._capture.branches import Choices
from fatwood._capture.errors import CaptureError
from fatwood._capture.graph import Graph, Json, number, reference, torch_name
from fatwood._capture.patches import assigned
from fatwood._capture.questions import Questions
from fatwood._capture.shapes import SYMBOLIC as SYMBOLIC
from fatwood._capture.shapes import Shapes
from fatwood._capture.shapes import expression as expression
from fatwood._capture.sizes import Guard
from fatwood._internals import eager, tracing
from fatwood._internals.eager import tree_leaves, tree_map_only

T = TypeVar("T")

aten = torch.ops.aten

# Tracing replaces some of torch's functions while it runs.
ONE_AT_A_TIME = threading.RLock()

_SAME_VALUE = {"aten::alias", "aten::detach", "aten::detach_"}
_QUERIES = {"aten::is_same_size", "aten::_has_compatible_shallow_copy_type", "aten::is_pinned"}
# C++ that wants plain numbers asks for these in torch 2.11, where later versions raise an error.
_SIZES = {"aten::numel", "aten::size", "aten::storage_offset", "aten::stride"}
_VIEWS = {"aten::view", "aten::_unsafe_view", "aten::_reshape_alias"}
_ENUMS = {torch.dtype: "dtype", torch.layout: "layout", torch.memory_format: "memory_format"}


def dense(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise CaptureError(f"`{name}` is sparse, nested or quantized. Make it a dense tensor.")
    return tensor


def is_traced(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, tracing.FakeTensor)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Ops on real tensors run, and are not recorded."""
    with eager.without_dispatch_modes(), eager.without_torch_function():
        yield


def settled(number: Any) -> Any:
    """A plain number for a symbolic one that has turned out to be constant."""
    if isinstance(number, SYMBOLIC) and not expression(number).free_symbols:
        return number.node.pytype(expression(number))
    return number


def is_certain(condition: Any) -> bool:
    """For all sizes, though tracing otherwise takes them to be at least 2. It adds no guard."""
    if not isinstance(condition, torch.SymBool):
        return bool(condition)
    shapes: Any = condition.node.shape_env
    return bool(shapes.is_certain(expression(condition)))


def require(condition: Any) -> None:
    """A guard that also serves for numbers which the program reads from tensors."""
    eager.check(condition, lambda: "Its sizes or amounts do not fit its input.")


def view_as_checked(tensor: torch.Tensor, shape: Sequence[Any]) -> torch.Tensor:
    """A reshape to sizes that the program reads from tensors."""
    for size in shape:
        require(size >= 0)
    require(math.prod(shape) == tensor.numel())
    return tensor.reshape(-1).view(shape)


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    """A trace function watches the model's Python, and would only slow torch's."""
    watcher = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(watcher)


class _Ops(eager.TorchDispatchMode):
    def __init__(self, record: Callable[..., Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._record = record

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with _unwatched():
            return self._record(func, args, kwargs or {})


class _Functions(TorchFunctionMode):
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, args, kwargs or {})


def _explain(error: Exception) -> str | None:
    """None for an error of the model's own."""
    if isinstance(error, CaptureError):
        return str(error)
    if isinstance(error, tracing.QuestionNeedsValues | tracing.NeedsValues):
        return (
            "It needs a tensor's values in Python, as a branch on them does, and a program has "
            "one path for all values. Use torch.where or a mask."
        )
    if isinstance(error, tracing.ShapeNeedsValues):
        return f"Torch cannot tell the shapes that {error.func} returns. Call it outside the model."
    text = str(error)
    if isinstance(error, tracing.UnsupportedOperator) or "no fake impl" in text:
        return (
            f"The shapes of an op's results are unknown: {text}\nGive the op a Meta kernel, or use "
            "torch.library.register_fake."
        )
    if "numpy" in text or "data pointer" in text:
        return "It reads a tensor's memory outside torch. Use torch's ops, or make it a custom op."
    return None


class Tracer:
    def __init__(self, graph: Graph, device: torch.device, choices: Choices | None = None) -> None:
        self._graph = graph
        self._device = device
        self.shapes = Shapes()
        self._fakes = tracing.FakeTensorMode(
            shape_env=self.shapes, static_shapes=True, allow_fallback_kernels=False
        )
        self._ops = _Ops(self._record)
        self.questions = Questions(self, graph, self.shapes, choices or Choices())
        # By id. Holding the tensors keeps ids and storages from being used again.
        self._values: dict[int, tuple[torch.Tensor, Json]] = {}
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._given: set[int] = set()  # Inputs and weights.
        self._symbols: set[Any] = set()
        self._constants: set[int] = set()  # Storages.
        self._views: dict[int, list[Json]] = {}  # By storage, since the last write to it.
        self._copies: dict[int, torch.Tensor] = {}  # By storage: what a reshape had to copy.
        self._last_clone: tuple[torch.Tensor, torch.Tensor] | None = None
        self._sources: dict[int, Json] = {}  # By autograd's sequence number.

    def symbol(self, hint: int) -> Any:
        """A size that varies."""
        size = self.shapes.new_size(hint)
        self._symbols.add(expression(size))
        return size

    def solve(self, symbol: Any) -> Any:
        return self.shapes.replace(symbol)

    def guards(self) -> list[Guard]:
        return self.questions.guards() + self.shapes.all_guards()

    def tensor(
        self,
        binding: Json,
        shape: Sequence[Any],
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool,
        like: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Stands for an input or a weight. It is contiguous, or laid out as `like` is."""
        if self._place(device) == "host":
            binding["host"] = True
        with untraced(), self._fakes:
            if like is None:
                fake = torch.empty(shape, dtype=dtype, device=device)
            elif any(isinstance(size, SYMBOLIC) for size in shape):
                fake = torch.empty_permuted(shape, like.dim_order(), dtype=dtype, device=device)
            else:
                fake = torch.empty_strided(shape, like.stride(), dtype=dtype, device=device)
        self._values[id(fake)] = (fake, binding)
        self._given.add(id(fake))
        return fake.requires_grad_(requires_grad)

    def stand_in(
        self, weight: Json, real: torch.Tensor, requires_grad: bool, keeps_layout: bool = False
    ) -> torch.Tensor:
        """The same, and wherever code uses `real`, it gets this."""
        shape, like = dense(real, weight["name"]).shape, real if keeps_layout else None
        fake = self.tensor(weight, shape, real.dtype, real.device, requires_grad, like)
        self._stand_ins[id(real)] = (real, fake)
        return fake

    def rename(self, tensor: torch.Tensor, binding: Json) -> None:
        old = self.value_of(tensor)
        for key, (held, value) in self._values.items():
            if value is old:
                self._values[key] = (held, binding)

    def tensor_of(self, binding: Json) -> torch.Tensor:
        return next(x for x, held in self._values.values() if held["value"] == binding["value"])

    def value_of(self, tensor: torch.Tensor) -> Json:
        known = self._values.get(id(self._fake(tensor)))
        if not known:
            raise CaptureError("It uses a tensor that was made outside torch's ops.")
        return known[1]

    def run_traced(self, function: Callable[[], T]) -> T:
        try:
            # Torch's caches keep the shapes alive, so those may not keep the model afterwards.
            with (
                assigned(self.shapes, "decide", self.questions.decide),
                patches.as_if_exporting(),
                self._fakes,
                self._ops,
                _Functions(self._call),
            ):
                result = function()
        except errors.Frozen as error:
            raise errors.located(str(error), error) from None
        except Exception as error:
            raise errors.located(_explain(error), error) from error
        # Inputs may have any strides. A view that nothing writes to can be a copy where it must.
        for nodes in self._views.values():
            for node in nodes:
                node["op"] = "aten::reshape"
        return result

    @staticmethod
    def gradients(
        outputs: Sequence[torch.Tensor], seeds: Sequence[Any], inputs: Sequence[torch.Tensor]
    ) -> Sequence[torch.Tensor | None]:
        with torch.autograd.set_multithreading_enabled(False):
            return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)

    @staticmethod
    def differentiably() -> Any:
        """Has autograd redo views with view ops, and not with the strides that it saw."""
        return eager.replaying_views(True)

    def _place(self, device: torch.device) -> str:
        if device.type == self._device.type and device.index in (None, self._device.index):
            return "main"
        if device.type != "cpu":
            raise CaptureError(
                f"It uses {self._device} and {device}, and a program has one device."
            )
        return "host"

    def _fake(self, tensor: torch.Tensor) -> torch.Tensor:
        """A real tensor that is no weight becomes a constant."""
        if isinstance(tensor, tracing.FakeTensor):
            return tensor
        if eager.is_wrapper_subclass(tensor):
            raise CaptureError(f"It returns a {type(tensor).__name__}. Return plain tensors.")
        if id(tensor) not in self._stand_ins:
            name = f"constant/{len(self._constants)}"
            fake = self.stand_in(self._graph.add_weight(name, "constant", tensor), tensor, False)
            self._constants.add(eager.memory_of(fake))
        return self._stand_ins[id(tensor)][1]

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Sees each call of a torch function from Python, before autograd does."""
        with contextlib.nullcontext() if func is torch.autograd.grad else _unwatched():
            result = self._call_or_answer(func, args, kwargs)
            self.questions.note_call(func, args, result)
            return result

    def _swap(self, real: torch.Tensor) -> torch.Tensor:
        is_known = id(real) in self._stand_ins and not weights.overrides_ops(real)
        return self._stand_ins[id(real)][1] if is_known else real

    def _call_or_answer(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if getattr(func, "__name__", "") == "__set__" and func.__self__.__name__ == "data":
            raise CaptureError("It assigns to a tensor's `data`. Use `tensor.data.copy_(...)`.")
        if any(id(leaf) in self._stand_ins for leaf in tree_leaves((args, kwargs))):
            args, kwargs = tree_map_only(torch.Tensor, self._swap, (args, kwargs))
        if args and eager.is_wrapper_subclass(args[0]):
            return self._call_keeping_sizes(func, args, kwargs)
        if (result := self.questions.answer(func, args, kwargs)) is not NotImplemented:
            return result
        if substitute := layers.SUBSTITUTES.get(func):
            result = substitute(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if func is torch.Tensor.contiguous and not kwargs:  # Whether it copies is known only later.
            source, nodes = reference(self.value_of(args[0])), self._graph.stage["nodes"]
            if args[0].is_contiguous():
                result = aten.alias(args[0])
                self._add("aten::contiguous", [source], {}, [self._define(result)])
            else:
                result = func(*args)
                nodes[-1].update(op="aten::contiguous", args=[source], kwargs={})
            return result
        return self._call_keeping_sizes(func, args, kwargs)

    def _call_keeping_sizes(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Some ops' C++ cannot take symbolic sizes. Torch has those in Python too."""
        nodes = self._graph.stage["nodes"]
        first, self.shapes.has_refused = len(nodes), False
        try:
            if func is not torch.autograd.grad:  # It can run only once.
                with assigned(self.shapes, "may_fix_sizes", False):
                    return func(*args, **kwargs)
        except Exception as error:
            if not (
                self.shapes.has_refused or "symbolic sizes" in str(error) or "SymInt" in str(error)
            ):
                raise
        del nodes[first:]
        with tracing.with_python_kernels():
            return func(*args, **kwargs)

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Sees each op, after autograd and autocast."""
        if not isinstance(func, eager.OpOverload):
            raise CaptureError(f"It uses {func}, and a program has no control flow.")
        if func is eager.zeros_without_memory:  # sgn's gradient. It would have no memory.
            func = aten.zeros.default
        base = eager.schema_of(func).name
        if any(map(eager.is_wrapper_subclass, tree_leaves((args, kwargs)))):
            return NotImplemented  # Its class turns the op into others, on plain tensors.
        if base in ("aten::allclose", "aten::equal"):
            if base == "aten::equal" and args[0].shape != args[1].shape:
                return False
            with self._ops:
                same = torch.eq(*args) if base == "aten::equal" else torch.isclose(*args, **kwargs)
                return bool(eager.local_scalar(same.all()))
        if base == "aten::_local_scalar_dense" and not isinstance(args[0], tracing.FakeTensor):
            with eager.no_dispatch():
                return func(*args)
        if base == "aten::_local_scalar_dense" and self.questions.truth_of(args[0]) is not None:
            return self.questions.truth_of(args[0])
        if base == "aten::lift_fresh":  # torch.tensor(...). The result remembers small values.
            result, source = func(*args), reference(self.value_of(args[0]))
            self._add("aten::clone", [source], {}, [self._define(result)])
            return result
        args, kwargs = tree_map_only(torch.Tensor, self._fake, (args, kwargs))
        if (
            func.namespace in ("prim", "profiler")
            or base.startswith("aten::sym_")
            or base in _SIZES
        ):
            return func(*args, **kwargs)
        if base in _op_table.AS_VIEW:
            self._refuse_reshaping_callers(args[0])
        if "batch_norm" in base:
            _require_channels(_named(func, args, kwargs))
        if base.startswith("aten::as_strided"):
            self.check_strides(
                args[0], _named(func, args, kwargs).get("storage_offset") is not None
            )

        with contextlib.ExitStack() as stack:
            stack.enter_context(tracing.with_python_kernels())
            stack.enter_context(assigned(self.shapes, "in_kernel", True))
            if base in _op_table.UNGUARDED:
                stack.enter_context(self.shapes.suppress_guards())
            if base in _op_table.SHAPED_LIKE:
                like = _named(func, args, kwargs)[_op_table.SHAPED_LIKE[base]]
                result = args[0].new_empty(getattr(like, "shape", like))
            else:
                result = tracing.with_true_types(base, func(*args, **kwargs))
        if base in _SAME_VALUE:
            self._values[id(result)] = (result, self.value_of(args[0]))
        elif base not in _QUERIES and not (
            base == "aten::_local_scalar_dense" and _is_known(result)
        ):
            self._add_call(func, args, kwargs, result)
        return result

    def _refuse_reshaping_callers(self, tensor: torch.Tensor) -> None:
        """The program takes a view in the op's place, which the tensor's owner would never see."""
        if id(tensor) in self._given:
            raise CaptureError(
                "It changes the shape or the strides of an input or a weight in place. Take a "
                "view, as `x = x.unsqueeze(0)` does."
            )

    def check_strides(self, tensor: torch.Tensor, with_offset: bool) -> None:
        offset = tensor.storage_offset() if with_offset else None
        self._add("fatwood::check_strides", self._encode([tensor, tensor.stride(), offset]), {}, [])

    def _add_call(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        schema, name = eager.schema_of(func), func.name()
        base = schema.name
        is_view_now, named = base in _op_table.AS_VIEW, _named(func, args, kwargs)
        self.questions.note_op(func, named, result)
        if not is_view_now:
            self._note_writes(func, named)
        if base == "aten::_unsafe_view" and self._last_clone and self._last_clone[1] is args[0]:
            self._copies[eager.memory_of(result)] = self._last_clone[0]
        self._last_clone = (args[0], result) if base == "aten::clone" else None
        if (
            self._graph.stage["name"] == "backward"
            and torch.Tag.nondeterministic_seeded in func.tags
        ):
            self._refuse_drawing_again(func, named)

        contiguous = _op_table.DENSE.get(base, ())
        operands = [
            self._as_traced(value)
            if parameter.name == _op_table.TESTS_LAYOUT.get(base)
            else self._dense(value)
            if parameter.name in contiguous
            else self._encode(value)
            for parameter, value in zip(schema.arguments, args, strict=False)
        ]
        keywords = {key: self._encode(value) for key, value in kwargs.items()}
        if "device" in (each.name for each in schema.arguments if each.kwarg_only):
            keywords["device"] = self._encode(result.device)
            if any(x.name == "dtype" and x.kwarg_only for x in schema.arguments):
                keywords["dtype"] = self._encode(result.dtype)  # Whatever the default is by then.

        returned = [result] if len(schema.returns) == 1 else result or []
        results = [
            None
            if kind.alias_info and kind.alias_info.is_write and not is_view_now
            else self._define(value)
            for kind, value in zip(schema.returns, returned, strict=True)
        ]
        if is_view_now:
            name = name.replace(base, _op_table.AS_VIEW[base])
        if name in _VIEWS:
            node = self._add("aten::view", operands[:2], {}, results)
            self._views.setdefault(eager.memory_of(result), []).append(node)
        else:
            self._add(name, operands, keywords, results)

    def _note_writes(self, func: Any, named: dict[str, Any]) -> None:
        unmarked = (
            _op_table.WRITES.get(eager.schema_of(func).name, ()) if named.get("training") else ()
        )
        for each in eager.schema_of(func).arguments:
            if each.name in unmarked or (each.alias_info and each.alias_info.is_write):
                for tensor in filter(torch.is_tensor, tree_leaves(named.get(each.name))):
                    storage = eager.memory_of(tensor)
                    if storage in self._constants:
                        raise CaptureError(
                            "It changes a tensor that is neither an input nor a weight of the "
                            "model. Make it a buffer with register_buffer."
                        )
                    if storage in self._copies:  # With other strides it would have been a view.
                        self.questions.rely_on_strides(self._copies.pop(storage))
                    for node in self._views.pop(storage, ()):
                        node["op"] = "aten::view"

    @staticmethod
    def _refuse_drawing_again(func: Any, named: dict[str, Any]) -> None:
        is_attention = any(each.name == "dropout_p" for each in eager.schema_of(func).arguments)
        # Attention's backward kernels are given the seed of their forward pass.
        if not is_attention or (named.get("dropout_p") and "backward" not in func.name()):
            raise CaptureError(
                "Its backward pass draws random numbers, as activation checkpointing does over "
                "dropout. Turn checkpointing off."
            )

    def _dense(self, tensor: torch.Tensor) -> Any:
        result = self._graph.value(tensor.dtype, [expression(size) for size in tensor.shape])
        self._add("aten::contiguous", [self._encode(tensor)], {}, [result])
        return reference(result)

    def _as_traced(self, matrices: torch.Tensor) -> Any:
        """Contiguous if it is so in the trace, and otherwise column-major, which is not."""
        if matrices.is_contiguous():
            return self._dense(matrices)
        operand, shape = self._encode(matrices), list(map(expression, matrices.shape))
        flipped = [*shape[:-2], shape[-1], shape[-2]]
        for op, args, sizes in (
            ("aten::transpose.int", [-2, -1], flipped),
            ("aten::contiguous", [], flipped),
            ("aten::transpose.int", [-2, -1], shape),
        ):
            result = self._graph.value(matrices.dtype, sizes)
            self._add(op, [operand, *args], {}, [result])
            operand = reference(result)
        return operand

    def _add(self, op: str, operands: list[Any], keywords: Json, results: list[Any]) -> Json:
        node = self._graph.add_node(op, *operands, results=results)
        if keywords:
            node["kwargs"] = keywords
        running = eager.running_node()
        if running:
            origin = self._sources.get(eager.number_of(running), {})
        else:
            origin = {"source": errors.current_source(), "module": errors.current_module()}
            self._sources.setdefault(eager.last_node_number(), origin)
        node.update({key: text for key, text in origin.items() if text})
        return node

    def _define(self, result: Any) -> Any:
        if isinstance(result, torch.Tensor):
            if result.layout != torch.strided:
                raise CaptureError("It makes a sparse tensor, and a program holds only dense ones.")
            value = self._graph.value(result.dtype, [expression(size) for size in result.shape])
            self._values[id(result)] = (result, value)
            self._symbols.update(*(getattr(size, "free_symbols", ()) for size in value["shape"]))
            return value
        if isinstance(result, list | tuple):
            return [self._define(each) for each in result]
        if isinstance(result, SYMBOLIC):
            # A truth value is written as a test of a new integer.
            fresh = expression(result).free_symbols - self._symbols
            self._symbols |= fresh
            return {"symbol": fresh.pop()} if fresh else None
        return None

    def _encode(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return reference(self.value_of(value))
        if isinstance(value, list | tuple):
            return [self._encode(each) for each in value]
        if isinstance(value, SYMBOLIC):
            return {"size": expression(value)}
        if isinstance(value, complex):
            return {"complex": [number(value.real), number(value.imag)]}
        if isinstance(value, torch.device):
            return {"device": self._place(value)}
        if type(value) in _ENUMS:
            return {_ENUMS[type(value)]: torch_name(value)}
        if value is None or isinstance(value, int | float | str):
            return number(value) if isinstance(value, float) else value
        raise CaptureError(f"It gives an op a {type(value).__name__}, which a file cannot hold.")


def _require_channels(named: dict[str, Any]) -> None:
    """Batch norm's kernels trust these sizes, and its rule for shapes lets them broadcast."""
    for name in ("weight", "bias", "running_mean", "running_var"):
        if named.get(name) is not None and "input" in named:
            require(named[name].numel() == named["input"].size(1))


def _is_known(number: Any) -> bool:
    return not isinstance(number, SYMBOLIC)


def _named(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    names = (each.name for each in eager.schema_of(func).arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}

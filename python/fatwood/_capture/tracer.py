"""Runs a model on tensors without data, and records the ops that reach torch's dispatcher.

This file holds every use of torch's tracing API, much of which is private. Autograd runs above the
recorder, so a backward pass is recorded like any other code. In-place ops and views stay what they
are, and a program runs the kernels that eager torch would.
"""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch.fx.experimental import symbolic_shapes
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fatwood import _op_table
from fatwood._capture import errors, layers
from fatwood._capture.errors import CaptureError
from fatwood._capture.graph import Graph, Json, number, reference, torch_name
from fatwood._capture.shapes import SYMBOLIC as SYMBOLIC
from fatwood._capture.shapes import Shapes
from fatwood._capture.shapes import expression as expression
from fatwood._capture.sizes import Guard

T = TypeVar("T")

aten = torch.ops.aten

# Tracing changes the model and some of torch's settings while it runs.
ONE_AT_A_TIME = threading.RLock()

_SAME_VALUE = {"aten::alias", "aten::detach", "aten::detach_"}
_QUERIES = {"aten::is_same_size", "aten::_has_compatible_shallow_copy_type", "aten::is_pinned"}
# C++ that wants plain numbers asks for these in torch 2.11, where later versions raise an error.
_SIZES = {"aten::numel", "aten::size", "aten::storage_offset", "aten::stride"}
_VIEWS = {"aten::view", "aten::_unsafe_view", "aten::_reshape_alias"}
_RESAMPLERS = [
    *(
        f"{kind}{rank}d"
        for kind in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    ),
    *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
]
_ENUMS = {torch.dtype: "dtype", torch.layout: "layout", torch.memory_format: "memory_format"}


def dense(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise CaptureError(f"`{name}` is sparse, nested or quantized. Make it a dense tensor.")
    return tensor


def is_traced(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, fake_tensor.FakeTensor)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Ops on real tensors run, and are not recorded."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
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
    torch._check(condition, lambda: "Its sizes or amounts do not fit its input.")


def view_as_checked(tensor: torch.Tensor, shape: Sequence[Any]) -> torch.Tensor:
    """A reshape to sizes that the program reads from tensors."""
    for size in shape:
        require(size >= 0)
    require(math.prod(shape) == tensor.numel())
    return tensor.reshape(-1).view(shape)


def keeps_graph() -> bool:
    """Whether the running backward pass has retain_graph."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def above_autograd() -> Any:
    """Lets a Python op use autograd, which the executor has switched off."""
    keys: Any = torch._C.DispatchKey
    included = torch._C.DispatchKeySet(keys.BackendSelect).add(keys.ADInplaceOrView)
    excluded = torch._C.DispatchKeySet(keys.AutocastCPU).add(keys.AutocastCUDA)
    return torch._C._ForceDispatchKeyGuard(included, excluded)


class _Ops(TorchDispatchMode):
    def __init__(self, record: Callable[..., Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._record = record

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._record(func, args, kwargs or {})


class _Functions(TorchFunctionMode):
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, args, kwargs or {})


def _resampler(name: str) -> Callable[..., Any]:
    """The op's overload for scale factors fixes every size, so this computes the sizes itself."""

    def resample(input: Any, size: Any, *rest: Any) -> Any:
        *flags, scales = rest
        if size is None:
            pairs = zip(input.shape[2:], scales, strict=True)
            size = [n * int(s) if s == int(s) else torch.sym_int(n * s) for n, s in pairs]
        return getattr(aten, name).default(input, size, *flags, *(scales or ()))

    return resample


@contextlib.contextmanager
def _assigned(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def _as_if_exporting() -> Iterator[None]:
    """Tells libraries to skip the shortcuts that look at a tensor's values."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")  # It logs what it then raises.
    resamplers: dict[str, Any] = {name: _resampler(name) for name in _RESAMPLERS}
    with (
        mock.patch.multiple(torch.compiler, _is_compiling_flag=True, _is_exporting_flag=True),
        mock.patch("torch.nn.RNNBase.flatten_parameters", return_value=None),
        mock.patch("torch.backends.mha._is_fastpath_enabled", False),
        mock.patch(
            "torch.nn.modules.transformer._detect_is_causal_mask",
            lambda mask, is_causal=None, size=None: is_causal is True,
        ),
        mock.patch.multiple(torch._C._nn, **resamplers),
        _assigned(logger, "disabled", True),
    ):
        yield


def _explain(error: Exception) -> str:
    if isinstance(error, CaptureError):
        return str(error)
    if isinstance(
        error,
        symbolic_shapes.GuardOnDataDependentSymNode | fake_tensor.DataDependentOutputException,
    ):
        return (
            "It needs a tensor's values in Python, as a branch on them does, and a program has "
            "one path for all values. Use torch.where or a mask."
        )
    if isinstance(error, fake_tensor.DynamicOutputShapeException):
        return f"Torch cannot tell the shapes that {error.func} returns. Call it outside the model."
    text = str(error)
    if isinstance(error, fake_tensor.UnsupportedOperatorException) or "no fake impl" in text:
        return (
            f"The shapes of an op's results are unknown: {text}\nGive the op a Meta kernel, or use "
            "torch.library.register_fake."
        )
    if "numpy" in text or "data pointer" in text:
        return "It reads a tensor's memory outside torch. Use torch's ops, or make it a custom op."
    return f"{type(error).__name__}: {text}"


class Tracer:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self._graph = graph
        self._device = device
        self._shapes = Shapes()
        self._fakes = fake_tensor.FakeTensorMode(
            shape_env=self._shapes, static_shapes=True, allow_fallback_kernels=False
        )
        # By id. Holding the tensors keeps ids and storages from being used again.
        self._values: dict[int, tuple[torch.Tensor, Json]] = {}
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._symbols: set[Any] = set()
        self._constants: set[int] = set()  # Storages.
        self._views: dict[int, list[Json]] = {}  # By storage, since the last write to it.
        self._sources: dict[int, Json] = {}  # By autograd's sequence number.

    def symbol(self, hint: int) -> Any:
        """A size that varies."""
        size = self._shapes.new_size(hint)
        self._symbols.add(expression(size))
        return size

    def solve(self, symbol: Any) -> Any:
        return self._shapes.replace(symbol)

    def guards(self) -> list[Guard]:
        return self._shapes.all_guards()

    def tensor(
        self,
        binding: Json,
        shape: Sequence[Any],
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool,
    ) -> torch.Tensor:
        """Stands for an input or a weight."""
        if self._place(device) == "host":
            binding["host"] = True
        with untraced(), self._fakes:
            fake = torch.empty(shape, dtype=dtype, device=device)
        self._values[id(fake)] = (fake, binding)
        return fake.requires_grad_(requires_grad)

    def stand_in(self, weight: Json, real: torch.Tensor, requires_grad: bool) -> torch.Tensor:
        """The same, and wherever code uses `real`, it gets this."""
        dense(real, weight["name"])
        fake = self.tensor(weight, real.shape, real.dtype, real.device, requires_grad)
        self._stand_ins[id(real)] = (real, fake)
        return fake

    def rename(self, tensor: torch.Tensor, binding: Json) -> None:
        old = self.value_of(tensor)
        for key, (held, value) in self._values.items():
            if value is old:
                self._values[key] = (held, binding)

    def has_read(self, real: torch.Tensor) -> bool:
        return id(real) in self._stand_ins

    def value_of(self, tensor: torch.Tensor) -> Json:
        known = self._values.get(id(self._fake(tensor)))
        if not known:
            raise CaptureError("It uses a tensor that was made outside torch's ops.")
        return known[1]

    def run_traced(self, function: Callable[[], T]) -> T:
        try:
            with _as_if_exporting(), self._fakes, _Ops(self._record), _Functions(self._call):
                result = function()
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
        return torch.autograd.grad_mode._force_original_view_tracking(True)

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
        if isinstance(tensor, fake_tensor.FakeTensor):
            return tensor
        if id(tensor) not in self._stand_ins:
            name = f"constant/{len(self._constants)}"
            fake = self.stand_in(self._graph.add_weight(name, "constant", tensor), tensor, False)
            self._constants.add(fake.untyped_storage()._cdata)
        return self._stand_ins[id(tensor)][1]

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Sees each call of a torch function from Python, before autograd does."""
        if getattr(func, "__name__", "") == "__set__" and func.__self__.__name__ == "data":
            raise CaptureError("It assigns to a tensor's `data`. Use `tensor.data.copy_(...)`.")
        if any(id(leaf) in self._stand_ins for leaf in tree_leaves((args, kwargs))):
            swap = lambda real: self._stand_ins.get(id(real), (None, real))[1]  # noqa: E731
            args, kwargs = tree_map_only(torch.Tensor, swap, (args, kwargs))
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
        first, self._shapes.has_refused = len(nodes), False
        try:
            if func is not torch.autograd.grad:  # It can run only once.
                with _assigned(self._shapes, "may_fix_sizes", False):
                    return func(*args, **kwargs)
        except Exception as error:
            if not (
                self._shapes.has_refused or "symbolic sizes" in str(error) or "SymInt" in str(error)
            ):
                raise
        del nodes[first:]
        with enable_python_dispatcher():
            return func(*args, **kwargs)

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Sees each op, after autograd and autocast."""
        if not isinstance(func, torch._ops.OpOverload):
            raise CaptureError(f"It uses {func}, and a program has no control flow.")
        base = func._schema.name
        if base == "aten::_local_scalar_dense" and not isinstance(args[0], fake_tensor.FakeTensor):
            with no_dispatch():
                return func(*args)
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
        if base.startswith("aten::as_strided"):
            self._check_strides(func, args, kwargs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(enable_python_dispatcher())
            stack.enter_context(_assigned(self._shapes, "in_kernel", True))
            if base in _op_table.UNGUARDED:
                stack.enter_context(self._shapes.suppress_guards())
            if base in _op_table.SHAPED_LIKE:
                like = _named(func, args, kwargs)[_op_table.SHAPED_LIKE[base]]
                result = args[0].new_empty(getattr(like, "shape", like))
            else:
                result = func(*args, **kwargs)
        if base in _SAME_VALUE:
            self._values[id(result)] = (result, self.value_of(args[0]))
        elif base not in _QUERIES and not (
            base == "aten::_local_scalar_dense" and _is_known(result)
        ):
            self._add_call(func, args, kwargs, result)
        return result

    def _check_strides(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        has_offset = _named(func, args, kwargs).get("storage_offset") is not None
        offset = args[0].storage_offset() if has_offset else None
        self._add(
            "fatwood::check_strides", self._encode([args[0], args[0].stride(), offset]), {}, []
        )

    def _add_call(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        schema, name = func._schema, func.name()
        base = schema.name
        is_view_now = base in _op_table.AS_VIEW
        if not is_view_now:
            self._note_writes(func, _named(func, args, kwargs))
        if (
            self._graph.stage["name"] == "backward"
            and torch.Tag.nondeterministic_seeded in func.tags
        ):
            self._refuse_drawing_again(func, _named(func, args, kwargs))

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
            self._views.setdefault(result.untyped_storage()._cdata, []).append(node)
        else:
            self._add(name, operands, keywords, results)

    def _note_writes(self, func: Any, named: dict[str, Any]) -> None:
        unmarked = _op_table.WRITES.get(func._schema.name, ()) if named.get("training") else ()
        for each in func._schema.arguments:
            if each.name in unmarked or (each.alias_info and each.alias_info.is_write):
                for tensor in filter(torch.is_tensor, tree_leaves(named.get(each.name))):
                    storage = tensor.untyped_storage()._cdata
                    if storage in self._constants:
                        raise CaptureError(
                            "It changes a tensor that is neither an input nor a weight of the "
                            "model. Make it a buffer with register_buffer."
                        )
                    for node in self._views.pop(storage, ()):
                        node["op"] = "aten::view"

    @staticmethod
    def _refuse_drawing_again(func: Any, named: dict[str, Any]) -> None:
        is_attention = any(each.name == "dropout_p" for each in func._schema.arguments)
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
        running = torch._C._current_autograd_node()
        if running:
            origin = self._sources.get(running._sequence_nr(), {})
        else:
            origin = {"source": errors.current_source()}
            self._sources.setdefault(torch._C._autograd._get_sequence_nr() - 1, origin)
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


def _is_known(number: Any) -> bool:
    return not isinstance(number, SYMBOLIC)


def _named(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    names = (each.name for each in func._schema.arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}

"""Calls one kernel of the core, and checks it against the same op of eager torch."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_double, c_int64, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.kernels import remote

if server := os.environ.get("KERNEL_SERVER"):
    library = remote.Library(server.split())
else:
    library = ctypes.CDLL(
        os.environ.get("KERNEL_CALLER") or Path(__file__).with_name("libcaller.so")
    )
    for function in (library.rows, library.call, library.result_tensor):
        function.restype = c_char_p
    library.result_number.restype = c_double


class KernelError(Exception):
    pass


@dataclass
class Row:
    arguments: int
    is_first: bool
    most_dimensions: int
    types: list


ROWS = {
    op: Row(int(count), first == "1", int(most), [getattr(torch, name) for name in types])
    for op, count, first, most, *types in map(str.split, library.rows().decode().splitlines())
}
CALLED = set()  # The ops whose kernels have run.

# The runtime, which is not loaded here, defines the ops of our own.
_own_ops = torch.library.Library("fatwood", "FRAGMENT")
_SETTINGS = "float dropout_p, bool is_causal, Tensor? attn_mask, float? scale, Tensor seed"
_own_ops.define(f"fused_attention(Tensor q, Tensor k, Tensor v, {_SETTINGS}) -> (Tensor, Tensor)")
_own_ops.define(
    "fused_attention_backward(Tensor gradient, Tensor q, Tensor k, Tensor v, Tensor totals, "
    f"{_SETTINGS}) -> (Tensor, Tensor, Tensor)"
)


def own_op(declaration):
    """One of ours, of which a call needs only the arguments."""
    schema = torch._C.parse_schema(f"fatwood::{declaration} -> ()")
    return SimpleNamespace(name=lambda: schema.name, _schema=schema)


def op_named(name):
    space, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space), base), overload or "default")


def _name(member):
    return str(member).removeprefix("torch.").encode()


def _push(value, is_unchanging):
    if isinstance(value, torch.Tensor):
        memory, numbers = value.untyped_storage(), c_int64 * value.dim()
        place = c_void_p(memory.data_ptr()), c_int64(memory.nbytes()), _name(value.dtype)
        shape = c_int64(value.dim()), numbers(*value.shape), numbers(*value.stride())
        library.push_tensor(*place, *shape, c_int64(value.storage_offset()), c_bool(is_unchanging))
    elif isinstance(value, list | tuple):
        for item in value:
            _push(item, is_unchanging)
        library.join_list(c_int64(len(value)))
    elif value is None:
        library.push_none()
    elif isinstance(value, bool):
        library.push_bool(c_bool(value))
    elif isinstance(value, int):
        library.push_integer(c_int64(value))
    elif isinstance(value, float):
        library.push_real(c_double(value))
    elif isinstance(value, torch.dtype):
        library.push_type(_name(value))
    elif isinstance(value, torch.device):
        library.push_device()
    else:
        library.push_text(_name(value))


def _default(parameter):
    """A schema has its enumerations as integers."""
    value = parameter.default_value
    if "MemoryFormat" in str(parameter.real_type) and value is not None:
        return {0: torch.contiguous_format, 1: torch.preserve_format}[value]
    if "ScalarType" in str(parameter.real_type) and value is not None:
        return {4: torch.int64}[value]
    return value


def prepare(op, args, kwargs, unchanging=()):
    """Gives the library a call's arguments. `unchanging` numbers those that are weights."""
    library.reset()
    for index, parameter in enumerate(op._schema.arguments):
        given = (
            args[index] if index < len(args) else kwargs.get(parameter.name, _default(parameter))
        )
        _push(given, index in unchanging)


def _result(index, arguments):
    words = (c_int64 * 132)()
    name = library.result_tensor(c_int64(index), words)
    if name is None:
        return library.result_number(c_int64(index))
    address, size, offset, rank, *rest = words
    shared = [x for x in arguments if size and x.untyped_storage().data_ptr() == address]
    copied = bytearray(b"" if shared else ctypes.string_at(address, size))
    holder = torch.frombuffer(copied, dtype=torch.uint8) if copied else torch.empty(0)
    memory = (shared[0] if shared else holder).untyped_storage()
    result = torch.empty(0, dtype=getattr(torch, name.decode()))
    return result.set_(memory, offset, rest[:rank], rest[rank : 2 * rank])


def run(op, args, kwargs=None, *, wanted="1", may_decline=False, key=1, unchanging=()):
    """The results as one flat list, or None if it declines. `wanted` has a 0 or 1 for each."""
    prepare(op, args, kwargs or {}, unchanging)
    for _ in range(2 if unchanging else 1):  # The second call reads what the first has prepared.
        outcome = library.call(
            op.name().encode(), c_bool(may_decline), wanted.encode(), c_uint64(key)
        ).decode()
    if outcome in ("declined", "not taken") and may_decline:
        return None
    if outcome != "ran":
        raise KernelError(f"{op.name()}: {outcome}")
    CALLED.add(op.name())
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    return [_result(i, tensors) if mark == "1" else None for i, mark in enumerate(wanted)]


def _twin(tensor):
    """The same values, strides and offset, in other memory."""
    memory = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _long_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _place(result, arguments):
    """The arguments whose memory it shares."""
    address = result.untyped_storage().data_ptr()
    return [i for i, x in enumerate(arguments) if x.untyped_storage().data_ptr() == address]


def check(op, *args, strides=True, unchanging=(), rtol=None, atol=None, **kwargs):
    """Results, their layouts, what they share and what happens to the arguments must be torch's.

    A kernel that is asked before torch's is checked both with and without leave to decline.
    """
    tolerance = {"rtol": rtol, "atol": atol, "equal_nan": True}
    theirs = tree_map_only(torch.Tensor, _twin, (args, kwargs))
    returned = op(*theirs[0], **theirs[1])
    is_in_place = any(x.alias_info and x.alias_info.is_write for x in op._schema.returns)
    expected = [] if is_in_place or returned is None else tree_leaves(returned)
    wanted = "".join("0" if x is None else "1" for x in expected)
    for may_decline in {False, ROWS[op.name()].is_first}:
        ours = tree_map_only(torch.Tensor, _twin, (args, kwargs))
        found = run(op, *ours, wanted=wanted, may_decline=may_decline, unchanging=unchanging)
        if found is None:
            continue
        given = [[x for x in tree_leaves(side) if torch.is_tensor(x)] for side in (ours, theirs)]
        torch.testing.assert_close(*given, **tolerance)
        for result, right in zip(found, expected, strict=True):
            if not isinstance(right, torch.Tensor):
                assert result == right or (result != result and right != right)
                continue
            torch.testing.assert_close(result, right, **tolerance)
            if right.numel():
                assert _place(result, given[0]) == _place(right, given[1])
                assert not strides or _long_strides(result) == _long_strides(right)


def check_refused(op, *args, **kwargs):
    """Arguments that torch refuses must give an error, and no crash."""
    for call, kinds in (
        (op, (RuntimeError, IndexError, TypeError, ValueError)),
        (None, KernelError),
    ):
        given, named = tree_map_only(torch.Tensor, _twin, (args, kwargs))
        try:
            call(*given, **named) if call else run(op, given, named, wanted="111")
        except kinds:
            continue
        raise AssertionError(f"{'Torch' if call else 'The kernel'} takes these arguments.")

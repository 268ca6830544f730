"""ONNX's types and tensors as torch's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from fatwood._build import FormatError
from fatwood.onnx._errors import UnsupportedError, shown

MAX_RANK = 64
MAX_ELEMENTS = 1 << 40
MAX_SPARSE_ELEMENTS = 1 << 28

_TYPES: dict[int, torch.dtype] = {
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.BOOL: torch.bool,
    TensorProto.COMPLEX64: torch.complex64,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.FLOAT8E4M3FN: torch.float8_e4m3fn,
    TensorProto.FLOAT8E5M2: torch.float8_e5m2,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.UINT8: torch.uint8,
    TensorProto.UINT16: torch.uint16,
    TensorProto.UINT32: torch.uint32,
    TensorProto.UINT64: torch.uint64,
}
CODES = {dtype: code for code, dtype in _TYPES.items()}
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def dtype_of(code: int, owner: str = "It") -> torch.dtype:
    if code not in _TYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise UnsupportedError(
            f"{owner} has the type {name}, which a program cannot hold. Use another type."
        )
    return _TYPES[code]


def check_shape(sizes: Sequence[int], owner: str, limit: int = MAX_ELEMENTS) -> None:
    if len(sizes) > MAX_RANK:
        raise FormatError(f"{owner} has {len(sizes)} dimensions, and the limit is {MAX_RANK}.")
    if min(sizes, default=0) < 0 or math.prod(filter(None, sizes)) > limit:
        raise FormatError(
            f"{owner} has the shape {list(sizes)}. No size may be negative, and the limit is "
            f"{limit:,} elements. Export the model again."
        )


def from_numpy(array: Any, owner: str = "It") -> torch.Tensor:
    """A copy. The bits cross as integers, since torch cannot read ml_dtypes' arrays."""
    array = np.asarray(array)
    array = array.astype(array.dtype.newbyteorder("="), order="C")
    dtype = dtype_of(helper.np_dtype_to_tensor_dtype(array.dtype), owner)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def to_numpy(tensor: torch.Tensor) -> Any:
    bits = tensor.detach().cpu().view(_BITS[tensor.element_size()]).numpy()
    return bits.view(helper.tensor_dtype_to_np_dtype(CODES[tensor.dtype]))


def from_proto(proto: TensorProto) -> torch.Tensor:
    """Its external data must have been read."""
    owner = f"The tensor {shown(proto.name)}"
    dtype_of(proto.data_type, owner)
    check_shape(proto.dims, owner)
    try:
        array = numpy_helper.to_array(proto)
    except (TypeError, ValueError) as error:
        raise FormatError(
            f"{owner} has the shape {list(proto.dims)}, and its data does not fit: {error}. Export "
            "the model again."
        ) from None
    return from_numpy(array)


def from_sparse(proto: onnx.SparseTensorProto) -> torch.Tensor:
    owner = f"The sparse tensor {shown(proto.values.name)}"
    check_shape(proto.dims, owner, MAX_SPARSE_ELEMENTS)
    values, indices = from_proto(proto.values), from_proto(proto.indices)
    dense = values.new_zeros(list(proto.dims))
    try:
        (dense if indices.dim() == 2 else dense.view(-1))[tuple(torch.atleast_2d(indices.t()))] = (
            values
        )
    except (IndexError, RuntimeError) as error:
        raise FormatError(f"{owner} has wrong indices: {error}.") from None
    return dense


def initializers(graph: onnx.GraphProto) -> dict[str, torch.Tensor]:
    sparse = {each.values.name: from_sparse(each) for each in graph.sparse_initializer}
    return {each.name: from_proto(each) for each in graph.initializer} | sparse


def initializer_names(graph: onnx.GraphProto) -> list[str]:
    return [t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))]

"""What the tests on a recorded GPU and on a real one share."""

import ctypes
import os

import pytest
import torch

import fatwood
from tests import models

# Functions of a [batch, 3] tensor that a replay would get wrong, and the cause that refuses each.
_HOST_WORK = [
    (lambda x: x * torch.rand(()), "draws random numbers on the host"),
    (lambda x: x + torch.randn(3).to(x.device), "draws random numbers on the host"),
    (lambda x: x.cpu().sin().to(x.device), "brings a value to the host"),
    (lambda x: x * torch.empty(()).copy_(x.sum()), "brings a value to the host"),
    (lambda x: x + torch.arange(3).to(x.device, non_blocking=True), "copies from the host"),
    (lambda x: x + torch.ones(()).to(x.device, non_blocking=True), "copies from the host"),
]


class Counting(torch.nn.Module):
    """Its count is on the host, and its weight on the GPU."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3).cuda())
        self.count = torch.nn.Buffer(torch.zeros(()))

    def forward(self, x):
        return x * self.weight * self.count.add_(1)


def check_refusals(path):
    example = torch.ones(2, 3).cuda()
    refused = [(models.Function(function), cause) for function, cause in _HOST_WORK]
    for model, cause in [*refused, (Counting(), "keeps .*count.* on the host")]:
        with pytest.raises(ValueError, match=cause):
            replaying(model, example, path)
    # A kernel takes a constant from the host as a number.
    replaying(models.Function(lambda x: x * torch.tensor(2.0).sqrt()), example, path)


def replaying(model, example, path):
    """The model as a program on the GPU, with CUDA graphs and any batch size."""
    fatwood.export(model, example, [{0: torch.export.Dim("batch")}]).save(path)
    return fatwood.load(path, "cuda", cuda_graph=True)


class View(ctypes.Structure):
    """A fatwood_tensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("on_device", ctypes.c_int32),
    )


def _capsule_pointer(capsule):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.c_void_p(
        prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )


class CProgram:
    """A program on the GPU, through the C API. Its one input and output cross as DLPack."""

    def __init__(self, path):
        self._library = ctypes.CDLL("libfatwood.so")
        self._library.fatwood_last_error.restype = ctypes.c_char_p
        self._handle = ctypes.c_void_p()
        self._call("program_load", os.fsencode(path), b"cuda", ctypes.byref(self._handle))

    def _call(self, name, *arguments):
        status = getattr(self._library, "fatwood_" + name)(*arguments)
        assert status == 0, self._library.fatwood_last_error()

    def __call__(self, tensor, stream=None):
        capsule, view = torch.utils.dlpack.to_dlpack(tensor), View()
        outputs, result = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("tensor_from_dlpack", _capsule_pointer(capsule), ctypes.byref(view))
        self._library.fatwood_set_input_stream(ctypes.c_void_p(stream))
        inputs = None, ctypes.byref(view), ctypes.c_size_t(1)
        self._call("program_run", self._handle, *inputs, ctypes.byref(outputs))
        self._call("outputs_to_dlpack", outputs, ctypes.c_size_t(0), ctypes.byref(result))
        self._library.fatwood_outputs_free(outputs)
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        wrap = prototype(("PyCapsule_New", ctypes.pythonapi))
        return torch.from_dlpack(wrap(result, b"dltensor_versioned", None))

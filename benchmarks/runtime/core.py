"""Calls libfatwood_core.so, through the C API as its users do."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_double, c_int32, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.runtime.timing import THREADS

LIBRARY = Path(__file__).parents[2] / "csrc/libfatwood_core.so"
_TYPES = {torch.float32: 1, torch.int64: 5}


class _View(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("on_device", c_int32),
    )


class Core:
    def __init__(self, library: Path = LIBRARY) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.fatwood_last_error.restype = ctypes.c_char_p
        self._call("set_threads", THREADS)

    def _call(self, name: str, *arguments: object) -> None:
        if self._library["fatwood_" + name](*arguments):
            raise RuntimeError(self._library.fatwood_last_error().decode())

    def _make(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self._call(name, *arguments, byref(handle))
        return handle

    @staticmethod
    def _views(tensors: Sequence[Tensor]) -> Any:
        views = [
            _View(x.data_ptr(), _TYPES[x.dtype], x.dim(), (c_int64 * x.dim())(*x.shape), None, 0)
            for x in tensors
        ]
        return (_View * len(views))(*views), c_size_t(len(views))

    def load(self, path: Path) -> c_void_p:
        return self._make("program_load", bytes(path), None)

    def reset(self, program: c_void_p) -> None:
        self._call("program_reset", program)

    def run(self, program: c_void_p, inputs: Sequence[Tensor], held: list[c_void_p]) -> Tensor:
        """The first output, which is float32. It holds until the next call with that `held`."""
        self._library.fatwood_outputs_free(held.pop())
        held.append(self._make("program_run", program, None, *self._views(inputs)))
        first = POINTER(_View)()
        self._call("outputs_tensors", held[0], byref(first), byref(c_size_t()))
        shape = torch.Size(first[0].shape[: first[0].rank])
        values = (ctypes.c_float * shape.numel()).from_address(first[0].data)
        return torch.frombuffer(values, dtype=torch.float32).view(shape)

    def request(self, path: Path, inputs: Sequence[Tensor]) -> Callable[[], Tensor]:
        return partial(self.run, self.load(path), inputs, [c_void_p()])

    def step(self, folder: Path, batch: Sequence[Tensor], rate: float) -> Callable[[], float]:
        """A call takes one step from the artifacts in `folder`, and gives the loss."""
        state = self._make("checkpoint_load", bytes(folder / "checkpoint"))
        module = self._make("module_create", bytes(folder / "training_model.fw"), state, None, None)
        optimizer = self._make("optimizer_create", bytes(folder / "optimizer_model.fw"), module)
        self._call("optimizer_set_learning_rate", optimizer, c_double(rate))

        def call() -> float:
            outputs = POINTER(_View)()
            self._call("module_train_step", module, *self._views(batch), byref(outputs), None)
            self._call("optimizer_step", optimizer)
            self._call("module_lazy_reset_grad", module)
            return ctypes.c_float.from_address(outputs[0].data).value

        return call

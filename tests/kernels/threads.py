"""Chooses how many threads the kernels have."""

from contextlib import contextmanager
from ctypes import c_int64

import torch

from tests.kernels.harness import library


@contextmanager
def on_threads(count):
    library.set_threads(c_int64(count))
    try:
        yield
    finally:
        library.set_threads(c_int64(torch.get_num_threads()))

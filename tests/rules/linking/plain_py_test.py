"""A plain py_test gets torch, and the locked interpreter, through the extension alone."""

import sys

import torch

from tests.rules.linking import second

assert second.__name__.endswith("second")
assert torch.ops.deep.answer() == 42
assert ".runfiles/" in sys.executable

"""The peers that serve an exported model, each at its best for one request in float32."""

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, nn


def export_onnx(model: nn.Module, example: Tensor, file: IO[bytes], **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (example,), file, dynamo=False, opset_version=20, **options)  # type: ignore[arg-type]


def onnxruntime(model: bytes | str, inputs: Sequence[Tensor], threads: int) -> Callable[[], Any]:
    """A call returns the outputs, which can be indexed."""
    package = importlib.import_module("onnxruntime")
    options = package.SessionOptions()
    options.intra_op_num_threads = threads
    session = package.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    pairs = zip(session.get_inputs(), inputs, strict=True)
    return partial(session.run, None, {port.name: tensor.numpy() for port, tensor in pairs})


def openvino(path: str, inputs: Sequence[Tensor], threads: int) -> Callable[[], Any]:
    """The same."""
    # Importing OpenVINO would import its converter, which reports its use if it is able to.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    core = importlib.import_module("openvino").Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than the other sides.
    }
    compiled = core.compile_model(core.read_model(path), "CPU", settings)
    arrays = [tensor.numpy() for tensor in inputs]
    request = compiled.create_infer_request()
    return partial(request.infer, arrays, share_inputs=True, share_outputs=True)


def export_executorch(model: nn.Module, example: Tensor, file: IO[bytes]) -> None:
    """XNNPACK gets all that it can run."""
    backend = importlib.import_module("executorch.backends.xnnpack.partition.xnnpack_partitioner")
    lowered = importlib.import_module("executorch.exir").to_edge_transform_and_lower(
        torch.export.export(model, (example,)), partitioner=[backend.XnnpackPartitioner()]
    )
    lowered.to_executorch().write_to_file(file)


def executorch(path: str, inputs: Sequence[Tensor], threads: int) -> Callable[[], Any]:
    """The same, for a file of ExecuTorch's."""
    bindings = importlib.import_module("executorch.extension.pybindings.portable_lib")
    bindings._unsafe_reset_threadpool(threads)
    program = importlib.import_module("executorch.runtime").Runtime.get().load_program(Path(path))
    method = program.load_method("forward")
    method.program = program  # It owns the weights.
    return partial(method.execute, list(inputs))
